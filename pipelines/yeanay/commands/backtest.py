"""`yeanay backtest`: how each model's lists would have done on the last nights. It publishes nothing."""

from functools import partial

import pandas as pd
from pyspark.sql import SparkSession

from yeanay.common import terminal
from yeanay.common.estimates import Estimate
from yeanay.common.settings import format_microseconds
from yeanay.common.times import format_time, to_microseconds
from yeanay.config.schema import Config
from yeanay.evaluation.backtest import POOLED, Backtest, require_replayable, run_backtest
from yeanay.evaluation.comparison import likes_only_twin
from yeanay.nightly import stages
from yeanay.nightly.context import AsOf, Context, open_context
from yeanay.nightly.job import recover

_TITLES = {"ndcg": "nDCG", "precision": "precision", "fdr": "FDR"}


def _with_margin(estimate: Estimate, sign: str = "") -> str:
    return f"{estimate.value:{sign}.4f} ±{(estimate.high - estimate.low) / 2:.4f}"


def _model_table(result: Backtest) -> str:
    k = result.config.recommend.k
    names = sorted(result.config.models, key=lambda name: -result.pooled(name).at("ndcg", k).value)
    rows = [[name, *(_with_margin(result.pooled(name).at(metric, k)) for metric in _TITLES)] for name in names]
    return terminal.table(["model", *(f"{title}@{k}" for title in _TITLES.values())], rows)


def _difference_table(result: Backtest) -> str:
    rows = [
        [f"{name} - {other}", *(_with_margin(result.difference(name, other, metric), "+") for metric in _TITLES)]
        for name in result.config.models
        for other in result.yardsticks(name)
    ]
    return terminal.table(["paired difference", *_TITLES.values()], rows)


def _night_table(result: Backtest) -> str:
    k = result.config.recommend.k
    rows = []
    for cut, night in result.nights.items():
        cells = [f"{measurement.at('ndcg', k).value:.4f}" for measurement in night.values()]
        rows.append([format_time(cut), f"{night['trending'].counts()['users']:,}", *cells])
    return terminal.table([f"nDCG@{k} after", "users", *result.config.models], rows)


def _describe(result: Backtest) -> str:
    nights = len(result.nights)
    heading = (
        f"{nights} night{'s' * (nights > 1)} of {format_microseconds(result.horizon)}, each trained on its own past. "
        "Intervals are 95%; FDR is the share of a list that the user rejected."
    )
    return "\n\n".join(["", heading, _model_table(result), _difference_table(result), _night_table(result)])[1:]


def _log(context: Context, result: Backtest, partitions: int) -> None:
    """Give each model a child run with its pooled figures, and its nights as a curve."""
    config = context.config
    rows = pd.DataFrame(result.rows())
    context.run.log_params({"nights": len(result.nights)})
    context.run.log_text(rows.to_csv(index=False), "backtest.csv")
    for name, model in config.models.items():
        own = rows[rows["model"] == name].dropna(subset="value")
        suffixes = {"trending": "_minus_trending", likes_only_twin(name, config.models): "_minus_twin", "": ""}
        metrics: dict[str, float] = {}
        for row in own[own["night"] == POOLED].itertuples():
            metric = row.metric + suffixes[row.against]
            metrics |= {metric: row.value, f"{metric}_low": row.low, f"{metric}_high": row.high}
        nights = own[own["night"] != POOLED].groupby("night")
        curve = [dict(zip("nightly_" + night["metric"], night["value"], strict=True)) for _, night in nights]
        caution = 0 if config.recommend.caution == "auto" else config.recommend.caution
        with stages.child_run(context, name, name, model, partitions, caution) as child:
            child.run.log_metrics(metrics)
            child.run.log_curve(curve)


def backtest(config: Config, spark: SparkSession | None = None, *, nights: int, as_of: AsOf = None) -> Backtest:
    """Ingest what is new, replay the last nights, and print and log the figures."""
    require_replayable(config, nights)
    moment = to_microseconds(as_of)
    with open_context(config, spark, "backtest", moment) as context:
        recover(context)
        stages.ingest(context)
        snapshot, _ = stages.label(context, moment)
        result = run_backtest(snapshot.dataset, config, nights, partial(context.step, metric="night"))
        _log(context, result, snapshot.dataset.partitions)
    terminal.show(_describe(result))
    return result
