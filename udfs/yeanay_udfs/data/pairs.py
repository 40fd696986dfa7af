"""A block's labelled (user, item) pairs: what every model trains on, and is scored against."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from yeanay_udfs.data.catalogue import ItemIds
from yeanay_udfs.data.times import Span, span_of
from yeanay_udfs.runtime.arrays import GROUPS, POSITIVE, Array, Csr, row_of_each, slices, starts_after, take_rows

LABEL_NAMES = ("negative", "unknown", "positive")  # by label + 1
TABLE_ROWS = 1_000_000  # the most that a kernel hands to Spark at once


class Selection(NamedTuple):
    """Some of a block's pairs, as a CSR over all its users."""

    indptr: Array
    items: Array
    places: Array  # among the block's pairs, to look up their other columns


class History(NamedTuple):
    """The columns of a block's pairs that a scoring kernel reads."""

    indptr: Array
    items: Array
    label: Array
    confidence: Array


class Visits(NamedTuple):
    """CSR by pair: the different times at which it was liked, ascending. A pair that is no like has none."""

    indptr: Array
    time: Array


@dataclass(frozen=True)
class Pairs:
    """CSR by user, and then in order of item. `rating` and `time` are empty where the log has none."""

    indptr: Array
    items: Array  # places in the catalogue; in a holdout, -1 for an item that training never saw
    label: Array
    confidence: Array
    weak: Array
    rating: Array
    time: Array
    user_ids: pa.LargeStringArray
    user_hash: Array
    is_barred: Array | None = None  # in a holdout, the pairs whose item may not be listed
    repeats: Visits | None = None  # only where liked items may be listed again

    @property
    def user_count(self) -> int:
        """The block's users, including those who have no pair in this part of the split."""
        return len(self.indptr) - 1

    def users(self) -> Array:
        """The user of each pair."""
        return row_of_each(self.indptr)

    def user_groups(self) -> Array:
        """Each user's group for confidence intervals."""
        return (self.user_hash % np.uint64(GROUPS)).astype(np.int64)

    def history(self) -> History:
        return History(self.indptr, self.items, self.label, self.confidence)

    def select(self, is_kept: Array) -> Selection:
        places = np.flatnonzero(is_kept)
        return Selection(np.searchsorted(places, self.indptr), self.items[places], places)

    def count_by_user(self, label: int) -> Array:
        """How many pairs with this label each user has."""
        return np.diff(np.searchsorted(np.flatnonzero(self.label == label), self.indptr))

    def visits(self) -> Visits:
        """Where repeats were not kept, a like is one visit, at its pair's time."""
        if self.repeats is not None:
            return self.repeats
        is_liked = self.label == POSITIVE
        times = self.time[is_liked] if len(self.time) else np.zeros(np.count_nonzero(is_liked), np.int64)
        return Visits(starts_after(is_liked), times)

    def take(self, indptr: Array, places: Array) -> "Pairs":
        """The pairs at these places, in the rows that `indptr` gives them."""
        columns = (self.items, self.label, self.confidence, self.weak, self.rating, self.time)
        items, label, confidence, weak, rating, time = (column[places] if len(column) else column for column in columns)
        repeats = None
        if self.repeats is not None:
            visit_indptr, visits = take_rows(self.repeats.indptr, places)
            repeats = Visits(visit_indptr, self.repeats.time[visits])
        return Pairs(indptr, items, label, confidence, weak, rating, time, self.user_ids, self.user_hash, None, repeats)

    def only(self, is_kept: Array) -> "Pairs":
        """The same users with some of their pairs."""
        if is_kept.all():
            return self
        kept = self.select(is_kept)
        return self.take(kept.indptr, kept.places)

    def of_users(self, rows: Array) -> "Pairs":
        """A block of these users alone."""
        taken = self.take(*take_rows(self.indptr, rows))
        return replace(taken, user_ids=self.user_ids.take(rows), user_hash=self.user_hash[rows])


def pair_keys(pairs: Pairs | Selection | Csr, item_count: int) -> Array:
    """A number for each pair, which ascends as they do."""
    keys: Array = np.repeat(np.arange(len(pairs.indptr) - 1) * item_count, np.diff(pairs.indptr))
    keys += pairs.columns if isinstance(pairs, Csr) else pairs.items
    return keys


@dataclass(frozen=True)
class PairSummary:
    row_count: int  # the block's users
    user_count: int  # those of them who have a pair
    label_counts: Array  # by label + 1
    like_confidence: float  # summed over the positives
    like_confidence_range: tuple[float, float]
    span: Span | None


@dataclass(frozen=True)
class ItemCounts:
    counts: Array  # [items, label + 1]


def summarise(pairs: Pairs, item_count: int, period: Span) -> tuple[PairSummary, ItemCounts]:
    """Count a block's pairs. Their span is that of the times within the period."""
    cells = 3 * (pairs.items.astype(np.int64) + 1) + pairs.label + 1
    counts = np.bincount(cells, minlength=3 * (item_count + 1)).reshape(-1, 3)  # The first row is of unseen items.
    confidence = pairs.confidence[pairs.label == POSITIVE]
    span = span_of(pairs.time)
    if span and (span.first < period.first or span.last > period.last):
        span = span_of(pairs.time[(pairs.time >= period.first) & (pairs.time <= period.last)])
    summary = PairSummary(
        row_count=pairs.user_count,
        user_count=int(np.count_nonzero(np.diff(pairs.indptr))),
        label_counts=counts.sum(axis=0),
        like_confidence=float(confidence.sum(dtype=np.float64)),
        like_confidence_range=(float(confidence.min(initial=np.inf)), float(confidence.max(initial=0))),
        span=span,
    )
    return summary, ItemCounts(counts[1:])


def count_recent_positives(pairs: Pairs, *, since: int, item_count: int) -> Array:
    is_recent = (pairs.label == POSITIVE) & (pairs.time > since)
    return np.bincount(pairs.items[is_recent], minlength=item_count)


def user_id_rows(pairs: Pairs) -> Iterator[pa.Table]:
    yield pa.table({"user_id": pairs.user_ids.cast(pa.string())})


def feedback_rows(pairs: Pairs, catalogue: ItemIds) -> Iterator[pa.Table]:
    """The rows of the `feedback` table."""
    users = pairs.users()
    for rows in slices(len(users), TABLE_ROWS):
        nothing = pa.nulls(len(users[rows]))
        rating = pa.array(pairs.rating[rows], from_pandas=True) if len(pairs.rating) else nothing
        time = pa.array(pairs.time[rows]) if len(pairs.time) else nothing
        yield pa.table(
            {
                "user_id": pairs.user_ids.take(users[rows]).cast(pa.string()),
                "item_id": catalogue.ids.take(pairs.items[rows]).cast(pa.string()),
                "label": pa.array(LABEL_NAMES).take(pairs.label[rows] + 1),
                "confidence": pairs.confidence[rows],
                "weak": pairs.weak[rows],
                "rating": rating.cast(pa.float32()),
                "time": time.cast(pa.timestamp("us", "UTC")),
            }
        )
