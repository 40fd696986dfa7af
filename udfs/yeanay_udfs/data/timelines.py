"""Each user's latest items of one kind, in order of time."""

from typing import Literal, NamedTuple

import numpy as np

from yeanay_udfs.data.pairs import Pairs
from yeanay_udfs.data.times import halved
from yeanay_udfs.data.weights import EQUAL, pair_weights
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import NEGATIVE, POSITIVE, Array, Csr, row_of_each, starts_after

# What a model looks at. Someone has met every item that they have a pair with, whatever its label.
Evidence = Literal["likes", "met", "dislikes"]
# Ways to weigh a history: all alike, halving every 8 items back, every 0.7 items, or every half hour before its last.
Emphasis = Literal["flat", "recent", "last", "session"]
EMPHASES: tuple[Emphasis, ...] = ("flat", "recent", "last", "session")

# Counting a user's pairs of items takes time with the square of this.
LONGEST_HISTORY = 400
_HALF_HOUR = 1_800_000_000
_NEGLIGIBLE = 0.02
_SCRAMBLE = 2_654_435_761


class Timeline(NamedTuple):
    """CSR by user, the latest first."""

    indptr: Array
    items: Array
    weights: Array
    time: Array  # empty where the log has none
    steps: Array  # how many of the user's items are later

    def weighted(self, emphasis: Emphasis) -> Csr:
        return Csr(self.indptr, self.items, self.weights * self._shares(emphasis))

    def weighty(self, emphasis: Emphasis) -> Csr:
        """Without the items that the emphasis leaves next to no weight."""
        shares = self._shares(emphasis)
        places = np.flatnonzero(shares > _NEGLIGIBLE)
        return Csr(np.searchsorted(places, self.indptr), self.items[places], (self.weights * shares)[places])

    def _shares(self, emphasis: Emphasis) -> Array:
        if emphasis == "flat" or not len(self.time):
            return np.ones(len(self.items), np.float32)
        if emphasis == "session":
            last_times = self.time[self.indptr[row_of_each(self.indptr)]]
            halvings = (last_times - self.time) / _HALF_HOUR
        else:
            halvings = self.steps / (8 if emphasis == "recent" else 0.7)
        return halved(halvings)


@kernel
def _latest_first(indptr: Array, times: Array, kept_indptr: Array, places: Array, steps: Array) -> None:
    for user in range(len(indptr) - 1):
        order = indptr[user] + np.argsort(-times[indptr[user] : indptr[user + 1]], kind="mergesort")
        start = kept_indptr[user]
        for slot in range(kept_indptr[user + 1] - start):
            places[start + slot] = order[slot]
            is_tied = slot > 0 and times[order[slot]] == times[order[slot - 1]]
            steps[start + slot] = steps[start + slot - 1] if is_tied else slot


def has_evidence(pairs: Pairs, evidence: Evidence) -> Array:
    if evidence == "met":
        return np.ones(len(pairs.label), bool)
    is_of_kind: Array = pairs.label == (POSITIVE if evidence == "likes" else NEGATIVE)
    return is_of_kind


def make_timeline(pairs: Pairs, evidence: Evidence, scale: float, since: int | None = None) -> Timeline:
    """Likes and dislikes count by their confidence times `scale`. Without times, a long history is cut at random."""
    is_kept = has_evidence(pairs, evidence)
    if since is not None:
        is_kept &= pairs.time > since
    kept = pairs.select(is_kept)
    times = pairs.time[kept.places] if len(pairs.time) else kept.items.astype(np.int64) * _SCRAMBLE % 2**32
    indptr = starts_after(np.minimum(np.diff(kept.indptr), LONGEST_HISTORY))
    order = np.empty(indptr[-1], np.int64)
    steps = np.empty(indptr[-1], np.int32)
    _latest_first(kept.indptr, times, indptr, order, steps)
    places = kept.places[order]
    weights = pair_weights(pairs.label[places], pairs.confidence[places], EQUAL if evidence == "met" else scale)
    return Timeline(indptr, pairs.items[places], weights, times[order] if len(pairs.time) else times[:0], steps)
