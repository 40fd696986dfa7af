"""Runs that are killed, tasks that fail, and a tracking server that goes away."""

import subprocess
import sys
from dataclasses import replace

import mlflow
import numpy as np
import pytest

import yeanay
from contract import fit
from support import free_port, kill_group, read_table, running
from yeanay.cli import spark_failure
from yeanay.nightly import stages
from yeanay.spark.executors import Executors
from yeanay_udfs.models import sgd

# Each night runs in a fork that shares one JVM, so that a kill costs no new start. The fork kills itself with SIGKILL
# straight after the write that a line of its input names.
KILLED_NIGHTS = """
import os, signal, sys
import yeanay, yeanay.nightly.job
from yeanay.spark.session import start_session
from yeanay.store.warehouse import Warehouse

spark = start_session({"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"})

def die_after(method, name):
    original = getattr(Warehouse, method)
    def wrapper(self, first, *rest, **options):
        result = original(self, first, *rest, **options)
        if first == name:
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    setattr(Warehouse, method, wrapper)

for line in sys.stdin:
    spark.sparkContext._gateway._gateway_client.close()
    if not os.fork():
        die_after(*line.split())
        yeanay.run(sys.argv[1], spark)
        os._exit(0)
    print("status", os.wait()[1], flush=True)
"""
KILLS = ["append events", "replace feedback", "write_state latest", "write_run_rows metrics", "replace recommendations"]


@pytest.mark.slow
def test_sigkill_at_each_stage_leaves_whole_tables_and_the_next_run_completes(
    spark, shop, write_config, environment, tracking_uri, tmp_path
):
    config = write_config(similar={"k": 2}, models={}, gate={"min_volume": 0})
    warehouse = tmp_path / "warehouse"
    shop[:20_000].to_csv(tmp_path / "log.csv", index=False)
    first = yeanay.run(config, spark)
    shop.to_csv(tmp_path / "log.csv", index=False)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    with running([sys.executable, "-c", KILLED_NIGHTS, config], **pipes) as nights:
        for kill in KILLS:
            print(kill, file=nights.stdin, flush=True)
            assert nights.stdout.readline() == "status 9\n", kill
            lists = read_table(warehouse, "recommendations")
            assert (lists["run_id"].nunique(), len(lists)) == (1, 10 * lists["user_id"].nunique())
            assert len(read_table(warehouse, "events")) == len(shop)
    assert set(read_table(warehouse, "similar_items")["run_id"]) == {first.run_id} != set(lists["run_id"])
    yeanay.run(config, spark, stage="ingest")
    assert set(read_table(warehouse, "similar_items")["run_id"]) == set(lists["run_id"])  # It was rolled forward.
    client = mlflow.MlflowClient(tracking_uri, tracking_uri)
    assert {client.get_model_version_by_alias(tmp_path.name, "champion").run_id} == set(lists["run_id"])
    assert "The run passed the gate" in (warehouse / f"reports/{lists['run_id'][0]}.html").read_text()
    last = yeanay.run(config, spark)
    assert set(read_table(warehouse, "recommendations")["run_id"]) == {last.run_id}
    assert len(read_table(warehouse, "events")) == len(shop)
    assert not list((warehouse / "scratch").iterdir())
    statuses = [
        run.info.status for run in client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id])
    ]
    assert (statuses.count("FAILED"), statuses.count("RUNNING")) == (len(KILLS), 0)


class FailingOnce(Executors):
    """In every round of training, the first attempt at block 1 does its work and then fails."""

    def map(self, kernel, *inputs, **settings):
        def failing(block, *arrays, **options):
            from pyspark import TaskContext

            result = kernel(block, *arrays, **options)
            if block == 1 and not TaskContext.get().attemptNumber():
                raise OSError("planted failure")
            return result

        return super().map(failing if kernel is sgd.run_round else kernel, *inputs, **settings)


def test_a_failed_and_retried_task_gives_the_same_model(spark, shop_data, tmp_path):
    with FailingOnce(spark, str(tmp_path)) as executors:
        retried = fit("bpr", replace(shop_data.training, executors=executors), epochs=2)
    np.testing.assert_array_equal(retried.items.vectors, fit("bpr", shop_data.training, epochs=2).items.vectors)


def test_a_task_that_keeps_failing_is_one_line_that_names_its_error(executors):
    with pytest.raises(Exception, match="planted") as failure:
        executors.run_each(float, ["planted"])
    assert spark_failure(failure.value) == "A task failed: ValueError: could not convert string to float: 'planted'"


@pytest.mark.slow
def test_a_tracking_server_lost_mid_run_costs_no_result(
    spark, write_config, environment, tracking_uri, tmp_path, monkeypatch, capsys
):
    port = free_port()
    train = stages.train
    command = [
        "mlflow",
        "server",
        "--backend-store-uri",
        tracking_uri,
        "--artifacts-destination",
        tmp_path,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    with running(
        command, port, env=environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, stderr=subprocess.DEVNULL
    ) as server:
        monkeypatch.setattr(
            stages,
            "train",
            lambda *arguments: (
                kill_group(server),
                monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0"),
                train(*arguments),
            )[-1],
        )
        record = yeanay.run(write_config(tracking={"uri": f"http://127.0.0.1:{port}"}), spark)
    assert "MLflow stopped answering" in capsys.readouterr().err
    assert set(read_table(tmp_path / "warehouse", "recommendations")["run_id"]) == {record.run_id}
    assert "ndcg_at_10" in set(read_table(tmp_path / "warehouse", "metrics")["metric"])
