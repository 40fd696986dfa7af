"""Races in training."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pandas as pd
from pyspark.ml.recommendation import ALS

from bench import CORES, ITEMS, RANK, Bench, Race, first_and_later, matrix, synthetic_data
from common import mean_ndcg, model, timed, user_vectors
from yeanay.models.base import no_progress
from yeanay.scoring.prediction import Predictor
from yeanay.synthetic import shop_log
from yeanay_udfs.models.item2vec import taste_vectors

MF_EPOCHS = 10
# Like the peers' settings, the tuned ones did best on validation.
OUR_BPR = {"defaults": {}, "tuned": {"learning_rate": 0.1}}


def epoch_seconds(bench: Bench, **settings) -> tuple[float, float]:
    """A tenth of a first fit of ten epochs, which compiles and prepares the blocks; and its median epoch."""
    ends = [time.perf_counter()]
    model(rank=RANK, epochs=10, **settings).fit(bench.feedback, 0, lambda *_: ends.append(time.perf_counter()))
    print(f"{settings['type']}: the first epoch alone took {ends[1] - ends[0]:.2f} s", file=sys.stderr)
    return (time.perf_counter() - ends[0]) / 10, statistics.median(np.diff(ends))


def bpr(bench: Bench) -> list[Race]:
    """Each side draws a sample for every like."""
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    ours, seconds = epoch_seconds(bench, type="bpr", candidates=1, negatives=False), []
    peer = BayesianPersonalizedRanking(factors=RANK, iterations=3, num_threads=CORES, random_state=0)
    peer.fit(bench.likes, show_progress=False, callback=lambda _, elapsed, *__: seconds.append(elapsed))
    return [Race("BPR epoch, one candidate", "implicit", *ours, statistics.median(seconds))]


def with_biases(users: np.ndarray, items: np.ndarray, biases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.column_stack([users, np.ones(len(users), "f")]), np.column_stack([items, biases])


def _peer_epochs(name: str, likes) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The user and item vectors after each further epoch. The settings did best on validation."""
    from implicit.cpu.bpr import BayesianPersonalizedRanking
    from lightfm import LightFM

    if name == "implicit's BPR":
        # With a plain seed, every call would draw the same samples again.
        random = np.random.default_rng(0)
        peer = BayesianPersonalizedRanking(RANK, 0.02, 0.01, iterations=1, num_threads=CORES, random_state=random)
        for _ in range(10):
            peer.fit(likes, show_progress=False)
            yield peer.user_factors, peer.item_factors
    else:
        peer, pairs = LightFM(RANK, loss="warp", learning_rate=0.0125, max_sampled=30, random_state=0), likes.tocoo()
        for _ in range(4):
            peer.fit_partial(pairs, num_threads=CORES)
            yield with_biases(peer.user_embeddings, peer.item_embeddings, peer.item_biases)


def ndcg_judge(bench: Bench, split: str) -> Callable[[np.ndarray, np.ndarray], float]:
    """nDCG@10 of user and item vectors, on 10,000 users: one plain function for every side."""
    seen = matrix(bench.data.training, -1, 0, 1)
    truth = matrix(bench.data.holdouts[split], 1) > seen
    rows = np.flatnonzero(truth.getnnz(axis=1))[:10_000]

    def hits_of(scores: np.ndarray, batch: np.ndarray) -> np.ndarray:
        scores[seen[batch].nonzero()] = -np.inf
        best = np.argpartition(-scores, 10, axis=1)[:, :10]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1)), 1)
        return np.take_along_axis(truth[batch].toarray(), best, 1)

    def judge(users: np.ndarray, items: np.ndarray) -> float:
        hits = [hits_of(users[batch] @ items.T, batch) for batch in np.array_split(rows, 40)]
        return mean_ndcg(np.concatenate(hits), truth[rows].getnnz(axis=1))

    return judge


def bpr_to_quality(bench: Bench) -> list[Race]:
    """A peer's time ends when it is within 1% of its best nDCG; yeanay's when it passes that, or is infinite."""
    ndcg, training, races = ndcg_judge(bench, "test"), bench.data.training, []

    @cache
    def fit(settings: str, epochs: int) -> tuple[float, float]:
        ours = model(type="bpr", rank=RANK, epochs=epochs, negatives=False, **OUR_BPR[settings])
        seconds, fitted = timed(lambda: ours.fit(training, 0))
        return seconds, ndcg(*with_biases(user_vectors(fitted), fitted.items.vectors, fitted.items.bias))

    compiling = max(fit.__wrapped__("defaults", 1)[0] - fit("defaults", 1)[0], 0)
    for name in ("implicit's BPR", "LightFM's WARP"):
        epochs, spent, curve = _peer_epochs(name, matrix(training, 1)), 0.0, []
        while (step := timed(lambda: next(epochs, None)))[1]:  # noqa: B023
            spent += step[0]
            curve.append((spent, ndcg(*step[1])))
        best = max(figure for _, figure in curve)
        theirs = next(spent for spent, figure in curve if figure >= 0.99 * best)
        for settings in OUR_BPR:
            for count in range(1, 11):
                seconds, reached = fit(settings, count)
                if reached >= best:
                    break
            else:
                seconds = np.inf
            work = f"BPR to the peer's best nDCG@10, {settings} ({reached:.4f})"
            races.append(Race(work, f"{name} ({best:.4f})", seconds + compiling, seconds, theirs))
    return races


def signed_als(bench: Bench) -> list[Race]:
    """implicit and irspack get the likes alone, and as many conjugate gradient steps as yeanay takes."""
    from implicit.cpu.als import AlternatingLeastSquares
    from irspack import IALSRecommender

    ours, seconds = epoch_seconds(bench, type="signed_als"), []
    steps = model(type="signed_als").solver_steps
    peer = AlternatingLeastSquares(factors=RANK, iterations=4, num_threads=CORES, random_state=0)
    peer.cg_steps = steps
    peer.fit(bench.likes, show_progress=False, callback=lambda _, elapsed, __: seconds.append(elapsed))
    other = IALSRecommender(bench.likes, RANK, alpha0=0.1, max_cg_steps=steps, n_threads=CORES)
    other.start_learning()
    bench.mllib_als(1)
    theirs = {
        "MLlib": (bench.mllib_als(4)[0] - bench.mllib_als(1)[0]) / 3,  # So that its set-up does not count.
        "implicit": statistics.median(seconds),
        "irspack": statistics.median(timed(other.run_epoch)[0] for _ in range(4)),
    }
    return [Race("`signed_als` iteration", name, *ours, own) for name, own in theirs.items()]


def sgns(bench: Bench) -> list[Race]:
    """Quality is the nDCG@10 of each side's vectors after the same one epoch, scored as `item2vec` scores them."""
    from gensim.models import Word2Vec

    ours, training, fits = model(type="item2vec", rank=RANK, epochs=1), bench.data.training, []
    ids, sequences = np.array(training.item_ids.to_pylist()), ours.sequences(training)  # Both sides start from these.
    times = first_and_later(lambda: fits.append(ours.negative_sampling(training, sequences, 0, no_progress)))
    with tempfile.NamedTemporaryFile("w") as corpus:
        for data in sequences.each():
            corpus.writelines(" ".join(ids[own]) + "\n" for own in np.split(data.items, data.indptr[1:-1]))
        corpus.flush()
        same = {"window": ours.window, "negative": ours.noise_items, "sample": ours.subsample}
        peer = Word2Vec(vector_size=RANK, sg=1, min_count=1, workers=CORES, **same)
        peer.build_vocab(corpus_file=corpus.name)
        totals = {"total_examples": peer.corpus_count, "total_words": peer.corpus_total_words}
        theirs = timed(lambda: peer.train(corpus_file=corpus.name, epochs=1, **totals))[0]

    judge = ndcg_judge(bench, "test")

    def ndcg(vectors: np.ndarray) -> str:
        items = ours.item_model(training, vectors)
        tastes = [taste_vectors(pairs, items).vectors for pairs in training.pairs.each()]
        return f"{judge(*with_biases(np.concatenate(tastes), items.vectors, items.bias)):.4f}"

    peer_vectors = np.array([peer.wv[item] if item in peer.wv else np.zeros(RANK) for item in ids])
    work = f"SGNS epoch (nDCG@10 {ndcg(fits[0])})"
    return [Race(work, f"gensim ({ndcg(peer_vectors)})", *times, theirs)]


def mf(bench: Bench) -> list[Race]:
    """On its own synthetic log: half as many ratings as the others have events, a tenth of them held out."""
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
    with synthetic_data(log, {"user": "user", "item": "item", "rating": "stars"}, **settings) as data:
        training, held = (
            part.to_frame().select("user_id", "item_id", "rating").cache() for part in data.parts().values()
        )
        training.count()
        baseline = model(type="baseline").fit(data.training, 0)
        ours, fits = model(type="mf", epochs=MF_EPOCHS), []
        times = first_and_later(lambda: fits.append(ours.fit(data.training, 0)))
        error = Predictor(data.training, ours, fits[0], baseline).measure(data.holdouts)[1]["validation"]["rmse"].value
        columns = {"userCol": "user_id", "itemCol": "item_id", "coldStartStrategy": "drop"}
        als = ALS(
            rank=ours.rank, maxIter=10, regParam=0.08, numUserBlocks=CORES, numItemBlocks=CORES, seed=0, **columns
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
        surprise_seconds, peer = timed(lambda: surprise.SVD(n_factors=ours.rank, random_state=0).fit(trainset))
        surprise_error = surprise.accuracy.rmse(
            peer.test(held.toArrow().to_pandas().itertuples(index=False)), verbose=False
        )
    work = f"mf, {MF_EPOCHS} epochs on {len(log):,} ratings (RMSE {error:.4f})"
    return [
        Race(work, f"Surprise SVD, 20 epochs ({surprise_error:.4f})", *times, surprise_seconds),
        Race(work, f"MLlib explicit ALS, 10 iterations ({spark_error:.4f})", *times, spark_seconds),
    ]
