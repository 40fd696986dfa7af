"""Turns what members say of their candidates into the columns that a blend has weights for."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from yeanay_udfs.models.signals import Shortlists, Signals
from yeanay_udfs.native.jit import kernel
from yeanay_udfs.runtime.arrays import Array

_KNEE = np.float32(0.1)  # A score's second form is steep below this share of the user's best.
NEW = "new"  # the column that marks a new item, and what the names of those for new items alone start with


@kernel
def _relate(scores: Array, indptr: Array, is_proposed: Array, places: Array, plain: Array, steep: Array) -> None:
    """Write each score as a share of its user's largest proposal's, and that share with small values spread out."""
    for user in range(len(indptr) - 1):
        first, last = np.uint64(indptr[user]), np.uint64(indptr[user + 1])
        largest = np.float32(1e-12)
        for slot in range(first, last):
            largest = max(largest, abs(scores[slot]) * is_proposed[slot])
        for slot in range(first, last):
            share = min(max(scores[slot] / largest, np.float32(-2)), np.float32(2))
            plain[places[slot]] = share
            steep[places[slot]] = share / (abs(share) + _KNEE)


@kernel
def _fill_with_means(facts: Array, indptr: Array, is_proposed: Array, all_indptr: Array, out: Array) -> None:
    for user in range(len(indptr) - 1):
        total = count = np.float32(0)
        for slot in range(np.uint64(indptr[user]), np.uint64(indptr[user + 1])):
            total += facts[slot] * is_proposed[slot]
            count += is_proposed[slot]
        for slot in range(np.uint64(all_indptr[user]), np.uint64(all_indptr[user + 1])):
            out[slot] = total / max(count, np.float32(1))


class Part(NamedTuple):
    """Some of a batch's candidates: those that have events, or the new ones."""

    whole: Shortlists
    shortlists: Shortlists
    places: Array  # in the whole
    is_proposed: Array  # Only proposals set the scale, so an item's score does not depend on what else is asked for.

    @classmethod
    def of(cls, whole: Shortlists, is_proposed: Array, is_kept: Array) -> "Part":
        return cls(whole, whole.only(is_kept), np.flatnonzero(is_kept), is_proposed[is_kept].astype(np.float32))

    def take(self, signals: Signals) -> Signals:
        """From signals of the whole."""
        return Signals(*({name: values[self.places] for name, values in kind.items()} for kind in signals))

    def _widened(self, facts: Array, fills_in: bool) -> Array:
        if len(facts) == len(self.whole.items):
            return facts
        column = np.zeros(len(self.whole.items), np.float32)
        if fills_in:
            own = np.array(facts, np.float32)
            _fill_with_means(own, self.shortlists.indptr, self.is_proposed, self.whole.indptr, column)
        column[self.places] = facts
        return column

    def columns(self, prefix: str, signals: Signals, fills_in: bool = True) -> Iterator[tuple[str, Array]]:
        """Over the whole. The other candidates score 0, and with `fills_in` get their user's mean of each fact."""
        for name, facts in signals.facts.items():
            yield prefix + name, self._widened(facts, fills_in)
        for name, scores in signals.scores.items():
            plain, steep = np.zeros((2, len(self.whole.items)), np.float32)
            own = np.ascontiguousarray(scores, np.float32)
            _relate(own, self.shortlists.indptr, self.is_proposed, self.places, plain, steep)
            yield prefix + name, plain
            yield f"{prefix}{name}, steep", steep
