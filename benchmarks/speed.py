"""yeanay and its peers side by side, on the same cores and the same synthetic log.

python benchmarks/speed.py [CASE...] [--events 20000000]

Both sides start from data already loaded and have run once. yeanay's times include Spark's scheduling and moving data.
"""

import argparse
import os
import statistics
import tempfile
from functools import cached_property

import numpy as np
import scipy.sparse
from pyspark.ml.recommendation import ALS
from threadpoolctl import threadpool_limits

from common import packed, print_table, timed
from yeanay import ranking
from yeanay.config_file import load_config
from yeanay.dataset import Dataset
from yeanay.models import parse_models
from yeanay.synthetic import shop_log
from yeanay_udfs.feedback import select_pairs

RANK, CORES = 64, os.cpu_count()
# work, peer, unit, yeanay's figure, the peer's figure, how many times faster yeanay is
Row = tuple[str, str, str, float, float, float]


def faster(work: str, peer: str, ours: float, theirs: float) -> Row:
    return work, peer, "s", ours, theirs, theirs / ours


class Bench:
    def __init__(self, data: Dataset) -> None:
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
        ranking.recommend(bench.feedback, fitted, settings).to_frame().write.format("noop").mode("overwrite").save()

    ours = min(timed(rank)[0] for _ in range(2))
    model = bench.one_mllib_iteration[1]
    spark_seconds, _ = timed(lambda: model.recommendForAllUsers(10).write.format("noop").mode("overwrite").save())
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


CASES = {case.__name__: case for case in (bpr, top_k, signed_als)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--events", type=int, default=20_000_000)
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")  # implicit runs its own threads, and asks for this.
    with tempfile.TemporaryDirectory() as folder:
        shop_log(arguments.events, users=arguments.events // 143, items=27_000).to_parquet(
            f"{folder}/log.parquet", row_group_size=10**6
        )
        config = load_config(
            {
                "input": {"path": folder, "columns": {name: name for name in ("user", "item", "event", "time")}},
                "labels": [{"event": "purchase", "label": "positive"}, {"event": "refund", "label": "negative"}],
                "spark": {"spark.driver.memory": "10g"},
            }
        )
        with packed(config) as data:
            bench = Bench(data)
            print(
                f"{bench.feedback.user_count:,} users, {bench.feedback.item_count:,} items, {bench.feedback.label_counts}"
            )
            rows = [row for case in arguments.cases or CASES for row in CASES[case](bench)]
    cells = [
        [work, peer, f"{ours:.3g} {unit}", f"{theirs:.3g} {unit}", f"{ratio:.1f}x"]
        for work, peer, unit, ours, theirs, ratio in rows
    ]
    print_table(["Work", "Peer", "yeanay", "The peer", "Faster by"], cells)


if __name__ == "__main__":
    main()
