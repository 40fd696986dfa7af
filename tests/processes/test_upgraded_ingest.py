"""Warehouses that a released yeanay filled from ids spelt as floats, and from which it erased a user."""

import pandas as pd
import pytest
import yaml
from deltalake import write_deltalake

import yeanay
from released import run_released
from support import SHOP, read_table
from yeanay.commands.rollback import rollback

pytestmark = pytest.mark.slow
FORMATS = ("csv", "delta")  # The ids are text in one, and doubles in the other.
ERASED = 7
OLD_ROWS = 20_000
FIRST_NIGHT = f"""
from yeanay.forget import forget

for name in {FORMATS}:
    config = yeanay.load_config(f"{{name}}.yaml", ["spark.spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1"])
    yeanay.run(config)
    assert forget(config, ["{ERASED}.0"])["events"]
"""


def export(log, folder, file_format):
    """The whole log so far, in place of the last export."""
    folder.mkdir(exist_ok=True)
    if file_format == "delta":
        write_deltalake(folder, log, mode="overwrite")
    else:
        log.to_csv(folder / "export.csv", index=False)


@pytest.fixture(scope="module")
def log(shop):
    return shop.astype({"user": float, "item": float}).sort_values("time", ignore_index=True)


@pytest.fixture(scope="module")
def folder(log, tracking_uri, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgraded")
    for name in FORMATS:
        export(log[:OLD_ROWS], folder / name, name)
        settings = {
            "name": f"upgraded_{name}",
            "warehouse": f"{name}-warehouse",
            "input": SHOP["input"] | {"path": name},
            "tracking": {"uri": tracking_uri},
            "models": {"signed_als": {"rank": 8, "epochs": 2}},
            "recommend": {"model": "signed_als", "caution": 0},
        }
        (folder / f"{name}.yaml").write_text(yaml.safe_dump(SHOP | settings))
    run_released(FIRST_NIGHT, folder)
    return folder


def model_users(warehouse):
    lists = read_table(warehouse, "recommendations").query("source == 'model'")
    return set(lists["user_id"].astype(float))


@pytest.mark.parametrize("name", FORMATS)
def test_the_next_night_doubles_and_loses_nothing(name, folder, log, spark):
    config = yeanay.load_config(folder / f"{name}.yaml")
    served_before = model_users(config.warehouse)
    assert yeanay.run(config, spark, stage="ingest").ingest.accepted == 0

    export(log, folder / name, name)
    yeanay.run(config, spark)
    stored = read_table(config.warehouse, "events")[list(log.columns)].astype(log.dtypes)
    expected = log[log["user"] != ERASED]
    assert ERASED in set(log["user"][OLD_ROWS:])
    pd.testing.assert_frame_equal(*(each.sort_values([*log], ignore_index=True) for each in (stored, expected)))

    rollback(config, spark)
    assert len(served_before) > 400
    assert len(model_users(config.warehouse) ^ served_before) < 10  # A few have had their only like refunded.
    assert ERASED not in set(read_table(config.warehouse, "recommendations")["user_id"].astype(float))
