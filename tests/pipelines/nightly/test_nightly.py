"""Whole nights on real Spark, Delta and MLflow."""

import html
import shutil
from pathlib import Path
from types import SimpleNamespace

import mlflow
import pandas as pd
import pytest
import yaml
from deltalake import DeltaTable, write_deltalake

import yeanay
from support import ROOT, read_table, shop_config, sorted_lists
from yeanay import YeanayError
from yeanay.commands.check import check
from yeanay.commands.tune import tune

TITLE = '<script>alert("x")</script> & {{ 7 * 7 }}'
MODELS = "models={bpr: {rank: 8, epochs: 6}, plain: {type: bpr, rank: 8, epochs: 6, negatives: false}}"


@pytest.fixture(scope="module")
def night(spark, shop, tracking_uri, tmp_path_factory):
    folder = tmp_path_factory.mktemp("a night")
    log = shop.assign(user=shop["user"].map("user-{:04}".format), item=shop["item"].map("{:04}".format))
    (folder / "log.csv").write_text(log.to_csv(index=False) + ",0001,view,1,3\nbroken\n")
    pd.DataFrame({"sku": log["item"].unique(), "name": TITLE}).to_csv(folder / "items.csv", index=False)
    settings = [
        f"input.path={folder}/log.csv",
        f"items={{path: '{folder}/items.csv', columns: {{item: sku, title: name}}}}",
        f"tracking.uri={tracking_uri}",
        MODELS,
        "split={by: random, validation: 0.2}",
        "recommend={model: best, caution: 2, risk: {rank: 4, epochs: 3}}",
        "spark.spark.hadoop.fs.s3a.secret.key=hunter2",
    ]
    config = shop_config(*settings, f"warehouse={folder}/warehouse")
    record = yeanay.run(config, spark)
    return SimpleNamespace(log=log, settings=settings, config=config, record=record, warehouse=config.warehouse)


def test_every_row_is_accounted_for(night):
    assert night.record.ingest.read == len(night.log) + 2
    assert len(read_table(night.warehouse, "events")) == night.record.ingest.accepted == len(night.log)
    rejects = read_table(night.warehouse, "rejects").sort_values("reason")
    assert rejects["reason"].tolist() == ["empty user id", "malformed record"]
    assert rejects["record"].tolist()[1].strip() == "broken"
    assert rejects["file"].str.endswith("log.csv").all()


def test_feedback_has_each_pairs_latest_verdict(night):
    feedback = read_table(night.warehouse, "feedback").set_index(["user_id", "item_id"]).sort_index()
    verdicts = (
        night.log.query("event != 'view'").sort_values(["time", "event"]).groupby(["user", "item"])["event"].last()
    )
    expected = verdicts.map({"purchase": "positive", "refund": "negative"}).reindex(feedback.index).fillna("unknown")
    assert list(feedback.columns) == ["label", "confidence", "weak", "rating", "time"]
    assert len(feedback) == len(night.log.drop_duplicates(["user", "item"]))
    assert feedback["label"].tolist() == expected.tolist()


def test_everyone_gets_new_items(night):
    lists = read_table(night.warehouse, "recommendations")
    assert list(lists.columns) == ["user_id", "rank", "item_id", "score", "source", "run_id"]
    assert lists.groupby("user_id").size().to_dict() == dict.fromkeys(night.log["user"], 10)
    assert lists.merge(night.log, left_on=["user_id", "item_id"], right_on=["user", "item"]).empty
    assert set(lists["run_id"]) == {night.record.run_id}


def test_mlflow_has_a_child_for_each_model_with_the_tables_metrics(night, tracking_uri):
    client = mlflow.MlflowClient(tracking_uri)
    parent = client.get_run(night.record.run_id)
    found = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    children = {run.info.run_name: run for run in found}
    assert {run.info.status for run in (parent, *found)} == {"FINISHED"}
    models = ("popularity", "trending", "bpr", "plain")
    assert set(children) == {*models, *(f"{model}+caution" for model in models)}
    assert (children["plain"].data.params["negatives"], parent.data.params["events_version"]) == ("False", "0")
    assert [point.step for point in client.get_metric_history(children["bpr"].info.run_id, "loss")] == [*range(1, 7)]
    assert children["bpr"].data.metrics["train_seconds"] > 0 < parent.data.metrics["total_seconds"]
    metrics = read_table(night.warehouse, "metrics").query("split == 'test'")
    assert ((metrics["low"] <= metrics["value"]) & (metrics["value"] <= metrics["high"])).all()
    of_night = mlflow.artifacts.load_dict(f"{parent.info.artifact_uri}/metrics.json")
    for model, figures in (("bpr", children["bpr"].data.metrics), (night.record.comparison.winner.name, of_night)):
        table = metrics[metrics["model"] == model].set_index("metric")["value"].to_dict()
        assert "fdr_at_5" in table
        assert table.items() <= figures.items()
    logged = mlflow.artifacts.load_text(f"{parent.info.artifact_uri}/config.yaml")
    assert yaml.safe_load(logged)["models"]["bpr"]["candidates"] == 8
    assert "hunter2" not in logged


def test_the_report_keeps_text_as_text_and_names_no_user(night, tracking_uri):
    run = mlflow.MlflowClient(tracking_uri).get_run(night.record.run_id)
    page = mlflow.artifacts.load_text(f"{run.info.artifact_uri}/report.html")
    assert page == Path(f"{night.warehouse}/reports/{night.record.run_id}.html").read_text()
    assert "<script" not in page
    assert TITLE in html.unescape(page)
    assert "user-0" not in page
    assert "<h1>Published: " in page
    assert "Against the likes-only form" in page
    assert "The run passed the gate" in page


def test_no_user_id_is_in_deltas_log_and_no_scratch_is_left(night):
    logs = list(Path(night.warehouse).glob("*/_delta_log/*.json"))
    assert logs
    assert not any("user-0" in log.read_text() for log in logs)
    assert not list(Path(night.warehouse).glob("scratch/*"))


def test_single_stages_give_the_same_table(night, spark, tmp_path):
    config = shop_config(*night.settings, f"warehouse={tmp_path}")
    with pytest.raises(YeanayError, match="run `yeanay train` first"):
        yeanay.run(config, spark, stage="evaluate")
    for stage in ("ingest", "label", "train", "evaluate", "recommend"):
        yeanay.run(config, spark, stage=stage)
    ours, theirs = (sorted_lists(read_table(folder, "recommendations")) for folder in (tmp_path, night.warehouse))
    pd.testing.assert_frame_equal(ours, theirs)
    with pytest.raises(YeanayError, match="changed since training"):
        yeanay.run(shop_config(*night.settings, f"warehouse={tmp_path}", "seed=1"), spark, stage="recommend")


def test_recommend_after_a_published_run_is_a_new_release(night, spark, tmp_path):
    shutil.copytree(night.warehouse, tmp_path, dirs_exist_ok=True)
    published = night.record.run_id
    files = [tmp_path / f"reports/{published}.html", *(tmp_path / "models" / published).rglob("*.*")]
    before = [file.read_bytes() for file in files]
    metrics = read_table(tmp_path, "metrics")
    config = shop_config(*night.settings, f"warehouse={tmp_path}", "recommend={model: plain, caution: 0}")
    record = yeanay.run(config, spark, stage="recommend")
    assert (record.trained_by, record.comparison.winner.model) == (published, "plain")
    assert set(read_table(tmp_path, "recommendations")["run_id"]) == {record.run_id} != {published}
    assert [file.read_bytes() for file in files] == before
    assert len(read_table(tmp_path, "metrics").merge(metrics)) == len(metrics)


def test_a_crash_shows_failed_and_publishes_nothing(night, spark, tracking_uri):
    config = shop_config(*night.settings, f"warehouse={night.warehouse}", "name=crash", "models.bpr.learning_rate=1e30")
    with pytest.raises(YeanayError, match="diverged"):
        yeanay.run(config, spark, stage="train")
    client = mlflow.MlflowClient(tracking_uri)
    runs = client.search_runs([client.get_experiment_by_name("crash").experiment_id])
    assert {run.info.run_name.split()[0] for run in runs if run.info.status == "FAILED"} == {"train", "bpr"}
    assert DeltaTable(f"{night.warehouse}/recommendations").version() == 0


def test_the_past_needs_tables_of_its_own(night, spark):
    with pytest.raises(YeanayError, match="--set destination=NAME"):
        yeanay.run(night.config, spark, as_of="2025-03-01", stage="label")
    yeanay.run(night.config.model_copy(update={"destination": "march"}), spark, as_of="2025-03-01", stage="label")
    assert read_table(night.warehouse, "march_feedback")["time"].max() <= pd.Timestamp("2025-03-01", tz="UTC")


def test_tuning_logs_trials_and_prints_settings_to_paste(night, spark, tracking_uri, capsys):
    best = tune(night.config.model_copy(update={"name": "tuning"}), spark, models=["plain"], trials=3)
    assert yaml.safe_load(capsys.readouterr().out) == {"models": best}
    assert not shop_config(f"models={yaml.safe_dump(best, default_flow_style=True)}").models["plain"].negatives
    client = mlflow.MlflowClient(tracking_uri)
    trials = client.search_runs([client.get_experiment_by_name("tuning").experiment_id], "tags.model = 'plain'")
    assert len({run.data.params["learning_rate"] for run in trials}) == 3
    assert all("validation_ndcg_at_10" in run.data.metrics and "ndcg_at_10" not in run.data.metrics for run in trials)


def test_check_previews_the_labels(night, spark, capsys):
    check(night.config, spark)
    assert any(line.split()[:3] == ["event", "refund", "negative"] for line in capsys.readouterr().out.splitlines())


@pytest.mark.slow
def test_delta_input_and_a_catalog(spark, shop, tracking_uri, tmp_path):
    write_deltalake(tmp_path / "log", shop.head(3000))
    spark.sql("CREATE SCHEMA recs")
    settings = [f"warehouse={tmp_path}", f"tracking.uri={tracking_uri}", "models={}", "catalog=recs"]
    record = yeanay.run(shop_config(*settings, f"input.path={tmp_path}/log"), spark)
    assert mlflow.MlflowClient(tracking_uri).get_run(record.run_id).data.params["input_version"] == "0"
    assert dict(spark.table("recs.recommendations").dtypes)["user_id"] == "bigint"
    copied = shop_config(
        *settings, "catalog=null", f"warehouse={tmp_path}/copy", "input.path=null", "input.table=recs.events"
    )
    assert yeanay.run(copied, spark, stage="ingest").ingest.accepted == 3000


@pytest.mark.slow
def test_online_retail_with_returns_netted(spark, real_data, tracking_uri, tmp_path):
    settings = [f"input.path={real_data}/online-retail/online_retail.csv.gz", f"warehouse={tmp_path}"]
    config = yeanay.load_config(
        ROOT / "conf/retail.yaml", [*settings, f"tracking.uri={tracking_uri}", "models={bpr: {}}"]
    )
    record = yeanay.run(config, spark)
    assert (record.ingest.read, record.ingest.rejected) == (541_909, 0)
    assert record.comparison.figure("bpr", "ndcg").value > record.comparison.figure("popularity", "ndcg").value
