"""A warehouse that a released yeanay wrote."""

import mlflow
import pandas as pd
import pytest

import yeanay
from released import run_released
from support import read_table, sorted_lists
from yeanay.commands.rollback import rollback

FIRST_NIGHT = """
config = yeanay.load_config("shop.yaml", ["spark.spark.driver.extraJavaOptions=-XX:TieredStopAtLevel=1"])
print(yeanay.run(config, as_of="2025-06-20").run_id)
"""


@pytest.mark.slow
def test_it_takes_a_night_and_rolls_back_to_its_old_model(spark, shop, write_config, tracking_uri, tmp_path):
    models = {"signed_als": {"rank": 8, "epochs": 2}}
    config = yeanay.load_config(write_config(models=models, recommend={"model": "signed_als", "caution": 0}))
    midnight = pd.Timestamp("2025-06-20").timestamp()
    shop[shop["time"] <= midnight].to_csv(tmp_path / "log.csv", index=False)
    old_run = run_released(FIRST_NIGHT, tmp_path).split()[-1]
    old_lists = sorted_lists(read_table(config.warehouse, "recommendations"))

    shop.to_csv(tmp_path / "log.csv", index=False)
    night = yeanay.run(config, spark, as_of="2025-06-21")
    new_events = shop[shop["time"].between(midnight + 1, midnight + 86_400)]
    assert (night.verdict.outcome, night.arrivals.new_events) == ("passed", len(new_events))
    assert len(read_table(config.warehouse, "events")) == len(shop)

    assert rollback(config, spark, as_of="2025-06-21") == old_run
    client = mlflow.MlflowClient(tracking_uri, tracking_uri)
    assert client.get_model_version_by_alias(config.name, "champion").run_id == old_run
    lists = read_table(config.warehouse, "recommendations")
    assert set(lists["run_id"]) == {old_run}
    # The old model's own lists, for everyone who has done nothing since and does not get the popularity list.
    untouched = set(old_lists["user_id"]) - {*new_events["user"].astype(str)}
    untouched -= set(old_lists.query("source == 'fallback'")["user_id"])
    assert len(untouched) > 100
    pd.testing.assert_frame_equal(*(sorted_lists(each[each["user_id"].isin(untouched)]) for each in (lists, old_lists)))
