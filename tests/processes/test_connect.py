"""A real Spark Connect server, under the limits of Databricks' serverless compute."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
from pyspark.errors import AnalysisException
from pyspark.sql.connect.conf import RuntimeConf
from pyspark.sql.connect.dataframe import DataFrame
from pyspark.sql.connect.session import SparkSession

import yeanay
from contract import MODELS, check_lists, fit, lists_of
from support import SHOP, free_port, read_table, running, sorted_lists
from yeanay.dataset.blocks import Dataset
from yeanay.nightly.forget import forget
from yeanay.spark.delta_jars import delta_jars
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics
from yeanay.synthetic import shop_catalogue

pytestmark = pytest.mark.slow
ALLOWED_SETTINGS = {
    "spark.databricks.execution.timeout",
    "spark.sql.ansi.enabled",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.legacy.timeParserPolicy",
    "spark.sql.session.timeZone",
    "spark.sql.shuffle.partitions",
}
WORKER_BYTES = 2**30


def forbid_settings_and_caching(patch):
    original = RuntimeConf.set

    def set_if_allowed(self, key, value):
        if key not in ALLOWED_SETTINGS:
            raise AnalysisException(f"[CONFIG_NOT_AVAILABLE] Configuration {key} is not available.")
        original(self, key, value)

    patch.setattr(RuntimeConf, "set", set_if_allowed)
    for method in ("cache", "persist", "checkpoint", "localCheckpoint"):
        patch.setattr(DataFrame, method, lambda *_, name=method: pytest.fail(f"{name} is not supported"))


def peak_memory_of_workers(server):
    """In bytes, of each process in the server's session that runs Python."""
    peaks = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(process.name)) == server.pid and b"pyspark.daemon" in (process / "cmdline").read_bytes():
                peaks.append(1024 * int(re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]))
    return peaks


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("connect")
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": 2,
        "spark.databricks.delta.snapshotPartitions": 1,
        "spark.databricks.delta.properties.defaults.enableDeletionVectors": "true",
        "spark.driver.extraClassPath": ":".join(delta_jars({})),
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    }
    command = ["spark-submit", "--master=local[2]", "--class=org.apache.spark.sql.connect.service.SparkConnectServer"]
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    with (
        running(
            [*command, *(f"--conf={key}={value}" for key, value in settings.items())],
            port,
            env=environment,
            cwd=folder,
            stderr=subprocess.DEVNULL,
        ) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        forbid_settings_and_caching(patch)
        session = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").create()
        yield session
        assert max(peak_memory_of_workers(server)) < WORKER_BYTES
        session.stop()


@pytest.fixture
def over_connect(monkeypatch):
    """PySpark's functions follow this variable, and this process also has a classic session."""
    return lambda: monkeypatch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")


@pytest.fixture(scope="module")
def remote_data(remote, shop, shop_data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, Executors(remote, str(tmp_path_factory.mktemp("scratch"))) as executors:
        patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")
        with log_semantics(remote, "UTC"):
            data = Dataset.from_events(executors, remote.createDataFrame(shop), shop_data.config, shop_data.as_of)
        patch.undo()
        yield data


@pytest.mark.parametrize("name", MODELS)
def test_every_model_gives_its_classic_lists(name, remote_data, shop_data, over_connect):
    expected = lists_of(shop_data.training, fit(name, shop_data.training, epochs=2))
    over_connect()
    found = lists_of(remote_data.training, fit(name, remote_data.training, epochs=2))
    check_lists(found, remote_data.training)
    pd.testing.assert_frame_equal(found, expected)


def test_the_nightly_job_in_a_catalog_equals_classic_spark_and_forgets(
    remote, spark, write_config, over_connect, tmp_path
):
    shop_catalogue(300, new_items=9).to_csv(tmp_path / "items.csv", index=False)
    recommend = {"caution": 2, "risk": {"epochs": 2}, "by_category": {"k": 2}, "max_per_category": 3}
    items = {"path": "items.csv", "columns": {"item": "item"}}
    config = write_config(similar={"k": 3}, recommend=recommend, items=items, partitions=5)
    yeanay.run(config, spark)
    over_connect()
    remote.sql("CREATE SCHEMA recs")
    in_catalog = yeanay.load_config(config, ["catalog=recs", f"warehouse={tmp_path}/remote"])
    yeanay.run(in_catalog, remote)
    expected = sorted_lists(read_table(tmp_path / "warehouse", "recommendations"))
    pd.testing.assert_frame_equal(sorted_lists(remote.table("recs.recommendations").toPandas()), expected)
    assert yeanay.run(in_catalog, remote, stage="ingest").ingest.read == 0

    # As an earlier release left it, or a user who turned them on: a deleted row is only hidden in its file.
    assert "deletionVectors" not in remote.sql("DESCRIBE DETAIL recs.events").first()["tableFeatures"]
    remote.sql("ALTER TABLE recs.feedback SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")
    remote.sql("DELETE FROM recs.feedback WHERE user_id = '7'")
    removed = forget(in_catalog, ["7"], remote)
    assert removed["feedback"] == 0 < removed["category_recommendations"]
    for table in ("events", "feedback", "recommendations", "category_recommendations"):
        folder = Path(remote.sql(f"DESCRIBE DETAIL recs.{table}").first()["location"].removeprefix("file:"))
        stored = pd.concat(map(pd.read_parquet, folder.glob("*.parquet")))
        assert "7" not in set(stored["user" if table == "events" else "user_id"])


def test_a_small_log_with_pandas_side_tables(remote, shop, over_connect):
    over_connect()
    items = {"table": shop_catalogue(300, new_items=9), "columns": {"item": "item"}}
    columns = SHOP["input"]["columns"]
    with yeanay.Log(remote.createDataFrame(shop), columns=columns, labels=SHOP["labels"], items=items) as log:
        ranked = log.fit("content").rank(pd.DataFrame({"user_id": 1, "item_id": range(297, 306)})).toPandas()
    assert sorted(ranked["rank"]) == list(range(1, 10)) and "model" in set(ranked["source"])
