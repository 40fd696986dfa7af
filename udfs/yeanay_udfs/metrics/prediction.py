"""Finishes a model's raw predictions, and sums their errors."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.queries import CallersRows, Queries, Truth
from yeanay_udfs.models.baseline import BaselineModel, UserBiases
from yeanay_udfs.runtime.arrays import GROUPS, NEGATIVE, POSITIVE, Array

BINS = 4096
Curve = tuple[list[float], list[float]]  # raw predictions, and what they become


@dataclass(frozen=True)
class Predictions:
    values: Array
    is_known: Array  # whether each is the model's, rather than the baseline's


@dataclass(frozen=True)
class ErrorSums:
    sums: Array  # [pairs, absolute error, squared error, log loss][groups of users]
    histograms: Array  # [positives, the others][bins] of the predictions
    known_histograms: Array  # of the model's own


def finish(
    queries: Queries, raw: Array, biases: UserBiases, baseline: BaselineModel, *, curve: Curve, baseline_curve: Curve
) -> Predictions:
    """The model's prediction where it knows the user and the item, else the baseline's; each through its curve."""
    is_known = baseline.is_trained_on(queries, biases) & np.isfinite(raw)
    fallback = np.interp(baseline.predict(queries, biases), *baseline_curve)
    return Predictions(np.where(is_known, np.interp(raw, *curve), fallback).astype(np.float32), is_known)


def sum_errors(truth: Truth, found: Predictions, *, low: float, high: float, is_outcome: bool) -> ErrorSums:
    """The histograms run from `low` to `high`. For outcomes they set positives against all others, else negatives."""
    predictions = found.values.astype(np.float64)
    errors = predictions - truth.values
    chance = np.clip(np.where(truth.values > 0, predictions, 1 - predictions), 1e-9, 1)
    terms = (None, np.abs(errors), np.square(errors), -np.log(chance))
    bins = np.clip((predictions - low) / ((high - low) or 1) * BINS, 0, BINS - 1).astype(np.int64)
    is_positive = truth.label == POSITIVE
    classes = (is_positive, ~is_positive if is_outcome else truth.label == NEGATIVE)
    return ErrorSums(
        sums=np.array([np.bincount(truth.groups, term, GROUPS) for term in terms], np.float64),
        histograms=np.array([np.bincount(bins[is_in], minlength=BINS) for is_in in classes]),
        known_histograms=np.array([np.bincount(bins[is_in & found.is_known], minlength=BINS) for is_in in classes]),
    )


def prediction_rows(given: CallersRows, found: Predictions) -> Iterator[pa.Table]:
    source = pa.array(["baseline", "model"]).take(found.is_known.astype(np.int8))
    yield pa.table({"given": given.rows, "prediction": found.values, "source": source})
