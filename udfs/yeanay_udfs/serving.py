"""Lists for users given by their labelled items, through the scorers of the batch job and without Spark.

Every stored pyfunc imports `yeanay_udfs.serving.Server`. In a process that has yeanay loaded it gets this one rather
than its own copy, so the name stays, and so does reading the files of earlier releases.
"""

import math
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from yeanay_udfs.data.pairs import LABEL_NAMES, Pairs, Visits
from yeanay_udfs.ranking.given import SOURCES, in_order, score_pairs
from yeanay_udfs.ranking.ranker import Ranker
from yeanay_udfs.ranking.sides import UserSide
from yeanay_udfs.runtime.arrays import POSITIVE, Array, starts_after
from yeanay_udfs.stored.packed import read_packed

MOST_K = 1000
_INPUTS = ("user_id", "item_id", "label", "confidence", "rating", "time")
_OUTPUTS = ("user_id", "rank", "item_id", "score", "source")
_ANONYMOUS = ""
_CANDIDATE = "candidate"  # the label of a row that names an item to be ranked


_Entries = tuple[list[str], list[float], list[str]]  # items, scores and sources


class _Row(NamedTuple):
    label: int
    confidence: float  # NaN where it is not given
    rating: float
    time: int


class _Request(NamedTuple):
    """One user's."""

    history: dict[int, list[_Row]]  # by item
    candidates: dict[str, int]  # the number of each id, or -1


def _confidence(rows: list[_Row]) -> float:
    """The last row's. Without one, rows of its label count 1 each, and add up as the batch job's events do."""
    last = rows[-1]
    if not np.isnan(last.confidence):
        return last.confidence
    return 1 + math.log(sum(row.label == last.label for row in rows))


def _visit_times(rows: list[_Row]) -> list[int]:
    return sorted({row.time for row in rows if row.label == POSITIVE}) if rows[-1].label == POSITIVE else []


def _column(values: object, dtype: type) -> Array:
    """Read-only like a stored block's, so that no kernel is compiled a second time."""
    column: Array = np.array(values, dtype)
    column.flags.writeable = False
    return column


def _as_block(user: str, history: dict[int, list[_Row]]) -> Pairs:
    """A pair's last row decides its label."""
    items = sorted(history)
    pairs = [history[item][-1] for item in items]
    visits = [_visit_times(history[item]) for item in items]
    visit_starts = starts_after(np.array([len(times) for times in visits], np.int64))
    return Pairs(
        indptr=_column([0, len(items)], np.int64),
        items=_column(items, np.int32),
        label=_column([pair.label for pair in pairs], np.int8),
        confidence=_column([_confidence(history[item]) for item in items], np.float32),
        weak=_column([False] * len(items), bool),
        rating=_column([pair.rating for pair in pairs], np.float32),
        time=_column([pair.time for pair in pairs], np.int64),
        user_ids=pa.array([user], pa.large_string()),
        user_hash=_column([0], np.uint64),
        repeats=Visits(visit_starts, np.fromiter(chain.from_iterable(visits), np.int64)),
    )


class Server:
    def __init__(self, path: str) -> None:
        self._packed = read_packed(path)
        items = self._packed.items
        self._ranker = Ranker(items, self._packed.plan)
        fold_in = items.model.fold_in()
        assert fold_in, "Only a model that can place a new user is packed."
        self._fold_in = fold_in
        self._fold_in_risk = items.risk.fold_in() if items.risk else None
        self._item_ids = np.array(items.catalogue.item_ids.to_pylist(), object)
        # An earlier release kept ids as the log spelt them, so an item is known by both spellings.
        self._numbers = {self._packed.id_rule.make_id(item): number for number, item in enumerate(self._item_ids)}
        self._numbers.pop(None, None)
        self._numbers |= {item: number for number, item in enumerate(self._item_ids)}

    def _find_item(self, item: object) -> int | None:
        number = self._numbers.get(str(item))
        return self._numbers.get(self._packed.id_rule.make_id(item)) if number is None else number

    def _row(self, label: str, confidence: float, rating: float, time: str) -> _Row:
        if label not in LABEL_NAMES:
            raise ValueError(f"A label is one of {', '.join(LABEL_NAMES)} or {_CANDIDATE}, not {label!r}.")
        if not pd.isna(confidence) and not 0 <= confidence < np.inf:
            raise ValueError(f"A confidence is finite and not below 0, not {confidence!r}.")
        return _Row(
            label=LABEL_NAMES.index(label) - 1,
            confidence=np.nan if pd.isna(confidence) else confidence,
            rating=self._packed.ratings[label] if pd.isna(rating) else rating,
            time=self._packed.latest if pd.isna(time) else pd.Timestamp(time).value // 1000,
        )

    def _requests(self, rows: pd.DataFrame) -> dict[str, _Request]:
        """By user. Items that the model does not know are left out of the histories."""
        requests: dict[str, _Request] = {}
        columns = (rows[name].tolist() if name in rows else [None] * len(rows) for name in _INPUTS)
        for user, item, label, *meaning in zip(*columns, strict=True):
            request = requests.setdefault(self._packed.id_rule.make_id(user) or _ANONYMOUS, _Request({}, {}))
            number = self._find_item(item)
            if label == _CANDIDATE:
                request.candidates[str(item)] = -1 if number is None else number
                continue
            row = self._row(label, *meaning)
            if number is not None:
                request.history.setdefault(number, []).append(row)
        return requests or {_ANONYMOUS: _Request({}, {})}

    def _place(self, pairs: Pairs) -> UserSide:
        seen = pairs.only(pairs.items < self._ranker.catalogue.seen_count)
        return UserSide(pairs, self._fold_in(seen), self._fold_in_risk(seen) if self._fold_in_risk else None)

    def _list(self, block: UserSide, k: int) -> _Entries:
        (ranked,) = self._ranker.rank(np.zeros(1, np.int64), block, k)
        size = int(np.count_nonzero(ranked.items[0, 0] >= 0))
        sources = ["model" if slot < ranked.from_model[0] else "fallback" for slot in range(size)]
        return self._item_ids[ranked.items[0, 0, :size]].tolist(), ranked.scores[0, 0, :size].tolist(), sources

    def _order(self, block: UserSide, candidates: dict[str, int]) -> _Entries:
        ids = np.array(sorted(candidates), object)
        users = np.zeros(len(ids), np.int64)
        scored = score_pairs(self._ranker, block, users, np.array([candidates[item] for item in ids]))
        order, _ = in_order(users, scored, np.arange(len(ids)))
        return ids[order].tolist(), scored.scores[order].tolist(), [SOURCES[own] for own in scored.sources[order]]

    def recommend(self, rows: pd.DataFrame, k: int | None = None) -> pd.DataFrame:
        """Each user's list or, for a user who has candidates, all of those in order."""
        k = self._packed.plan.k if k is None else k
        if not 1 <= k <= MOST_K:
            raise ValueError(f"k is from 1 to {MOST_K}, not {k}.")
        found: dict[str, list[object]] = {name: [] for name in _OUTPUTS}
        for user, (history, candidates) in self._requests(rows).items():
            block = self._place(_as_block(user, history))
            items, scores, sources = self._order(block, candidates) if candidates else self._list(block, k)
            found["user_id"] += [user] * len(items)
            found["rank"] += range(1, len(items) + 1)
            found["item_id"] += items
            found["score"] += scores
            found["source"] += sources
        return pd.DataFrame(found)
