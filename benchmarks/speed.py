"""yeanay and its peers side by side, on the same cores and the same synthetic log.

python benchmarks/speed.py [CASE...] [--events 20000000]

Both sides start from data already loaded and have run once. yeanay's times include Spark's scheduling and moving data.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import scipy.sparse
from pyspark.ml.recommendation import ALS
from pyspark.mllib.linalg.distributed import CoordinateMatrix
from threadpoolctl import threadpool_limits

from common import packed, print_table, timed
from yeanay import ranking
from yeanay.config_file import load_config
from yeanay.dataset import Dataset
from yeanay.evaluation import measure
from yeanay.models import parse_models
from yeanay.prediction import Predictor
from yeanay.similarity import Measure, SimilarItems
from yeanay.synthetic import shop_log
from yeanay_udfs.feedback import select_pairs

RANK, CORES, ITEMS, MF_EPOCHS = 64, os.cpu_count(), 27_000, 10
# work, peer, unit, yeanay's figure, the peer's figure, how many times faster yeanay is
Row = tuple[str, str, str, float, float, float]


def faster(work: str, peer: str, ours: float, theirs: float) -> Row:
    return work, peer, "s", ours, theirs, theirs / ours


def drain(rows) -> None:
    rows.write.format("noop").mode("overwrite").save()


class Bench:
    def __init__(self, data: Dataset, events: int) -> None:
        self.events = events
        self.data, self.feedback, self.spark = data, data.everything, data.executors.spark

    def model(self, kind: str, **settings):
        return parse_models({kind: settings})[kind]

    def curve(self, kind: str, **settings) -> list[dict[str, float]]:
        points = []
        self.model(kind, **settings).fit(self.feedback, 0, lambda _, figures: points.append(figures))
        return points

    @cached_property
    def likes(self) -> scipy.sparse.csr_matrix:
        blocks = []
        for pairs in self.feedback.pairs.each():
            own = select_pairs(pairs, pairs["label"] == 1)
            shape = (len(own["indptr"]) - 1, self.feedback.item_count)
            blocks.append(
                scipy.sparse.csr_matrix((np.ones(len(own["items"]), np.float32), own["items"], own["indptr"]), shape)
            )
        return scipy.sparse.vstack(blocks, format="csr")

    @cached_property
    def mllib_ratings(self):
        feedback, blas = (
            self.feedback,
            self.spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName(),
        )
        if blas != "JNIBLAS":
            raise SystemExit(f"MLlib would use {blas}: install OpenBLAS, so that it runs at its best.")
        ratings = self.model("als").ratings(feedback)[0].cache()
        ratings.count()
        return ratings

    def mllib_als(self, iterations: int):
        # A block for each core is faster than MLlib's default of ten.
        als = ALS(rank=RANK, maxIter=iterations, implicitPrefs=True, numUserBlocks=CORES, numItemBlocks=CORES, seed=0)
        ratings = self.mllib_ratings
        return timed(lambda: als.fit(ratings))

    @cached_property
    def one_mllib_iteration(self):
        self.mllib_als(1)
        return self.mllib_als(1)


def bpr(bench: Bench) -> list[Row]:
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    curve = bench.curve("bpr", rank=RANK, epochs=6, candidates=1, negatives=False)
    ours, seconds = statistics.median(point["samples_per_second"] for point in curve[1:]), []
    peer = BayesianPersonalizedRanking(factors=RANK, iterations=4, num_threads=CORES, random_state=0)
    peer.fit(bench.likes, show_progress=False, callback=lambda _, elapsed, *__: seconds.append(elapsed))
    theirs = bench.likes.nnz / statistics.median(seconds[1:])
    return [("BPR epoch, one candidate", "implicit", "M samples/s", ours / 1e6, theirs / 1e6, ours / theirs)]


def top_k(bench: Bench) -> list[Row]:
    from implicit.cpu.als import AlternatingLeastSquares

    fitted, settings = (
        bench.model("signed_als", rank=RANK, epochs=2).fit(bench.feedback, 0),
        bench.data.config.recommend,
    )

    def rank():
        drain(ranking.recommend(bench.feedback, fitted, settings).to_frame())

    ours = min(timed(rank)[0] for _ in range(2))
    model = bench.one_mllib_iteration[1]
    spark_seconds, _ = timed(lambda: drain(model.recommendForAllUsers(10)))
    peer = AlternatingLeastSquares(factors=RANK, num_threads=CORES)
    peer.user_factors = np.concatenate([arrays["vectors"] for arrays in fitted.users.each()])
    peer.item_factors, likes = fitted.items["vectors"], bench.likes
    with threadpool_limits(CORES, "blas"):
        implicit_seconds, _ = timed(lambda: peer.recommend(np.arange(likes.shape[0]), likes, N=10))
    work = "top 10 for all users"
    return [faster(work, "MLlib", ours, spark_seconds), faster(work, "implicit", ours, implicit_seconds)]


def signed_als(bench: Bench) -> list[Row]:
    from implicit.cpu.als import AlternatingLeastSquares

    def fit(epochs: int) -> float:
        return timed(lambda: bench.model("signed_als", rank=RANK, epochs=epochs).fit(bench.feedback, 0))[0]

    # Differences of two fits, so that neither side's set-up counts.
    fit(1)
    ours = (fit(9) - fit(1)) / 8
    spark_seconds, seconds = -(bench.one_mllib_iteration[0] - bench.mllib_als(4)[0]) / 3, []
    peer = AlternatingLeastSquares(factors=RANK, iterations=4, num_threads=CORES, random_state=0)
    peer.fit(bench.likes, show_progress=False, callback=lambda _, elapsed, __: seconds.append(elapsed))
    work = "signed_als iteration"
    return [
        faster(work, "MLlib", ours, spark_seconds),
        faster(work, "implicit (likes only)", ours, statistics.median(seconds)),
    ]


def item_cosine(bench: Bench) -> list[Row]:
    from implicit.nearest_neighbours import CosineRecommender

    def find():
        drain(SimilarItems.by_measure(bench.feedback, Measure(), 50).to_frame())

    likes = bench.likes.astype(np.float64)
    warnings.filterwarnings("ignore", "Method expects CSR")  # About its own intermediate matrix.
    theirs, _ = timed(lambda: CosineRecommender(K=50, num_threads=CORES).fit(likes, show_progress=False))
    return [faster("item cosine, top 50", "implicit", min(timed(find)[0] for _ in range(2)), theirs)]


def item_cosine_in_spark(bench: Bench) -> list[Row]:
    """Run this on a smaller log: both peers shuffle every pair of items."""

    def find():
        drain(SimilarItems.by_measure(bench.feedback, Measure(), 50).to_frame())

    likes = bench.feedback.to_frame().where("label = 'positive'").select("user_id", "item_id").cache()
    likes.count()
    likes.createOrReplaceTempView("likes")
    self_join = """
        WITH sizes AS (SELECT item_id, count(*) AS size FROM likes GROUP BY item_id),
        shared AS (SELECT a.item_id AS a, b.item_id AS b, count(*) AS n FROM likes a JOIN likes b
                   ON a.user_id = b.user_id AND a.item_id != b.item_id GROUP BY ALL)
        SELECT * FROM (SELECT a, b, row_number() OVER (PARTITION BY a ORDER BY n / sqrt(size) DESC) AS rank
                       FROM shared JOIN sizes ON b = item_id) WHERE rank <= 50"""
    entries = likes.selectExpr("user_id", "item_id", "1.0D")
    rows = CoordinateMatrix(entries.rdd.map(tuple)).toRowMatrix()
    ours, work = min(timed(find)[0] for _ in range(2)), "item cosine, top 50"
    # columnSimilarities is spared the top 50, and counted inside the JVM.
    in_jvm = rows._java_matrix_wrapper._java_model
    in_jvm.rows().cache().count()
    return [
        faster(work, "a Spark SQL self-join", ours, timed(lambda: drain(bench.spark.sql(self_join)))[0]),
        faster(work, "columnSimilarities", ours, timed(lambda: in_jvm.columnSimilarities().entries().count())[0]),
    ]


def sgns(bench: Bench) -> list[Row]:
    """Quality is the share of an item's 10 neighbours that lie in its planted aisle, after the same two epochs."""
    from gensim.models import Word2Vec

    model, ids = bench.model("item2vec", rank=RANK, epochs=2), np.array(bench.feedback.item_ids.to_pylist())
    aisles, curve = ids.astype(int) % round(ITEMS**0.5 / 2), []
    bench.model("item2vec", rank=4, epochs=1, window=1, noise_items=1).fit(bench.feedback, 0)
    fitted = model.fit(bench.feedback, 0, lambda _, figures: curve.append((time.perf_counter(), figures)))
    with tempfile.NamedTemporaryFile("w") as corpus:
        for data in model.sequences(bench.feedback).each("indptr", "items"):
            corpus.writelines(" ".join(ids[own]) + "\n" for own in np.split(data["items"], data["indptr"][1:-1]))
        corpus.flush()
        peer = Word2Vec(
            vector_size=RANK,
            window=model.window,
            negative=model.noise_items,
            sample=model.subsample,
            sg=1,
            min_count=1,
            workers=CORES,
        )
        peer.build_vocab(corpus_file=corpus.name)
        totals = {"total_examples": peer.corpus_count, "total_words": peer.corpus_total_words}
        theirs = timed(lambda: peer.train(corpus_file=corpus.name, epochs=2, **totals))[0] / 2

    def purity(vectors: np.ndarray) -> str:
        unit = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
        nearest = np.argpartition(-unit[::20] @ unit.T, range(11), axis=1)[:, 1:11]
        return f"{(aisles[nearest] == aisles[::20, None]).mean():.3f}"

    peer_vectors = np.array([peer.wv[item] if item in peer.wv else np.zeros(RANK) for item in ids])
    work = f"SGNS epoch (neighbours right: {purity(fitted.items['vectors'])})"
    return [faster(work, f"gensim ({purity(peer_vectors)})", curve[1][0] - curve[0][0], theirs)]


def mf(bench: Bench) -> list[Row]:
    """On its own synthetic log: half as many ratings as the others have events, a tenth of them held out."""
    import pandas as pd
    import surprise

    random, size = np.random.default_rng(0), bench.events // 2
    log = shop_log(size * 4 // 3, size // 100, ITEMS).drop_duplicates(["user", "item"])[:size]
    user, item = log["user"].to_numpy(), log["item"].to_numpy()
    tastes, traits = (
        random.standard_normal((ids.max() + 1, 8), np.float32) * 0.7 ** np.arange(8) for ids in (user, item)
    )
    stars = 3.5 + 0.4 * (tastes[user, 0] + traits[item, 0]) + np.einsum("pr,pr->p", tastes[user, 1:], traits[item, 1:])
    log = pd.DataFrame(
        {"user": user, "item": item, "stars": np.clip(stars + random.normal(0, 0.7, len(log)), 1, 5).round()}
    )
    settings = {"labels": [{"label": "positive"}], "split": {"validation": 0.1, "test": 0}}
    with synthetic_data(log, {"user": "user", "item": "item", "rating": "stars"}, settings) as data:
        training, held = (
            part.to_frame().select("user_id", "item_id", "rating").cache() for part in data.parts().values()
        )
        training.count()
        baseline = bench.model("baseline").fit(data.training, 0)
        bench.model("mf", epochs=1).fit(data.training, 0)
        model = bench.model("mf", epochs=MF_EPOCHS)
        ours, fitted = timed(lambda: model.fit(data.training, 0))
        error = Predictor(data.training, model, fitted, baseline).measure(data.holdouts)[1]["validation"]["rmse"].value
        columns = {"userCol": "user_id", "itemCol": "item_id", "coldStartStrategy": "drop"}
        als = ALS(
            rank=model.rank, maxIter=10, regParam=0.08, numUserBlocks=CORES, numItemBlocks=CORES, seed=0, **columns
        )
        spark_seconds, solved = timed(lambda: als.fit(training))
        spark_error = (
            solved.transform(held)
            .selectExpr("sqrt(avg(pow(least(greatest(prediction, 1), 5) - rating, 2)))")
            .first()[0]
        )
        trainset = surprise.Dataset.load_from_df(
            training.toArrow().to_pandas(), surprise.Reader()
        ).build_full_trainset()
        surprise_seconds, peer = timed(lambda: surprise.SVD(n_factors=model.rank, random_state=0).fit(trainset))
        surprise_error = surprise.accuracy.rmse(
            peer.test(held.toArrow().to_pandas().itertuples(index=False)), verbose=False
        )
    work = f"mf, {MF_EPOCHS} epochs on {len(log):,} ratings (RMSE {error:.4f})"
    return [
        faster(work, f"Surprise SVD, 20 epochs ({surprise_error:.4f})", ours, surprise_seconds),
        faster(work, f"MLlib explicit ALS, 10 iterations ({spark_error:.4f})", ours, spark_seconds),
    ]


def partitions(bench: Bench) -> list[Row]:
    """Not a race: whether many blocks, each with much data, still converge."""
    for count in (bench.data.partitions, 32):
        data = bench.data.with_partitions(count)
        fitted = bench.model("bpr", epochs=10).fit(data.training, 0)
        measured = measure(data.training, data.holdouts, fitted, data.config.recommend, (10,), with_auc=False)
        print(f"bpr in {count} partitions: nDCG@10 {measured['test'][0.0].at('ndcg', 10).value:.4f}", flush=True)
    return []


CASES = {case.__name__: case for case in (bpr, top_k, signed_als, item_cosine, sgns, mf)}
OTHER_CASES = {case.__name__: case for case in (item_cosine_in_spark, partitions)}


@contextmanager
def synthetic_data(log, columns: dict[str, str], settings: dict) -> Iterator[Dataset]:
    with tempfile.TemporaryDirectory() as folder:
        log.to_parquet(f"{folder}/log.parquet", row_group_size=10**6)
        config = {"input": {"path": folder, "columns": columns}, "spark": {"spark.driver.memory": "8g"}} | settings
        with packed(load_config(config)) as data:
            yield data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)} (default: these), {', '.join(OTHER_CASES)}"
    )
    parser.add_argument("--events", type=int, default=20_000_000)
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")  # implicit runs its own threads, and asks for this.
    labels = [{"event": "purchase", "label": "positive"}, {"event": "refund", "label": "negative"}]
    log = shop_log(arguments.events, users=arguments.events // 143, items=ITEMS)
    with synthetic_data(log, {name: name for name in log.columns}, {"labels": labels}) as data:
        bench = Bench(data, arguments.events)
        print(
            f"{bench.feedback.user_count:,} users, {bench.feedback.item_count:,} items, {bench.feedback.label_counts}"
        )
        print_table(["Work", "Peer", "yeanay", "The peer", "Faster by"], [])
        for case in arguments.cases or CASES:
            for work, peer, unit, ours, theirs, ratio in (CASES | OTHER_CASES)[case](bench):
                print(f"| {work} | {peer} | {ours:.3g} {unit} | {theirs:.3g} {unit} | {ratio:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
