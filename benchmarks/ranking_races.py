"""Races in ranking, metrics and similarity."""

import warnings
from functools import reduce
from operator import add

import numpy as np
from pyspark.mllib.linalg.distributed import CoordinateMatrix
from pyspark.sql import functions as F
from threadpoolctl import threadpool_limits

from bench import CORES, RANK, Bench, Race, drain, first_and_later
from common import model, timed, user_vectors
from mllib_night import ranking_metrics
from yeanay.evaluation.metrics import Measurement
from yeanay.models.similarity import Measure, SimilarItems
from yeanay.scoring import ranking
from yeanay_udfs.metrics.at_k import Scoreboard
from yeanay_udfs.ranking.picking import Ranked

KS = (3, 5, 10)


def top_k(bench: Bench) -> list[Race]:
    from implicit.cpu.als import AlternatingLeastSquares

    fitted, settings = model(type="signed_als", rank=RANK).fit(bench.feedback, 0), bench.data.config.recommend
    ours = first_and_later(lambda: drain(ranking.Ranking(bench.feedback, fitted, settings).lists().to_frame()))
    solved = bench.mllib_als(1)[1]
    spark_seconds, _ = timed(lambda: drain(solved.recommendForAllUsers(10)))
    peer = AlternatingLeastSquares(factors=RANK, num_threads=CORES)
    peer.user_factors = user_vectors(fitted)
    peer.item_factors = fitted.items.vectors
    likes = bench.likes
    with threadpool_limits(CORES, "blas"):
        implicit_seconds, _ = timed(lambda: peer.recommend(np.arange(likes.shape[0]), likes, N=10))
    work = "top 10 for all users"
    return [
        Race(work, "MLlib, which excludes nothing", *ours, spark_seconds),
        Race(work, "implicit", *ours, implicit_seconds),
    ]


def metrics(bench: Bench) -> list[Race]:
    """Both sides start from the same finished lists and held-out likes, and must agree."""
    training, test = bench.data.training, bench.data.holdouts["test"]
    lists = ranking.Ranking(
        training, model(type="signed_als", epochs=3).fit(training, 0), bench.data.config.recommend
    ).lists()

    def of_block(found, pairs, catalogue, held):
        board = Scoreboard(held, pairs, np.empty(0, np.int64), catalogue, KS, 1)
        board.add_lists(Ranked(np.arange(pairs.user_count), found.items[None], found.scores[None], found.from_model))
        return board.totals()

    def measure() -> dict[str, float]:
        totals = training.executors.map(of_block, lists.blocks, training.pairs, training.catalogue, test.pairs)
        measured = Measurement(KS, frozenset(), reduce(add, totals.each()))
        return {
            f"{name}_at_{k}": measured.at(name, k).value for name in ("precision", "recall", "map", "ndcg") for k in KS
        }

    ours = first_and_later(measure)
    in_order = F.sort_array(F.collect_list(F.struct("rank", "item_id")))["item_id"]
    liked = bench.data.parts()["test"].to_frame().where("label = 'positive'")
    held = lists.to_frame().groupBy("user_id").agg(in_order.alias("items"))
    held = held.join(liked.groupBy("user_id").agg(F.collect_list("item_id")), "user_id").drop("user_id").cache()
    held.count()
    found, expected = measure(), ranking_metrics(held, KS)
    np.testing.assert_allclose([found[name] for name in expected], list(expected.values()), rtol=1e-6)
    return [Race("ranking metrics at three k", "`RankingMetrics`", *ours, timed(lambda: ranking_metrics(held, KS))[0])]


def _our_cosine(bench: Bench) -> tuple[float, float]:
    return first_and_later(lambda: drain(SimilarItems.by_measure(bench.feedback, Measure(), 50).to_frame()))


def item_cosine(bench: Bench) -> list[Race]:
    from implicit.nearest_neighbours import CosineRecommender

    likes = bench.likes.astype(np.float64)
    warnings.filterwarnings("ignore", "Method expects CSR")  # About its own intermediate matrix.
    theirs, _ = timed(lambda: CosineRecommender(K=50, num_threads=CORES).fit(likes, show_progress=False))
    return [Race("item cosine, top 50", "implicit", *_our_cosine(bench), theirs)]


def item_cosine_in_spark(bench: Bench) -> list[Race]:
    """Run this on a smaller log: both peers shuffle every pair of items."""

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
    ours, work = _our_cosine(bench), "item cosine, top 50"
    # columnSimilarities is spared the top 50, and counted inside the JVM.
    in_jvm = rows._java_matrix_wrapper._java_model
    in_jvm.rows().cache().count()
    return [
        Race(work, "a Spark SQL self-join", *ours, timed(lambda: drain(bench.spark.sql(self_join)))[0]),
        Race(work, "columnSimilarities", *ours, timed(lambda: in_jvm.columnSimilarities().entries().count())[0]),
    ]
