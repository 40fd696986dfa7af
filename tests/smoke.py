"""The main commands on whichever Spark is installed, with nothing but yeanay's own dependencies."""

import os
import tempfile

import mlflow
import pandas as pd

import yeanay
from yeanay.commands.rollback import rollback
from yeanay.nightly.forget import forget
from yeanay.spark.session import start_session
from yeanay.synthetic import shop_catalogue, shop_log

CONFIG = {
    "name": "smoke",
    "input": {"path": "logs", "columns": {"user": "user", "item": "item", "event": "event", "time": "time"}},
    "items": {"path": "items.parquet", "columns": {"item": "item"}, "features": ["brand"]},
    "labels": [{"event": "purchase", "label": "positive"}, {"event": "refund", "label": "negative"}],
    "recommend": {"because": 1, "by_category": {"k": 2}, "max_per_category": 3},
    "similar": {"k": 3},
    "rank": {"pairs": {"path": "pairs.csv"}},
    "gate": {"min_volume": 0},
}
IN_BLOCKS = ["partitions=5", "recommend.caution=0", "models={signed_als: {rank: 4, epochs: 1}, als: {epochs: 1}}"]


def main():
    spark = start_session({"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"})

    def rows(table):
        return spark.read.format("delta").load(os.path.abspath(f"warehouse/{table}"))

    log = shop_log(6_000, 150, 100)
    os.mkdir("logs")
    shop_catalogue(100, new_items=5).to_parquet("items.parquet")
    log[:5_000].to_csv("logs/first.csv", index=False)
    first = yeanay.run(CONFIG, spark)
    log[4_000:5_500].to_csv("logs/second.csv", index=False)
    log[5_500:].to_csv("logs/third.csv", index=False)
    yeanay.run(yeanay.load_config(CONFIG, IN_BLOCKS), spark)
    assert rows("events").count() == len(log)

    config = yeanay.load_config(CONFIG)
    pd.DataFrame({"user_id": [1, 1, 2], "item_id": [3, 4, 5]}).to_csv("pairs.csv", index=False)
    yeanay.run(config, spark, stage="rank")
    assert rollback(config, spark) == first.run_id
    assert forget(config, ["1"], spark)["rankings"] == 2
    assert rows("rankings").select("user_id", "run_id").collect() == [("2", first.run_id)]
    assert rows("recommendations").count() == 10 * (log["user"].nunique() - 1)

    mlflow.set_tracking_uri(f"sqlite:///{os.path.abspath('warehouse/mlflow.db')}")
    request = pd.DataFrame({"item_id": ["3"], "label": ["positive"]})
    assert len(mlflow.pyfunc.load_model("models:/smoke@champion").predict(request)) == 10


if __name__ == "__main__":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
