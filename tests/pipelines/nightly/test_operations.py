"""A warehouse over several nights: the gate, rollback, prediction, retention and erasure. The tests run in order."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pandas as pd
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

import yeanay
from support import read_table, shop_config, sorted_lists
from yeanay import YeanayError
from yeanay.commands.rollback import rollback
from yeanay.nightly.forget import forget

pytestmark = pytest.mark.slow
GONE = "user-0007"


@pytest.fixture(scope="module")
def site(spark, shop, tracking_uri, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "logs").mkdir()
    log = shop.assign(user=shop["user"].map("user-{:04}".format))
    (folder / "logs/all.csv").write_text(log.to_csv(index=False) + f"{GONE},1,view,never,3\n{GONE},cut short\n")
    settings = [
        f"input.path={folder}/logs",
        f"warehouse={folder}/warehouse",
        f"tracking.uri={tracking_uri}",
        "name=site",
    ]
    settings += [
        "models={signed_als: {rank: 8, epochs: 2}}",
        "split.by=random",
        "similar.k=3",
        "input.columns.rating=stars",
    ]
    settings += ["predict={}", "models.baseline.epochs=1"]

    def config(*overrides):
        return shop_config(*settings, *overrides)

    first = yeanay.run(config(), spark, as_of="2025-06-20")
    first_tables = {name: read_table(folder / "warehouse", name) for name in ("recommendations", "similar_items")}
    second = yeanay.run(config("seed=1"), spark, as_of="2025-06-21")
    client = mlflow.MlflowClient(tracking_uri, tracking_uri)
    return SimpleNamespace(
        folder=folder,
        warehouse=folder / "warehouse",
        config=config,
        first=first,
        second=second,
        artifacts=lambda record: set(os.listdir(client.get_run(record.run_id).info.artifact_uri)),
        first_tables=first_tables,
        champion=lambda: client.get_model_version_by_alias("site", "champion").run_id,
    )


def test_a_refused_run_leaves_the_tables_and_the_champion(site, spark):
    with pytest.raises(YeanayError, match=r"Nothing was published, because the log is stale.*--force"):
        yeanay.run(site.config("gate.max_age=1d"), spark, as_of="2025-08-01")
    assert [DeltaTable(site.warehouse / name).version() for name in ("recommendations", "feedback")] == [1, 1]
    assert site.champion() == site.second.run_id
    (page,) = (text for file in site.warehouse.glob("reports/*") if "Refused, because" in (text := file.read_text()))
    assert "<h1>Refused: nothing was published" in page and "The lists of 2025-06-21" in page
    assert "older than gate.max_age" in page


def test_rollback_honours_todays_dislikes(site, spark):
    before = sorted_lists(site.first_tables["recommendations"])
    user, item = before.loc[0, ["user_id", "item_id"]]
    new = f"user,item,event,time,stars\n{user},{item},refund,1750464000,1\nnewcomer,fresh,purchase,1750464000,5\n"
    (site.folder / "logs/today.csv").write_text(new)
    assert rollback(site.config(), spark, as_of="2025-06-21") == site.first.run_id == site.champion()
    after = read_table(site.warehouse, "recommendations")
    assert set(after["run_id"]) == set(read_table(site.warehouse, "similar_items")["run_id"]) == {site.first.run_id}
    assert after.query("user_id == @user and item_id == @item").empty
    assert after.query("user_id == 'newcomer'")["source"].tolist() == ["fallback"] * 10
    assert len(before.merge(after, on=["user_id", "item_id", "score"])) > 0.97 * len(before)
    with pytest.raises(YeanayError, match="no earlier model"):
        rollback(site.config(), spark, as_of="2025-06-21")


def test_the_predict_job(site, spark):
    (site.folder / "pairs.csv").write_text(f"who,item_id,note\n{GONE},1,x\nstranger,1,y\n")
    yeanay.run(
        site.config(f"predict.pairs={{path: {site.folder}/pairs.csv, columns: {{user: who}}}}"), spark, stage="predict"
    )
    found = read_table(site.warehouse, "predictions").sort_values("note")
    assert list(found.columns) == ["user_id", "item_id", "note", "prediction", "source", "run_id"]
    assert found["source"].tolist() == ["model", "baseline"]
    assert found["prediction"].between(1, 5).all()


def test_a_past_night_is_made_again_without_what_arrived_later(site, spark):
    (site.folder / "logs/late.csv").write_text("user,item,event,time,stars\nlatecomer,1,purchase,1740000000,5\n")
    yeanay.run(site.config("destination=again"), spark, as_of="2025-06-20")
    pd.testing.assert_frame_equal(
        sorted_lists(read_table(site.warehouse, "again_recommendations")),
        sorted_lists(site.first_tables["recommendations"]),
    )


def files_naming(warehouse, user):
    def holds(file):
        decoded = str(pq.ParquetFile(file).read().to_pylist()) if file.suffix == ".parquet" else ""
        return user in decoded or user.encode() in file.read_bytes()

    return {file.relative_to(warehouse).parts[0] for file in warehouse.rglob("*") if file.is_file() and holds(file)}


def test_forget_refuses_a_warehouse_that_does_not_exist(site, spark):
    with pytest.raises(YeanayError, match="There is no warehouse at"):
        forget(site.config(f"warehouse={site.folder}/typo"), [GONE], spark)
    assert not (site.folder / "typo").exists()


def test_forget_leaves_the_id_in_no_file_and_keeps_it_out(site, spark):
    for item in (1, 2):  # The correction removes a row of theirs.
        (site.folder / "logs/wrong.csv").write_text(f"user,item,event,time,stars\n{GONE},{item},view,1740000001,3\n")
        yeanay.run(site.config(), spark, stage="ingest", reload=item == 2)
    assert files_naming(site.warehouse, GONE) >= {
        "events",
        "removed_events",
        "rejects",
        "feedback",
        "again_recommendations",
        "predictions",
        "models",
    }
    events = len(read_table(site.warehouse, "events"))
    removed = forget(site.config(), [GONE], spark)
    assert (removed["rejects"], len(read_table(site.warehouse, "events"))) == (2, events - removed["events"])
    assert not files_naming(site.warehouse, GONE)
    assert not any('id="samples"' in page.read_text() for page in site.warehouse.rglob("*.html"))
    yeanay.run(site.config(), spark, stage="ingest", reload=True)
    rollback(site.config(), spark, to=site.second.run_id[:8], as_of="2025-06-21")
    assert not files_naming(site.warehouse, GONE)
    assert len(read_table(site.warehouse, "events")) == events - removed["events"]


def test_retention_removes_old_models_and_force_overrides_the_gate(site, spark):
    state = Path(site.warehouse / "state/published.json")
    history = json.loads(state.read_text())
    expired = [history[0], history[1] | {"run_id": "another"}, history[1]]
    state.write_text(json.dumps([entry | {"at": 0} for entry in expired]))
    (site.warehouse / "state/compacted.json").write_text('{"at": 0}')
    record = yeanay.run(site.config("models={}", "similar=null", "predict=null", "gate.max_age=1d"), spark, force=True)
    assert site.champion() == record.run_id
    assert "Published with --force" in (site.warehouse / f"reports/{record.run_id}.html").read_text()
    assert len(DeltaTable(site.warehouse / "metrics").file_uris()) == 1
    assert not (site.warehouse / "models" / site.first.run_id).exists()
    assert site.artifacts(site.first) == {"config.yaml", "metrics.json", "report.html"} < site.artifacts(site.second)
    assert (site.warehouse / "models" / site.second.run_id / "model").exists()
    assert not (site.warehouse / "models" / site.second.run_id / "candidates").exists()


def test_the_default_blend_is_published_rolled_back_and_erased(spark, shop, tracking_uri, tmp_path):
    shop.assign(user=shop["user"].map("user-{:04}".format)).to_csv(tmp_path / "log.csv", index=False)
    warehouse = tmp_path / "warehouse"
    settings = [f"input.path={tmp_path}/log.csv", f"warehouse={warehouse}", f"tracking.uri={tracking_uri}", "name=mix"]
    first = yeanay.run(shop_config(*settings, "models={blend: {}}", "recommend.caution=2"), spark)
    assert (first.comparison.winner, first.not_served) == (("blend", 2), None)
    published = sorted_lists(read_table(warehouse, "recommendations"))
    config = shop_config(*settings)
    yeanay.run(config, spark, force=True)
    forget(config, [GONE], spark)
    assert rollback(config, spark) == first.run_id
    assert not files_naming(warehouse, GONE)
    again = sorted_lists(read_table(warehouse, "recommendations"))
    assert len(again.merge(published, on=["user_id", "item_id", "rank"])) > 0.97 * len(published)
