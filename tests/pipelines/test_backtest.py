import mlflow
import pytest

import yeanay
from support import SHOP, shop_config
from yeanay import YeanayError
from yeanay.commands.backtest import backtest

MODELS = {"signed_als": {"rank": 8, "epochs": 2}, "twin": {"type": "signed_als", "rank": 8, "negatives": False}}


def test_the_command_prints_and_logs_and_publishes_nothing(spark, shop, tracking_uri, tmp_path, capsys):
    shop.to_csv(tmp_path / "log.csv", index=False)
    settings = SHOP | {"name": "replayed", "models": MODELS, "horizon": "14d", "tracking": {"uri": tracking_uri}}
    config = yeanay.load_config(settings, [f"input.path={tmp_path}/log.csv", f"warehouse={tmp_path}/warehouse"])
    result = backtest(config, spark, nights=2)
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("2 nights of 14d", "signed_als - trending", "signed_als - twin"))
    assert not {"recommendations", "models", "feedback"} & {path.name for path in (tmp_path / "warehouse").iterdir()}

    gain = result.difference("signed_als", "trending", "ndcg")
    assert gain.low > 0
    client = mlflow.MlflowClient(tracking_uri)
    experiment = client.get_experiment_by_name("replayed").experiment_id
    (run,) = client.search_runs([experiment], "attributes.run_name = 'signed_als'")
    assert run.data.metrics["ndcg_at_10_minus_trending_low"] == pytest.approx(gain.low)
    assert len(client.get_metric_history(run.info.run_id, "nightly_ndcg_at_10")) == 2


def test_a_notebook_gets_the_rows_and_too_many_nights_are_refused(spark, shop):
    events = spark.createDataFrame(shop)
    with yeanay.Log(events, columns=SHOP["input"]["columns"], labels=SHOP["labels"], horizon="60d") as log:
        rows = log.backtest({"neighbours": {}}, nights=1).query("night == 'all' and metric == 'ndcg_at_10'")
        assert rows.query("model == 'neighbours'")["against"].tolist() == ["", "trending"]
        with pytest.raises(YeanayError, match="a past for only 2 nights of 60d, not 3"):
            log.backtest(nights=3)


def test_a_log_without_times_is_refused_before_anything_starts():
    with pytest.raises(YeanayError, match=r"set input\.columns\.time"):
        backtest(shop_config("input.columns.time=null"), nights=1)
