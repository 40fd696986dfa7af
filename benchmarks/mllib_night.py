"""The peer of a whole night: the same stages, written with care for MLlib. night.py runs it.

python benchmarks/mllib_night.py LOG.csv WAREHOUSE
"""

import json
import os
import sys
import time

from pyspark.ml.recommendation import ALS
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from yeanay.spark.session import start_session

K, CORES = 10, os.cpu_count()
HEADROOM = 100  # recommendForAllUsers excludes nothing, so it must give enough to leave K once the seen items go.


def require_native_blas(spark) -> None:
    blas = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
    if blas != "JNIBLAS":
        raise SystemExit(f"MLlib would use {blas}: install OpenBLAS, so that it runs at its best.")


def ranking_metrics(lists_and_truth: DataFrame, ks: tuple[int, ...]) -> dict[str, float]:
    """Built inside the JVM, since PySpark's wrapper would send every row through Python."""
    metrics = lists_and_truth.sparkSession._jvm.PythonMLLibAPI().newRankingMetrics(lists_and_truth._jdf)
    names = {"precision": "precisionAt", "recall": "recallAt", "map": "meanAveragePrecisionAt", "ndcg": "ndcgAt"}
    return {f"{name}_at_{k}": getattr(metrics, method)(k) for name, method in names.items() for k in ks}


def numbered(pairs: DataFrame, name: str) -> DataFrame:
    ids = pairs.select(name).distinct().withColumn(name[0], F.row_number().over(Window.orderBy(name)))
    return F.broadcast(ids.cache())


def top_lists(pairs: DataFrame, label: str) -> DataFrame:
    """Each user's `items`, and what they have `seen`."""
    known = pairs.where(F.col(label).isNotNull())
    ratings = known.where(F.col(label) != 0).select("u", "i", F.when(F.col(label) > 0, 1.0).otherwise(-2.0).alias("r"))
    als = ALS(rank=64, maxIter=10, implicitPrefs=True, alpha=1, regParam=0.1, numUserBlocks=CORES, numItemBlocks=CORES)
    model = als.setParams(userCol="u", itemCol="i", ratingCol="r", seed=0).fit(ratings)
    seen = known.groupBy("u").agg(F.collect_list("i").alias("seen"))
    lists = model.recommendForAllUsers(HEADROOM).join(seen, "u")
    return lists.select("u", "seen", F.slice(F.array_except("recommendations.i", "seen"), 1, K).alias("items"))


def main(log: str, warehouse: str) -> None:
    spark, started = start_session({"spark.driver.memory": "12g"}), time.perf_counter()
    require_native_blas(spark)

    def stored(rows: DataFrame, table: str) -> DataFrame:
        rows.write.format("delta").mode("overwrite").save(f"{warehouse}/{table}")
        print(f"{table} at {time.perf_counter() - started:.0f} s", file=sys.stderr)
        return spark.read.format("delta").load(f"{warehouse}/{table}")

    events = stored(spark.read.csv(log, "user string, item string, event string, time long", header=True), "events")
    [cut] = events.approxQuantile("time", [0.9], 1e-4)
    # One number orders a pair's events: a view is 0, and otherwise the latest wins, with a refund ahead in a tie.
    order = F.when(F.col("event") == "view", 0).otherwise(2 * F.col("time") + (F.col("event") == "refund").cast("int"))
    parts = {"label": F.lit(True), "train": F.col("time") <= cut, "test": F.col("time") > cut}
    latest = {name: F.max(F.when(is_in, order)) for name, is_in in parts.items()}
    labels = [(F.signum(last) * (1 - 2 * (last % 2))).cast("byte").alias(name) for name, last in latest.items()]
    feedback = stored(events.groupBy("user", "item").agg(*labels, F.max("time").alias("time")), "feedback")
    users, items = numbered(feedback, "user"), numbered(feedback, "item")
    pairs = feedback.join(users, "user").join(items, "item").select("u", "i", *parts).cache()

    truth = pairs.where("test > 0 AND train IS NULL").groupBy("u").agg(F.collect_list("i").alias("truth"))
    held = truth.join(top_lists(pairs, "train"), "u", "left").select(F.coalesce("items", F.array()), "truth").cache()
    metrics = ranking_metrics(held, (3, 5, K))
    stored(spark.createDataFrame(list(metrics.items()), "metric string, value double"), "metrics")

    ranked = top_lists(pairs, "label").select("u", F.posexplode("items").alias("place", "i"))
    stored(ranked.join(users, "u").join(items, "i").selectExpr("user", "place + 1 AS rank", "item"), "recommendations")
    print(json.dumps(metrics))


if __name__ == "__main__":
    main(*sys.argv[1:])
