"""Cuts real logs, hands each recommender the past, and scores its lists on what people did next.

python benchmarks/replay.py [--score blend|dislikes|bpr|implicit] [--partitions N] [--remote URL] [LOG...]

The scoring shares nothing with yeanay's own metrics. yeanay gets the columns, the labels, the horizon or the kind of
split, and what may be listed, and no other setting.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
from pyspark.sql import SparkSession

import logs
import yeanay
from common import SEEDS, mean_ndcg, print_table
from yeanay.spark.session import start_session

HOUR, DAY = 3600, 86_400
PAIR = ["user", "item"]
CAUTIONS = (1, 2, 3, 4, 5, 6, 8)


@dataclass(frozen=True)
class Night:
    past: pd.DataFrame
    truth: pd.DataFrame  # the likes and dislikes that followed
    split: str = "time"
    horizon: int | None = None  # seconds
    k: int = 10
    allows_repeats: bool = False

    @property
    def has_dislikes(self) -> bool:
        return bool((self.past["sign"] < 0).any())


def cut_nights(
    read: Callable[[], pd.DataFrame], horizon: int, cuts: tuple[int, ...] = (), allows_repeats: bool = False
) -> Iterator[Night]:
    """By default the last two horizons. Only users known at the cut count, and without repeats only new pairs."""
    log = read().sort_values("time", kind="stable")
    for cut in cuts or [log["time"].max() - back * horizon for back in (1, 2)]:
        past = log[log["time"] <= cut]
        later = log[(log["time"] > cut) & (log["time"] <= cut + horizon) & (log["sign"] != 0)]
        truth = later[later["user"].isin(past["user"].unique())].drop_duplicates(PAIR, keep="last")
        if not allows_repeats:
            truth = truth[~pd.MultiIndex.from_frame(truth[PAIR]).isin(pd.MultiIndex.from_frame(past[PAIR]))]
        yield Night(past, truth, horizon=horizon, allows_repeats=allows_repeats)


def paper_split(folder: str, least_like: float | None = None, by: str = "random", k: int = 20) -> Iterator[Night]:
    past, truth = (logs.published_part(folder, part, least_like) for part in ("train", "test"))
    yield Night(past, truth.drop_duplicates([*PAIR, "sign"]), split=by, k=k)


LOGS = {
    "retail": partial(cut_nights, partial(logs.retail, only_products=True), 14 * DAY),
    "retail-repeats": partial(cut_nights, partial(logs.retail, only_products=True), 14 * DAY, allows_repeats=True),
    "video": partial(cut_nights, logs.video, DAY),
    "tweets": partial(cut_nights, logs.tweets, 7 * DAY),
    "news": partial(cut_nights, logs.news, 6 * HOUR, (1507636800, 1508155200)),  # Two weekday noons.
    "grocery": partial(cut_nights, logs.grocery, 14 * DAY, allows_repeats=True),
    "beauty": partial(cut_nights, logs.beauty, 28 * DAY),
    "music": partial(paper_split, "music", 4),
    "kuairand-signed": partial(paper_split, "kuairand-signed", 1),
    "gowalla": partial(paper_split, "gowalla"),
    "beauty-sequences": partial(paper_split, "beauty-sequences", by="leave_last_out", k=10),
}


def score(lists: pd.DataFrame, night: Night) -> tuple[float, float, float]:
    """nDCG over the users with a like to find, and the hits and the dislikes in 1,000 slots."""
    truth = night.truth
    likes = truth[truth["sign"] > 0]["user"].value_counts()
    met = lists.merge(truth, on=PAIR)
    found = met[met["sign"] > 0]
    hits = np.zeros((len(likes), night.k))
    hits[likes.index.get_indexer(found["user"]), found["rank"] - 1] = 1
    slots = truth["user"].nunique() * night.k / 1000
    return mean_ndcg(hits, likes.to_numpy()), len(found) / slots, (len(met) - len(found)) / slots


def open_log(spark: SparkSession, night: Night, rules: dict | None = None, **settings) -> yeanay.Log:
    return yeanay.Log(
        spark.createDataFrame(night.past),
        columns={name: name for name in night.past.columns if name != "sign"},
        labels=logs.LABELS,
        horizon=night.horizon and f"{night.horizon}s",
        split={"by": night.split},
        recommend={"k": night.k} | ({"exclude": ["negative"]} if night.allows_repeats else {}) | (rules or {}),
        **settings,
    )


def listed(model: yeanay.Recommender, caution: float = 0) -> pd.DataFrame:
    return model.recommend(caution=caution).toPandas().rename(columns={"user_id": "user", "item_id": "item"})


def blend_lists(log: yeanay.Log, night: Night, with_dislikes: bool) -> Iterator[tuple[str, pd.DataFrame]]:
    with log:
        blend = log.fit()
        yield "blend", listed(blend)
        yield "trending", listed(log.fit("trending"))
        if night.allows_repeats:
            yield "buy_again", listed(log.fit("buy_again"))
        if with_dislikes and night.has_dislikes:
            yield "blend, likes only", listed(log.fit(negatives=False))
            yield from ((f"blend, caution {caution}", listed(blend, caution)) for caution in CAUTIONS)


def bpr_lists(spark: SparkSession, night: Night) -> Iterator[tuple[str, pd.DataFrame]]:
    """With several seeds, since one moves the nDCG of a small log by about 2%."""
    for seed in SEEDS if night.has_dislikes else ():
        with open_log(spark, night, seed=seed) as log:
            yield "bpr", listed(log.fit("bpr"))
            yield "bpr, likes only", listed(log.fit("bpr", negatives=False))


def best_items(scores_of: Callable[[np.ndarray], np.ndarray], users: np.ndarray, closed, k: int) -> np.ndarray:
    best = []
    for some in np.array_split(users, 1 + len(users) // 500):
        scores = scores_of(some)
        scores[closed[some].nonzero()] = -np.inf
        top = np.argpartition(-scores, k)[:, :k]
        best.append(np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1))
    return np.concatenate(best)


def implicit_scorers(likes: scipy.sparse.csr_matrix) -> Iterator[tuple[str, Callable[[np.ndarray], np.ndarray]]]:
    from implicit import als, nearest_neighbours

    for factors, penalty, alpha in ((16, 10, 5), (64, 30, 5), (64, 100, 30)):
        model = als.AlternatingLeastSquares(factors, penalty, alpha, iterations=10, random_state=0)
        model.fit(likes, show_progress=False)
        yield f"ALS {factors}, alpha {alpha}", lambda users, m=model: m.user_factors[users] @ m.item_factors.T
    for kind in (nearest_neighbours.BM25Recommender, nearest_neighbours.CosineRecommender):
        model = kind(K=200)
        model.fit(likes, show_progress=False)
        yield kind.__name__, lambda users, m=model: (likes[users] @ m.similarity).toarray()


def implicit_lists(night: Night) -> Iterator[tuple[str, pd.DataFrame]]:
    """Five models, and on a replayed night each also with likes that fade."""
    past = night.past
    users, user_ids = pd.factorize(past["user"])
    items, item_ids = pd.factorize(past["item"])
    signs = past["sign"].to_numpy()

    def matrix(values: np.ndarray) -> scipy.sparse.csr_matrix:
        summed = scipy.sparse.csr_matrix((values.astype(float), (users, items)), (len(user_ids), len(item_ids)))
        summed.eliminate_zeros()
        return summed

    closed = matrix(signs < 0 if night.allows_repeats else np.ones(len(signs)))
    judged = np.flatnonzero(user_ids.isin(night.truth["user"].unique()))
    rows = {"user": user_ids[judged].repeat(night.k), "rank": np.tile(np.arange(1, night.k + 1), len(judged))}
    weightings = {"": signs > 0}
    if night.horizon:
        ages = (past["time"].max() - past["time"].to_numpy()) / night.horizon
        weightings[", fading"] = (signs > 0) * 0.5 ** (ages / 4)
    for suffix, weights in weightings.items():
        for name, scores_of in implicit_scorers(matrix(weights).log1p() / np.log(2)):
            best = best_items(scores_of, judged, closed, night.k)
            yield f"implicit {name}{suffix}", pd.DataFrame(rows | {"item": item_ids[best.ravel()]})


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("logs", nargs="*", metavar="LOG", help=", ".join(LOGS))
    parser.add_argument("--score", choices=["blend", "dislikes", "bpr", "implicit"], default="blend")
    parser.add_argument("--partitions", type=int)
    parser.add_argument("--remote", metavar="URL", help="a Spark Connect server on this machine")
    arguments = parser.parse_args()
    spark = SparkSession.builder.remote(arguments.remote).getOrCreate() if arguments.remote else start_session({})

    def lists_of(night: Night) -> Iterator[tuple[str, pd.DataFrame]]:
        if arguments.score == "implicit":
            return implicit_lists(night)
        if arguments.score == "bpr":
            return bpr_lists(spark, night)
        log = open_log(spark, night, partitions=arguments.partitions)
        return blend_lists(log, night, with_dislikes=arguments.score == "dislikes")

    for name in arguments.logs or LOGS:
        figures = defaultdict(list)
        for night in LOGS[name]():
            for model, lists in lists_of(night):
                figures[model].append(score(lists, night))
        rows = [[name, model, *np.mean(by_night, axis=0).tolist()] for model, by_night in figures.items()]
        print_table(["Log", "Model", "nDCG", "hits in 1,000", "dislikes in 1,000"], rows)


if __name__ == "__main__":
    main()
