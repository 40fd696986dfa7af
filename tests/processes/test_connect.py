"""A real Spark Connect server, which is what Databricks' standard and serverless compute give a notebook."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pyspark.sql.connect.session import SparkSession

import yeanay
from contract import MODELS, check_lists, fit, lists_of
from support import free_port, read_table, running, sorted_lists
from yeanay.dataset.blocks import Dataset
from yeanay.spark.delta_jars import delta_jars
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("connect")
    settings = {
        "spark.connect.grpc.binding.address": "127.0.0.1",
        "spark.connect.grpc.binding.port": port,
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.databricks.delta.snapshotPartitions": 1,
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
    with running(
        [*command, *(f"--conf={key}={value}" for key, value in settings.items())],
        port,
        env=environment,
        cwd=folder,
        stderr=subprocess.DEVNULL,
    ):
        session = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").create()
        yield session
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


def test_the_nightly_job_in_a_catalog_equals_classic_spark(remote, spark, write_config, over_connect, tmp_path):
    config = write_config(similar={"k": 3}, recommend={"caution": 2, "risk": {"epochs": 2}})
    yeanay.run(config, spark)
    over_connect()
    remote.sql("CREATE SCHEMA recs")
    in_catalog = yeanay.load_config(config, ["catalog=recs", f"warehouse={tmp_path}/remote"])
    yeanay.run(in_catalog, remote)
    expected = sorted_lists(read_table(tmp_path / "warehouse", "recommendations"))
    pd.testing.assert_frame_equal(sorted_lists(remote.table("recs.recommendations").toPandas()), expected)
    assert yeanay.run(in_catalog, remote, stage="ingest").ingest.read == 0
