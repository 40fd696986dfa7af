"""Predicts a pair's rating or, on a log without ratings, the calibrated probability that it turns out positive."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType
from scipy.optimize import isotonic_regression

from yeanay.common.errors import YeanayError
from yeanay.common.estimates import Estimate, mean_of_groups, with_interval
from yeanay.common.settings import Record
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model
from yeanay_udfs.data.queries import CallersRows, Queries, Truth, given_queries, holdout_queries
from yeanay_udfs.metrics.prediction import BINS, Curve, ErrorSums, Predictions, finish, prediction_rows, sum_errors
from yeanay_udfs.models.baseline import BaselineModel
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.blocks import Blocks
from yeanay_udfs.runtime.tasks import bind

_RAW_RANGE = (-2.0, 2.0)  # Wide enough for models of 0 and 1, and of -1 and +1.
_RAW: Curve = ([*_RAW_RANGE], [*_RAW_RANGE])
_Held = Blocks[tuple[Queries, Truth]]


class PredictionResults(Record):
    winner: str
    metrics: dict[str, dict[str, dict[str, Estimate]]]  # by model, split and name
    curves: dict[str, Curve]  # by model


def calibration_curve(positives: Array, others: Array) -> Curve:
    """From histograms of raw predictions: the share of positives in equally full groups, made to rise and joined."""
    sizes = positives + others
    total = sizes.sum()
    if not total:
        return [0.0, 1.0], [0.001, 0.999]
    centres = np.interp(np.arange(BINS) + 0.5, (0, BINS), _RAW_RANGE)
    groups = ((np.cumsum(sizes) - sizes) * np.ceil(total ** (1 / 3)) // total).astype(int)
    by_group = np.array([np.bincount(groups, terms) for terms in (sizes, positives, sizes * centres)])
    counts, hits, raw = by_group[:, by_group[0] > 0]
    shares = isotonic_regression((hits + 0.5) / (counts + 1), weights=counts).x
    # The slight slope keeps the order of pairs where the curve is flat or has ended.
    knots = np.array([_RAW_RANGE[0], *(raw / counts), _RAW_RANGE[1]])
    values = np.array([shares[0], *shares, shares[-1]]) * 0.999 + 0.001 * np.interp(knots, _RAW_RANGE, (0, 1))
    return knots.tolist(), values.tolist()


def area_under_curve(positives: Array, negatives: Array) -> Estimate:
    """From histograms, with DeLong's interval."""
    positive_count = float(positives.sum())
    negative_count = float(negatives.sum())
    if not (positive_count and negative_count):
        return Estimate(np.nan, np.nan, np.nan)
    negatives_below = (np.cumsum(negatives) - negatives / 2) / negative_count
    positives_above = 1 - (np.cumsum(positives) - positives / 2) / positive_count
    area = float(positives @ negatives_below / positive_count)
    variance = positives @ (negatives_below - area) ** 2 / positive_count**2
    variance += negatives @ (positives_above - area) ** 2 / negative_count**2
    return with_interval(area, variance, (0, 1))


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

    def _finish(self, queries: Blocks[Queries], raw: Blocks[Array]) -> Blocks[Predictions]:
        executors = self.feedback.executors
        clipped = ([*self._range], [*self._range])
        assert self.baseline.users, "The baseline has a bias for every user."
        inputs = (queries, raw, self.baseline.users, executors.share(self.baseline.items_as(BaselineModel)))
        return executors.map(
            finish, *inputs, curve=self.curve or clipped, baseline_curve=self.baseline_curve or clipped
        )

    def _sum_errors(self, held: _Held, raw: Blocks[Array], bounds: tuple[float, float]) -> Blocks[ErrorSums]:
        low, high = bounds
        found = self._finish(held.part(Queries), raw)
        is_outcome = self.feedback.target == "outcome"
        return self.feedback.executors.map(
            sum_errors, held.part(Truth), found, low=low, high=high, is_outcome=is_outcome
        )

    def _estimates(self, held: _Held, raw: Blocks[Array]) -> dict[str, Estimate]:
        errors = self._sum_errors(held, raw, self._range)
        sizes, absolute, squared, surprise = self.feedback.executors.total(errors, lambda block: block.sums)
        found = {
            "prediction_auc": area_under_curve(*self.feedback.executors.total(errors, lambda block: block.histograms))
        }
        if self.feedback.target == "outcome":
            found["log_loss"] = mean_of_groups(surprise, sizes, (0, np.inf))
        else:
            found["rmse"] = Estimate(*np.sqrt(mean_of_groups(squared, sizes, (0, np.inf))).tolist())
            found["mae"] = mean_of_groups(absolute, sizes, (0, np.inf))
        return {name: estimate for name, estimate in found.items() if not np.isnan(estimate.value)}

    def _calibrated(self, held: _Held, raw: Blocks[Array]) -> "Predictor":
        errors = replace(self, curve=_RAW, baseline_curve=_RAW)._sum_errors(held, raw, _RAW_RANGE)
        if self.fitted is self.baseline:  # It also answers for unknown users and items, so those count too.
            curve = calibration_curve(*self.feedback.executors.total(errors, lambda block: block.histograms))
            return replace(self, curve=curve, baseline_curve=curve)
        return replace(
            self, curve=calibration_curve(*self.feedback.executors.total(errors, lambda block: block.known_histograms))
        )

    def measure(self, holdouts: Mapping[str, Feedback]) -> tuple["Predictor", dict[str, dict[str, Estimate]]]:
        """Itself, calibrated on validation if it predicts probabilities, and its metrics by split."""
        feedback = self.feedback
        calibrated = self
        metrics = {}
        for split, holdout in holdouts.items():
            held = feedback.executors.map(
                holdout_queries,
                holdout.pairs,
                kind=feedback.target,
                latest=feedback.latest,
                item_count=feedback.item_count,
            )
            raw = self.model.predict(self.fitted, feedback, held.part(Queries))
            if split == "validation" and feedback.target == "outcome":
                calibrated = self._calibrated(held, raw)
            metrics[split] = calibrated._estimates(held, raw)
        return calibrated, metrics

    def predict(self, pairs: DataFrame, user: Column, item: Column, time: Column | None = None) -> DataFrame:
        """The rows as they are, with `prediction` and its `source`: model, or baseline. `time` is in microseconds."""
        feedback = self.feedback
        executors = feedback.executors
        if taken := {"prediction", "source"} & {name.lower() for name in pairs.columns}:
            raise YeanayError(f"The pairs already have a column '{min(taken)}': rename or drop it.")
        rows = pairs.select(
            feedback.as_key(user, "user_id"),
            feedback.as_key(item, "item_id"),
            (F.lit(None) if time is None else time).cast("long").alias("time"),
            F.struct("*").alias("given"),
        )
        given = executors.by_user(
            given_queries, rows, feedback.partitions, feedback.pairs, feedback.catalogue, latest=feedback.latest
        )
        schema = StructType([rows.schema["given"]]).add("prediction", "float").add("source", "string")
        if given.numbers:
            queries = given.part(Queries)
            found = self._finish(queries, self.model.predict(self.fitted, feedback, queries))
            predicted = executors.to_frame(bind(prediction_rows, given.part(CallersRows), found), schema)
        else:
            predicted = executors.spark.createDataFrame([], schema)
        return predicted.select("given.*", "prediction", "source")


def choose_predictor(metrics: Mapping[str, Mapping[str, Mapping[str, Estimate]]], wanted: str) -> str:
    """The named one, or the one with the lowest validation RMSE or log loss."""
    if wanted != "best":
        return wanted
    errors = {}
    for name, splits in metrics.items():
        validation = splits.get("validation", {})
        if error := validation.get("rmse") or validation.get("log_loss"):
            errors[name] = error.value
    if errors:
        return min(errors, key=errors.__getitem__)
    # With nothing to choose on, the config's first is taken; the baseline, which comes before all, is the last resort.
    return next((name for name in metrics if name != "baseline"), "baseline")
