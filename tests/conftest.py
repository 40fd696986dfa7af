import os
from pathlib import Path

import pytest
from hypothesis import settings

from support import shop_config
from yeanay.common.times import to_microseconds
from yeanay.dataset.blocks import Dataset
from yeanay.spark.executors import Executors
from yeanay.spark.session import log_semantics, start_session
from yeanay.synthetic import shop_catalogue, shop_log

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for test in items:
        if "spark" in test.fixturenames:
            test.add_marker(pytest.mark.spark)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    tables = tmp_path_factory.mktemp("catalog")
    return start_session(
        {
            "spark.master": "local[2,2]",
            "spark.sql.warehouse.dir": str(tables),
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        }
    )


@pytest.fixture(scope="session")
def executors(spark, tmp_path_factory):
    with Executors(spark, str(tmp_path_factory.mktemp("scratch"))) as running:
        yield running


@pytest.fixture(scope="session")
def pack(spark, executors):
    """Makes a Dataset of a pandas log."""

    def make(log, config, as_of=None):
        with log_semantics(spark, "UTC"):
            return Dataset.from_events(executors, spark.createDataFrame(log), config, to_microseconds(as_of))

    return make


@pytest.fixture(scope="session")
def shop():
    """A small synthetic log, in which a purchase rates 5, a view 3 and a refund 1."""
    log = shop_log(events=24_000, users=500, items=300, seed=1).astype({"event": str})
    return log.assign(stars=log["event"].map({"purchase": 5.0, "view": 3.0, "refund": 1.0}))


@pytest.fixture(scope="session")
def shop_data(pack, shop, tmp_path_factory):
    path = tmp_path_factory.mktemp("items") / "items.parquet"
    shop_catalogue(300).drop(columns="category").to_parquet(path)
    items = f"items={{path: {path}, columns: {{item: item}}}}"
    return pack(shop, shop_config("input.columns.rating=stars", "split.by=random", "partitions=3", items))


@pytest.fixture(scope="session")
def tracking_uri(tmp_path_factory):
    """One store for most tests, because MLflow takes seconds to create one."""
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def real_data():
    if "YEANAY_DATA" not in os.environ:
        pytest.skip("set YEANAY_DATA to the folder of real logs")
    return Path(os.environ["YEANAY_DATA"])
