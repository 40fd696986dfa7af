"""Ranking metrics with intervals, from the sums that the executors return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from yeanay.common.estimates import Estimate, mean_of_groups
from yeanay.config.schema import Recommend
from yeanay.feedback import Feedback
from yeanay.models.base import Fitted
from yeanay.scoring.ranking import item_side, make_plan, user_sides
from yeanay_udfs.metrics.at_k import AT_K, BANDS, WITH_AUC, WITH_LABEL, WITH_POSITIVE, Totals, add_totals, measure_block
from yeanay_udfs.runtime.arrays import GROUPS, Array
from yeanay_udfs.runtime.blocks import AllOf

# AUC takes every item's score, so on a large log it is measured on a sample of the users.
_AUC_SCORES, _FEWEST_AUC_USERS = 10**8, 1000


@dataclass(frozen=True)
class Measurement:
    """One model's lists at one caution, held against one split."""

    ks: tuple[int, ...]
    left_out: frozenset[str]  # the metrics that mean nothing for this log
    totals: Totals
    caution_number: int = 0  # its place among the cautions of the totals

    def plus(self, other: "Measurement") -> "Measurement":
        """Both together. They may be over different catalogues, so the sum has no coverage."""
        own, others = (replace(part.totals, best_slot=part.totals.best_slot[:, :0]) for part in (self, other))
        return replace(self, totals=own + others)

    def _groups(self, metric: str, k: int) -> tuple[Array, Array]:
        """The metric's sum and its number of users, by group and then by band."""
        sums = self.totals.sums[self.caution_number, :, self.ks.index(k), AT_K.index(metric)]
        return sums, self.totals.users[:, WITH_LABEL if metric == "fdr" else WITH_POSITIVE]

    def at(self, metric: str, k: int) -> Estimate:
        sums, sizes = self._groups(metric, k)
        return mean_of_groups(sums[:GROUPS], sizes[:GROUPS], (0, np.inf if metric == "novelty" else 1))

    def minus(self, other: "Measurement", metric: str, k: int) -> Estimate:
        """The paired difference: the same users are in the same groups for every model."""
        sums, sizes = self._groups(metric, k)
        other_sums, _ = other._groups(metric, k)
        return mean_of_groups((sums - other_sums)[:GROUPS], sizes[:GROUPS])

    def _count(self, metric: str, k: int) -> int:
        sums, _ = self._groups(metric, k)
        return round(k * float(sums[:GROUPS].sum()))

    def hits(self, k: int) -> int:
        """Held-out positives in all the lists together."""
        return self._count("precision", k)

    def dislikes(self, k: int) -> int:
        """Held-out negatives in all the lists together."""
        return self._count("fdr", k)

    def by_activity(self, metric: str, k: int) -> list[tuple[int, int, float]]:
        """(fewest training pairs, users, mean) of each band that has users."""
        sums, sizes = self._groups(metric, k)
        bands = zip(BANDS, sizes[GROUPS:].tolist(), sums[GROUPS:].tolist(), strict=True)
        return [(start, size, total / size) for start, size, total in bands if size]

    def counts(self) -> dict[str, int]:
        users = int(self.totals.users[:GROUPS, WITH_POSITIVE].sum())
        return {"users": users} | self.totals.counts._asdict()

    def _coverage(self, k: int) -> Estimate:
        """A count over all the items that may be listed, so it has no sampling error to show."""
        best_slots = self.totals.best_slot[self.caution_number]
        share = np.count_nonzero(best_slots < k) / max(len(best_slots), 1)
        return Estimate(float(share), float(share), float(share))

    def estimates(self) -> dict[str, Estimate]:
        """Every metric that has users to be measured on, by the name that tables and MLflow use."""
        names = [name for name in AT_K if name not in self.left_out]
        found = {f"{name}_at_{k}": self.at(name, k) for name in names for k in self.ks}
        found |= {f"coverage_at_{k}": self._coverage(k) for k in self.ks}
        for kind, name in enumerate(("auc", "like_auc")):
            sizes = self.totals.users[:GROUPS, WITH_AUC + kind]
            found[name] = mean_of_groups(self.totals.areas[:, kind], sizes, (0, 1))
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
    executors = training.executors
    users = user_sides(training, model, risk)
    items = executors.share(item_side(training, model, risk))
    held = AllOf(tuple(holdout.pairs for holdout in holdouts.values()))
    plan = make_plan(settings, ks[-1], cautions)
    held_users = sum(holdout.user_count for holdout in holdouts.values())
    auc_share = with_auc * max(_AUC_SCORES / training.item_count, _FEWEST_AUC_USERS) / max(held_users, 1)
    blocks = executors.map(measure_block, users, items, held, plan=plan, ks=ks, auc_share=auc_share)
    by_split = add_totals(executors.condense(blocks, add_totals))
    executors.release(blocks, items)
    applies = {"graded_ndcg": "rating" in training.roles, "category_diversity": training.has_categories}
    left_out = frozenset(name for name in applies if not applies[name])
    return {
        split: {caution: Measurement(ks, left_out, totals, number) for number, caution in enumerate(cautions)}
        for split, totals in zip(holdouts, by_split, strict=True)
    }
