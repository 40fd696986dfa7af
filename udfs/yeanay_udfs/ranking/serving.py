"""Lists for users given by their labelled items, through the scorers of the batch job and without Spark."""

import json
from typing import Any

import numpy as np
import pandas as pd

from yeanay_udfs.data.feedback import LABEL_NAMES
from yeanay_udfs.models.fold_in import prepare_fold_in
from yeanay_udfs.ranking.topk import Plan, Ranker
from yeanay_udfs.runtime.arrays import Arrays, with_prefix
from yeanay_udfs.runtime.storage import read_arrays

MOST_K = 1000


class Server:
    def __init__(self, path: str) -> None:
        stored = read_arrays(path)
        self.description = json.loads(stored["description"][0].as_py())
        self.catalogue, self.items, self.risk = (
            with_prefix(stored, f"{part}.") for part in ("catalogue", "model", "risk")
        )
        self.item_ids = np.array(self.catalogue["item_ids"].to_pylist(), object)
        self.numbers = {item: number for number, item in enumerate(self.item_ids)}
        self.plan = Plan(**self.description["plan"])
        self.ranker = Ranker(self.catalogue, self.items, self.risk, self.plan)
        self.fold_in = prepare_fold_in(self.description["fold_in"], self.items)
        self.fold_in_risk = prepare_fold_in("risk" if self.risk else "history", self.risk)

    def _pairs(self, history: dict[int, tuple[int, float, float, int]]) -> Arrays:
        items = sorted(history)
        label, confidence, rating, time = zip(*map(history.__getitem__, items), strict=True) if items else [()] * 4
        pairs = {
            "indptr": np.array([0, len(items)]),
            "items": np.array(items, np.int32),
            "label": np.array(label, np.int8),
            "confidence": np.array(confidence, np.float32),
            "weak": np.zeros(len(items), bool),
            "rating": np.array(rating, np.float32),
            "time": np.array(time, np.int64),
            "user_hash": np.zeros(1, np.uint64),
        }
        for array in pairs.values():
            array.flags.writeable = False  # Like a stored block, so that no kernel is compiled a second time.
        return pairs

    def _histories(self, rows: pd.DataFrame) -> dict[Any, dict[int, tuple[int, float, float, int]]]:
        """A pair's last row decides. Items that the model does not know are left out."""
        latest, histories = self.description["latest"], dict[Any, dict[int, tuple[int, float, float, int]]]()
        given = (
            rows[name].tolist() if name in rows else [None] * len(rows)
            for name in ("user_id", "item_id", "label", "confidence", "rating", "time")
        )
        for user, item, label, confidence, rating, time in zip(*given, strict=True):
            if label not in LABEL_NAMES:
                raise ValueError(f"A label is one of {', '.join(LABEL_NAMES)}, not {label!r}.")
            if not pd.isna(confidence) and not 0 <= confidence < np.inf:
                raise ValueError(f"A confidence is finite and not below 0, not {confidence!r}.")
            history = histories.setdefault("" if pd.isna(user) else user, {})
            if (number := self.numbers.get(str(item))) is not None:
                history[number] = (
                    LABEL_NAMES.index(label) - 1,
                    1.0 if pd.isna(confidence) else confidence,
                    self.description["ratings"][label] if pd.isna(rating) else rating,
                    latest if pd.isna(time) else min(pd.Timestamp(time).value // 1000, latest),
                )
        return histories or {"": {}}

    def recommend(self, rows: pd.DataFrame, k: int | None = None) -> pd.DataFrame:
        k = self.plan.k if k is None else k
        if not 1 <= k <= MOST_K:
            raise ValueError(f"k is from 1 to {MOST_K}, not {k}.")
        found: dict[str, list[Any]] = {name: [] for name in ("user_id", "rank", "item_id", "score", "source")}
        for user, history in self._histories(rows).items():
            pairs = self._pairs(history)
            (lists,) = self.ranker.rank(np.zeros(1, np.int64), pairs, self.fold_in(pairs), self.fold_in_risk(pairs), k)
            size = int(np.count_nonzero(lists.items[0, 0] >= 0))
            found["user_id"] += [user] * size
            found["rank"] += range(1, size + 1)
            found["item_id"] += self.item_ids[lists.items[0, 0, :size]].tolist()
            found["score"] += lists.scores[0, 0, :size].tolist()
            found["source"] += ["model" if slot < lists.from_model[0] else "fallback" for slot in range(size)]
        return pd.DataFrame(found)
