from support import shop_config
from yeanay.store.tracking import Run, Tracker, VersionNotes


def test_registering_leaves_the_champion_until_it_is_set(tracking_uri, tmp_path):
    tracker = Tracker(shop_config(f"warehouse={tmp_path}", f"tracking.uri={tracking_uri}", "name=Joe's shop"))
    first = Run(tracker, tracker.start("first"))
    first.register(None, "models/first", VersionNotes("", {}))
    tracker.set_champion(first.id)
    Run(tracker, tracker.start("second")).register(None, "models/second", VersionNotes("", {}))
    assert tracker.client.get_model_version_by_alias("Joe's shop", "champion").run_id == first.id


def test_a_failed_artifact_is_named_and_mlflow_stays_in_use(tracking_uri, tmp_path, capsys):
    (tmp_path / "mlflow-artifacts").write_text("a file where the folder should be")
    tracker = Tracker(shop_config(f"warehouse={tmp_path}", f"tracking.uri={tracking_uri}", "name=no artifacts"))
    run = Run(tracker, tracker.start("run"))
    run.log_text("page", "report.html")
    run.log_metrics({"users": 3})
    said = capsys.readouterr().err
    assert "MLflow could not store report.html" in said
    assert "stopped answering" not in said
    assert tracker.client.get_run(run.id).data.metrics == {"users": 3}
    assert not run.replace_text("page", "report.html")
    assert Run(tracker, "0" * 32).replace_text("page", "report.html")
