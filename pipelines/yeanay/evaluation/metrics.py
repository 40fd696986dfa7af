"""Ranking metrics with intervals, from the sums that the executors return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from yeanay.common.estimates import Estimate, mean_of_groups
from yeanay.config.schema import Recommend
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay.scoring.ranking import make_plan, ranking_inputs
from yeanay_udfs.metrics import at_k as metrics
from yeanay_udfs.metrics.at_k import AT_K, BANDS
from yeanay_udfs.runtime.arrays import GROUPS, Array, Arrays


@dataclass(frozen=True)
class Measurement:
    """One model's lists at one caution, held against one split."""

    ks: tuple[int, ...]
    is_graded: bool
    totals: Arrays

    def _groups(self, metric: str, k: int) -> tuple[Array, Array]:
        over = metrics.WITH_LABEL if metric == "fdr" else metrics.WITH_POSITIVE
        return self.totals["sums"][:, self.ks.index(k), AT_K.index(metric)], self.totals["users"][:, over]

    def at(self, metric: str, k: int) -> Estimate:
        sums, sizes = self._groups(metric, k)
        return mean_of_groups(sums[:GROUPS], sizes[:GROUPS], (0, np.inf if metric == "novelty" else 1))

    def minus(self, other: "Measurement", metric: str, k: int) -> Estimate:
        """The paired difference: the same users are in the same groups for every model."""
        sums, sizes = self._groups(metric, k)
        return mean_of_groups((sums - other._groups(metric, k)[0])[:GROUPS], sizes[:GROUPS])

    def dislikes(self, k: int) -> int:
        """Held-out negatives in all the lists together."""
        return round(k * float(self._groups("fdr", k)[0][:GROUPS].sum()))

    def by_activity(self, metric: str, k: int) -> list[tuple[int, int, float]]:
        """(fewest training pairs, users, mean) of each band that has users."""
        sums, sizes = self._groups(metric, k)
        bands = zip(BANDS, sizes[GROUPS:].tolist(), sums[GROUPS:].tolist(), strict=True)
        return [(start, size, total / size) for start, size, total in bands if size]

    def counts(self) -> dict[str, int]:
        users = self.totals["users"][:GROUPS, metrics.WITH_POSITIVE].sum()
        return {"users": int(users)} | dict(zip(metrics.COUNTS, self.totals["counts"].tolist(), strict=True))

    def estimates(self) -> dict[str, Estimate]:
        """Every metric that has users to be measured on, by the name that tables and MLflow use."""
        names = [name for name in AT_K if self.is_graded or name != "graded_ndcg"]
        found = {f"{name}_at_{k}": self.at(name, k) for name in names for k in self.ks}
        for k in self.ks:  # A count of the whole catalogue, so it has no sampling error to show.
            found[f"coverage_at_{k}"] = Estimate(*[float(np.mean(self.totals["best_slot"] < k))] * 3)
        for kind, name in enumerate(("auc", "like_auc")):
            sizes = self.totals["users"][:GROUPS, metrics.WITH_AUC + kind]
            found[name] = mean_of_groups(self.totals["areas"][:, kind], sizes, (0, 1))
        return {name: estimate for name, estimate in found.items() if not np.isnan(estimate.value)}


# By split, then by caution.
Measurements = dict[str, dict[float, Measurement]]


def measure(
    training: Feedback,
    holdouts: Mapping[str, Feedback],
    model: Fitted,
    settings: Recommend,
    ks: tuple[int, ...],
    risk: Fitted | None = None,
    cautions: Sequence[float] = (0.0,),
    with_auc: bool = True,
) -> Measurements:
    """Rank the catalogue once for each held-out user, and score the lists at every k and caution."""
    if not holdouts:
        return {}
    executors, inputs = training.executors, ranking_inputs(training, model, risk)
    results = executors.map(
        metrics.measure_block, training.pairs, *inputs, *(holdout.pairs for holdout in holdouts.values()),
        plan=make_plan(model, settings, ks[-1], cautions), ks=ks, with_auc=with_auc,
    )  # fmt: skip
    totals: Arrays = {}
    for arrays in results.each():
        for name, array in arrays.items():
            combine = np.minimum if name == "best_slot" else np.add
            totals[name] = combine(totals[name], array) if name in totals else array.copy()
    executors.release(results, inputs[2], inputs[4])
    is_graded = "rating" in training.roles

    def part(split: int, caution: int) -> Measurement:
        own = {
            name: array[split, caution] if name in ("sums", "best_slot") else array[split]
            for name, array in totals.items()
        }
        return Measurement(ks, is_graded, own)

    return {
        split: {caution: part(at, index) for index, caution in enumerate(cautions)} for at, split in enumerate(holdouts)
    }
