"""A standalone master and two workers on loopback, with dynamic allocation.

Their Python has the dependencies but not yeanay, and no HOME that it can write to.
"""

import subprocess
import sys
import sysconfig
import venv
from contextlib import ExitStack

import pandas as pd
import pytest

import yeanay
from support import ROOT, free_port, kill_group, read_table, running, sorted_lists, wait_until

MODELS = {"bpr": {"rank": 8, "epochs": 25}}


def bare_python(folder):
    """A .pth file adds the packages, but not the .pth files among them, one of which is the checkout."""
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin/python"
    assert subprocess.run([python, "-c", "import yeanay_udfs"], capture_output=True, cwd=folder).returncode == 1
    return str(python)


@pytest.mark.slow
def test_a_worker_is_killed_during_bpr_and_the_result_is_the_same(spark, write_config, environment, tmp_path):
    config = write_config(models=MODELS, recommend={"model": "bpr", "caution": 0})
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    environment |= {"PYSPARK_PYTHON": bare_python(tmp_path / "python"), "SPARK_LOCAL_IP": "127.0.0.1"}
    environment |= {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}  # These JVMs are too short-lived to gain from more.
    environment.pop("XDG_CACHE_HOME", None)
    port, log = free_port(), tmp_path / "submit.log"
    master, options = f"spark://127.0.0.1:{port}", {"env": environment, "cwd": tmp_path, "stderr": subprocess.DEVNULL}

    def daemon(name, *arguments):
        return [
            "spark-class",
            f"org.apache.spark.deploy.{name}",
            "--host",
            "127.0.0.1",
            "--webui-port",
            "0",
            *arguments,
        ]

    def start_worker(name):
        (tmp_path / f"{name}-tmp").mkdir()
        own = environment | {"HOME": "/proc/nowhere", "TMPDIR": str(tmp_path / f"{name}-tmp")}
        arguments = ("-c", "1", "-m", "1g", "-d", tmp_path / name, master)
        return running(daemon("worker.Worker", *arguments), **options | {"env": own})

    with ExitStack() as stack:
        stack.enter_context(running(daemon("master.Master", "--port", str(port)), port, **options))
        workers = [stack.enter_context(start_worker(name)) for name in ("first", "second")]
        settings = [
            "spark.ui.enabled=false",
            "spark.dynamicAllocation.enabled=true",
            "spark.dynamicAllocation.shuffleTracking.enabled=true",
            "spark.executor.cores=1",
            "spark.driver.host=127.0.0.1",
            "spark.sql.shuffle.partitions=2",
            "spark.databricks.delta.snapshotPartitions=1",
        ]
        submit = ["spark-submit", "--master", master, "--py-files", next(tmp_path.glob("*.whl"))]
        submit += [*(f"--conf={setting}" for setting in settings), ROOT / "jobs/nightly.py", config]
        job = stack.enter_context(
            running(submit, **options | {"stdout": stack.enter_context(log.open("w")), "stderr": subprocess.STDOUT})
        )
        wait_until(lambda: "Train popularity" in log.read_text() or job.poll() is not None, "training", 300)
        scratch = next(folder for folder in (tmp_path / "warehouse/scratch").iterdir() if folder.name != "kernels")

        def newest_folder():
            return max(int(folder.name) for folder in scratch.iterdir())

        start = newest_folder()
        wait_until(lambda: newest_folder() > start + 12, "a few epochs")
        assert "Train bpr" not in log.read_text()
        kill_group(workers[0])
        assert job.wait(300) == 0, log.read_text()
    assert "Lost executor" in log.read_text()
    shared = {file.name for file in tmp_path.glob("warehouse/scratch/kernels/*/*")}
    assert shared >= {file.name for file in tmp_path.glob("second-tmp/yeanay-cache-*/kernels/*/[!.]*")} != set()
    yeanay.run(yeanay.load_config(config, [f"warehouse={tmp_path}/local"]), spark)
    tables = (sorted_lists(read_table(tmp_path / name, "recommendations")) for name in ("warehouse", "local"))
    pd.testing.assert_frame_equal(*tables)
