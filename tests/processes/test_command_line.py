import subprocess

import pytest

from support import ROOT, free_port, read_table

pytestmark = pytest.mark.slow


def finish(command, environment, **options):
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "models.bpr.rnk=3"], "did you mean 'rank'?"),
        (["--as-of", "tomorrow"], "is not an ISO time"),
        (["--set", f"tracking.uri=http://me:hunter2@127.0.0.1:{free_port()}"], "cannot be used"),
    ],
)
def test_a_mistake_is_one_line_and_a_failing_exit(arguments, message, write_config, environment):
    result = finish(
        ["yeanay", "run", write_config(), *arguments], environment | {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert message in line
    assert "hunter2" not in line


def test_missing_jars_are_one_sentence(write_config, environment, tmp_path):
    result = finish(["yeanay", "check", write_config()], environment | {"YEANAY_DELTA_JARS": str(tmp_path)})
    assert result.returncode == 1
    assert (
        result.stderr
        == f"yeanay: YEANAY_DELTA_JARS is {tmp_path}, which lacks the delta-spark or the delta-storage JAR.\n"
    )


def test_plain_spark_submit_finds_delta_and_stays_quiet(write_config, environment, tmp_path):
    result = finish(["spark-submit", ROOT / "jobs/ingest.py", write_config()], environment, cwd=tmp_path)
    assert result.returncode == 0
    assert "24,000 read = 24,000 accepted" in result.stdout
    assert len(result.stderr.splitlines()) < 15
    assert len(read_table(tmp_path / "warehouse", "events")) == 24_000


@pytest.mark.slow
def test_workers_that_spark_retires_print_no_traceback(environment, tmp_path):
    # Spark closes the sockets of idle workers at exit, where they race their own end, and after 60 to 70 seconds.
    (tmp_path / "idle.py").write_text(
        "import time\nfrom yeanay.spark.session import start_session\n"
        "print(start_session().sparkContext.parallelize([-1, -2]).map(abs).collect())\ntime.sleep(72)\n"
    )
    quiet = environment | {"PYTHONWARNINGS": "ignore:PySpark does not yet fully support pandas"}
    result = finish(["spark-submit", "idle.py"], quiet, cwd=tmp_path)
    assert result.stdout == "[1, 2]\n"
    assert "Traceback" not in result.stderr
