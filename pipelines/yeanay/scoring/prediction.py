"""Predicts a pair's rating or, on a log without ratings, the calibrated probability that it turns out positive."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from scipy.optimize import isotonic_regression

from yeanay.common.errors import YeanayError
from yeanay.common.estimates import Estimate, mean_of_groups
from yeanay.common.settings import Record
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model
from yeanay_udfs.models import prediction
from yeanay_udfs.models.prediction import BINS, Curve
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.tasks import Blocks

_RAW_RANGE = (-2.0, 2.0)  # Wide enough for models of 0 and 1, and of -1 and +1.
_RAW: Curve = ([*_RAW_RANGE], [*_RAW_RANGE])


class PredictionResults(Record):
    winner: str
    metrics: dict[str, dict[str, dict[str, Estimate]]]  # by model, split and name
    curves: dict[str, Curve]  # by model


def calibration_curve(positives: Array, others: Array) -> Curve:
    """From histograms of raw predictions: the share of positives in equally full groups, made to rise and joined."""
    sizes, centres = positives + others, np.interp(np.arange(BINS) + 0.5, (0, BINS), _RAW_RANGE)
    total = sizes.sum()
    if not total:
        return [0.0, 1.0], [0.001, 0.999]
    groups = ((np.cumsum(sizes) - sizes) * np.ceil(total ** (1 / 3)) // total).astype(int)
    counts, hits, raw = (np.bincount(groups, weights) for weights in (sizes, positives, sizes * centres))
    counts, hits, raw = counts[counts > 0], hits[counts > 0], raw[counts > 0]
    shares = isotonic_regression((hits + 0.5) / (counts + 1), weights=counts).x
    # The slight slope keeps the order of pairs where the curve is flat or has ended.
    knots = np.array([_RAW_RANGE[0], *(raw / counts), _RAW_RANGE[1]])
    values = np.array([shares[0], *shares, shares[-1]]) * 0.999 + 0.001 * np.interp(knots, _RAW_RANGE, (0, 1))
    return knots.tolist(), values.tolist()


def area_under_curve(positives: Array, negatives: Array) -> Estimate:
    """From histograms, with DeLong's interval."""
    sizes = positives.sum(), negatives.sum()
    if not all(sizes):
        return Estimate(np.nan, np.nan, np.nan)
    beaten, beating = (
        (np.cumsum(negatives) - negatives / 2) / sizes[1],
        1 - (np.cumsum(positives) - positives / 2) / sizes[0],
    )
    area = float(positives @ beaten / sizes[0])
    margin = 1.96 * np.sqrt(
        positives @ (beaten - area) ** 2 / sizes[0] ** 2 + negatives @ (beating - area) ** 2 / sizes[1] ** 2
    )
    return Estimate(area, float(max(area - margin, 0)), float(min(area + margin, 1)))


def holdout_queries(training: Feedback, holdout: Feedback) -> Blocks:
    return training.executors.map(
        prediction.holdout_queries, holdout.pairs, kind=training.target, latest=training.latest
    )


@dataclass(frozen=True)
class Predictor:
    """A fitted model with the baseline behind it. A curve of None clips to the range of the training values."""

    feedback: Feedback
    model: Model
    fitted: Fitted
    baseline: Fitted
    curve: Curve | None = None
    baseline_curve: Curve | None = None

    @property
    def _range(self) -> tuple[float, float]:
        targets = self.feedback.targets
        return (0.0, 1.0) if self.feedback.target == "outcome" else (targets.lowest, targets.highest)

    def _finish(self, queries: Blocks, raw: Blocks) -> Blocks:
        executors, clipped = self.feedback.executors, ([*self._range], [*self._range])
        return executors.map(
            prediction.finish, queries, raw, self.baseline.users, executors.share(self.baseline.items),
            curve=self.curve or clipped, baseline_curve=self.baseline_curve or clipped,
        )  # fmt: skip

    def _sums(self, queries: Blocks, raw: Blocks, bounds: tuple[float, float]) -> Blocks:
        settings = {"low": bounds[0], "high": bounds[1], "is_outcome": self.feedback.target == "outcome"}
        return self.feedback.executors.map(prediction.error_sums, queries, self._finish(queries, raw), **settings)

    def _estimates(self, queries: Blocks, raw: Blocks) -> dict[str, Estimate]:
        sums = self._sums(queries, raw, self._range)
        sizes, absolute, squared, surprise = sums.total("sums")
        found = {"prediction_auc": area_under_curve(*sums.total("histograms"))}
        if self.feedback.target == "outcome":
            found["log_loss"] = mean_of_groups(surprise, sizes, (0, np.inf))
        else:
            found["rmse"] = Estimate(*np.sqrt(mean_of_groups(squared, sizes, (0, np.inf))).tolist())
            found["mae"] = mean_of_groups(absolute, sizes, (0, np.inf))
        return {name: estimate for name, estimate in found.items() if not np.isnan(estimate.value)}

    def measure(self, holdouts: Mapping[str, Feedback]) -> tuple["Predictor", dict[str, dict[str, Estimate]]]:
        """Itself, calibrated on validation if it predicts probabilities, and its metrics by split."""
        calibrated, metrics = self, {}
        for split, holdout in holdouts.items():
            queries = holdout_queries(self.feedback, holdout)
            raw = self.model.predict(self.fitted, self.feedback, queries)
            if split == "validation" and self.feedback.target == "outcome":
                sums = replace(self, curve=_RAW, baseline_curve=_RAW)._sums(queries, raw, _RAW_RANGE)
                # The baseline also answers for unknown users and items, so it is calibrated on those too.
                is_baseline = self.fitted is self.baseline
                curve = calibration_curve(*sums.total("histograms" if is_baseline else "known_histograms"))
                calibrated = replace(self, curve=curve, baseline_curve=curve if is_baseline else self.baseline_curve)
            metrics[split] = calibrated._estimates(queries, raw)
        return calibrated, metrics

    def predict(self, pairs: DataFrame, user: Column, item: Column, time: Column | None = None) -> DataFrame:
        """The rows as they are, with `prediction` and its `source`: model, or baseline. `time` is in microseconds."""
        feedback, executors = self.feedback, self.feedback.executors
        if taken := {"prediction", "source"} & {name.lower() for name in pairs.columns}:
            raise YeanayError(f"The pairs already have a column '{min(taken)}': rename or drop it.")
        rows = pairs.select(
            feedback.as_key(user, "user_id"),
            feedback.as_key(item, "item_id"),
            (F.lit(None) if time is None else time).cast("long").alias("time"),
            F.struct("*").alias("given"),
        )
        queries = executors.by_user(
            prediction.given_queries,
            rows,
            feedback.partitions,
            feedback.pairs,
            feedback.catalogue,
            latest=feedback.latest,
        )
        schema = StructType([rows.schema["given"]]).add("prediction", "float").add("source", "string")
        if not queries.numbers:
            return executors.spark.createDataFrame([], schema).select("given.*", "prediction", "source")
        found = self._finish(queries, self.model.predict(self.fitted, feedback, queries))
        return executors.to_frame(prediction.prediction_rows, schema, queries, found).select(
            "given.*", "prediction", "source"
        )


def choose_predictor(metrics: Mapping[str, Mapping[str, Mapping[str, Estimate]]], wanted: str) -> str:
    """The named one, or the one with the lowest validation RMSE or log loss."""
    if wanted != "best":
        return wanted
    errors = {
        name: estimates[metric].value
        for name, splits in metrics.items()
        for estimates in [splits.get("validation", {})]
        for metric in estimates.keys() & {"rmse", "log_loss"}
    }
    # With nothing to choose on, the config's first is taken; the baseline, which comes before all, is the last resort.
    return (
        min(errors, key=errors.__getitem__)
        if errors
        else next((name for name in metrics if name != "baseline"), "baseline")
    )
