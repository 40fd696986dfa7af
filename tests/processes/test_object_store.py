"""Nights whose input, warehouse and scratch are on a real S3 API. The tests run in order."""

import io
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import boto3
import pandas as pd
import pytest
import yaml
from deltalake import DeltaTable

from support import ROOT, SHOP, free_port, kill_group, running, wait_until

pytestmark = pytest.mark.slow
JARS = Path(sys.prefix) / "s3-jars"
KEYS = ["logs/day 1/größe#1.csv", "logs/day 2/t=02%3A00/b+c.csv"]
GONE = "user-0007"
# The command line, with a lease that lapses soon after a kill.
COMMAND = (
    "from yeanay.store import lock; lock.lease.__wrapped__.__defaults__ = (15,); from yeanay.cli import main; main()"
)


@pytest.fixture(scope="module")
def site(shop, tracking_uri, tmp_path_factory):
    if not any(JARS.glob("hadoop-aws*")):
        pytest.skip("run `make s3-jars`")
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    access = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_REGION": "us-east-1"}
    access |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}"}
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYSPARK", "SPARK_"))}
    environment |= access | {"AWS_EC2_METADATA_DISABLED": "true"}
    hadoop = {
        "endpoint": access["AWS_ENDPOINT_URL"],
        "endpoint.region": "us-east-1",
        "path.style.access": True,
        "access.key": "test",
        "secret.key": "test",
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
        "retry.throttle.interval": "10ms",
        "retry.interval": "10ms",
    }
    config = {
        "name": "on-s3",
        "input": SHOP["input"] | {"path": "s3a://shop/logs/da? [0-9]"},
        "labels": SHOP["labels"],
        "warehouse": "s3a://shop/my warehouse",
        "tracking": {"uri": tracking_uri},
        "similar": {"k": 3},
        "gate": {"min_volume": 0},
        "spark": {f"spark.hadoop.fs.s3a.{key}": value for key, value in hadoop.items()}
        | {"spark.driver.extraClassPath": f"{JARS}/*", "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"},
    }
    (folder / "shop.yaml").write_text(yaml.safe_dump(config))
    (folder / "faults").write_text("503 1 nothing")
    log = shop[:14_000].assign(user=shop["user"].map("user-{:04}".format))

    def command(name, *arguments):
        return [sys.executable, "-c", COMMAND, name, folder / "shop.yaml", *arguments]

    def run(*arguments, faults="503 1 nothing"):
        """Returns the process, with the requests that it made."""
        (folder / "faults").write_text(faults)
        (folder / "requests").write_text("")
        done = subprocess.run(command(*arguments), env=environment, cwd=folder, capture_output=True, text=True)
        done.requests = (folder / "requests").read_text().splitlines()
        (folder / "faults").write_text("503 1 nothing")
        assert not [request for request in done.requests if " COPY " in request]
        return done

    def table(name):
        options = access | {"AWS_ALLOW_HTTP": "true"}
        return DeltaTable(f"s3://shop/my warehouse/{name}", storage_options=options).to_pyarrow_table().to_pandas()

    with running([sys.executable, ROOT / "tests/s3_server.py", str(port), folder], port, env=environment):
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
        bucket = boto3.resource("s3", endpoint_url=access["AWS_ENDPOINT_URL"], **keys).create_bucket(Bucket="shop")
        bucket.put_object(Key=KEYS[0], Body=log[:10_000].to_csv(index=False).encode())
        bucket.put_object(Key="logs/day x/not matched.csv", Body=b"something else")
        yield SimpleNamespace(**locals())


def test_a_default_night_takes_few_requests(site):
    night = site.run("run")
    assert night.returncode == 0, night.stderr
    assert len(night.requests) < 900
    assert len(site.table("events")) == 10_000
    site.first = site.table("recommendations")["run_id"][0]


def test_a_read_error_is_not_taken_for_a_missing_file(site):
    site.bucket.put_object(Key=KEYS[1], Body=site.log[10_000:].to_csv(index=False).encode())
    night = site.run("ingest", faults="denied 1 (GET|HEAD) .*state/(ingest|tables).json")
    assert night.returncode == 1 and "Reading or writing failed" in night.stderr
    assert len(site.table("events")) == 10_000


def test_a_second_run_is_refused_and_a_killed_one_holds_nothing(site):
    output = site.folder / "killed.log"
    options = {"env": site.environment, "cwd": site.folder}
    with output.open("w") as file, running(site.command("run"), stderr=file, **options) as killed:
        wait_until(lambda: "Start MLflow" in output.read_text(), "the start")
        assert "Another run is using" in site.run("run").stderr
        wait_until(lambda: "Label" in output.read_text() or killed.poll() is not None, "the labels")
        assert killed.poll() is None, output.read_text()
        kill_group(killed)
    assert set(site.table("recommendations")["run_id"]) == {site.first}
    (lease,) = (file for file in site.bucket.objects.all() if file.key.endswith(".lease"))
    wait_until(lambda: (pd.Timestamp.now("UTC") - lease.last_modified).total_seconds() > 16, "the lease to lapse")


def test_a_night_in_blocks_gets_through_slow_downs(site):
    night = site.run("run", "--set=partitions=2", "--set=models={bpr: {rank: 8, epochs: 2}}", faults="503 25 .")
    assert night.returncode == 0, night.stderr
    assert sum(request.startswith("503") for request in night.requests) > 20
    assert len(site.table("events")) == len(site.log)
    assert site.first not in set(site.table("recommendations")["run_id"])
    assert not [file for file in site.bucket.objects.filter(Prefix="my warehouse/scratch/") if file.size]


def test_rollback_gets_through_time_outs(site):
    rollback = site.run("rollback", faults="timeout 25 .")
    assert rollback.returncode == 0, rollback.stderr
    assert any(request.startswith("timeout") for request in rollback.requests)
    for name in ("recommendations", "popular_items", "similar_items"):
        assert set(site.table(name)["run_id"]) == {site.first}


def test_erasure_leaves_no_object_with_the_user(site):
    assert GONE in set(site.table("feedback")["user_id"])
    erasure = site.run("forget", GONE)
    assert erasure.returncode == 0, erasure.stderr
    for file in site.bucket.objects.filter(Prefix="my warehouse/"):
        content = file.get()["Body"].read()
        if file.key.endswith(".parquet") and "_delta_log" not in file.key:
            content = pd.read_parquet(io.BytesIO(content)).to_csv().encode()
        assert GONE.encode() not in content, file.key
    assert len(site.table("events")) == (site.log["user"] != GONE).sum()
