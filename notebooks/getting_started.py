# Databricks notebook source
# MAGIC %md
# MAGIC # Recommendations that learn from refunds
# MAGIC Install the yeanay wheel first, for example with `%pip install /Volumes/main/recs/files/yeanay-*.whl`.
# MAGIC This notebook uses a synthetic shop log; put your own DataFrame in its place.

# COMMAND ----------

import os

from pyspark.sql import SparkSession

import yeanay
from yeanay.synthetic import shop_log

spark = SparkSession.builder.getOrCreate()
show = globals().get("display", print)
# A folder that the driver and the executors share. On Databricks, that is a volume.
scratch = "/Volumes/main/recs/files/scratch" if "DATABRICKS_RUNTIME_VERSION" in os.environ else None

events = spark.createDataFrame(shop_log(events=40_000, users=1_000, items=400).astype({"event": str}))

# COMMAND ----------

# MAGIC %md ## Label and split

# COMMAND ----------

log = yeanay.Log(
    events,
    columns={"user": "user", "item": "item", "event": "event", "time": "time"},
    labels=[
        {"event": "purchase", "label": "positive"},
        {"event": "refund", "label": "negative"},
        {"event": "view", "label": "unknown"},
    ],
    split={"validation": "21d", "test": "21d"},
    scratch=scratch,
)
show(log.feedback().groupBy("label").count().toPandas())
show({name: part.count() for name, part in log.split().items()})

# COMMAND ----------

# MAGIC %md ## Compare models, and see what caution buys

# COMMAND ----------

models = {"signed_als": {"rank": 16, "epochs": 4}, "item_knn": {"k": 40}}
evaluation = log.evaluate(models)
evaluation

# COMMAND ----------

# MAGIC %md ## Fit the winner on everything

# COMMAND ----------

model = log.fit(evaluation.winner, **models.get(evaluation.winner, {}))
recommendations = model.recommend(k=5, caution=evaluation.caution).toPandas()
show(recommendations.head(10))

similar = log.similar_items(k=3, measure="jaccard").toPandas()
show(similar.head(9))

# COMMAND ----------

# MAGIC %md ## How likely is a pair to turn out well?

# COMMAND ----------

predictions = log.fit("mf", rank=8, epochs=5).predict(events.limit(10), user="user", item="item").toPandas()
show(predictions)

# COMMAND ----------

log.close()
