"""Top-k lists from any fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from yeanay.config.schema import Recommend
from yeanay.config.sources import Users
from yeanay.feedback import Feedback
from yeanay.ingest.labels import LABELS
from yeanay.ingest.sources import read_lookup
from yeanay.models.base import Fitted
from yeanay_udfs.data.pairs import user_id_rows
from yeanay_udfs.models.risk import RiskModel
from yeanay_udfs.ranking.lists import ListCounts, UserLists, fallback_rows, list_rows, make_lists
from yeanay_udfs.ranking.ranker import ItemSide, Plan, UserSides
from yeanay_udfs.runtime.blocks import Blocks, OrNone
from yeanay_udfs.runtime.tasks import bind

_ENTRY_SCHEMA = "rank int, item_id string, score float, source string"


def make_plan(settings: Recommend, k: int, cautions: Sequence[float]) -> Plan:
    excluded = tuple(LABELS[label] for label in settings.exclude)
    return Plan(k, excluded, tuple(cautions), settings.candidates)


def item_side(feedback: Feedback, model: Fitted, risk: Fitted | None) -> ItemSide:
    return ItemSide(feedback.catalogue.read(), model.items, risk.items_as(RiskModel) if risk else None)


def user_sides(feedback: Feedback, model: Fitted, risk: Fitted | None) -> UserSides:
    return UserSides(feedback.pairs, OrNone(model.users), OrNone(risk.users if risk else None), feedback.pairs.numbers)


@dataclass(frozen=True)
class Lists:
    feedback: Feedback
    settings: Recommend
    blocks: Blocks[UserLists]

    def counts(self) -> dict[str, int]:
        blocks = self.blocks.part(ListCounts)
        total = reduce(ListCounts.plus, blocks.each())
        return {
            "users": total.users,
            "rows": total.rows,
            "fallback_users": total.fallback_users,
            "short_lists": total.short_lists,
            "non_finite_scores": total.non_finite_scores,
            "distinct_items": int(np.count_nonzero(total.is_listed)),
        }

    def _for_chosen_users(self, rows: DataFrame, source: Users) -> DataFrame:
        """The lists of those in `recommend.users`. Anyone among them who has no events gets the fallback list."""
        feedback = self.feedback
        executors = feedback.executors
        listed = read_lookup(executors, source, "recommend.users", feedback.id_rule)
        keys = listed.select(feedback.as_key(F.col("user"), "user_id"))
        # An id that the table's type cannot hold becomes NULL.
        ids = keys.select(F.col("user_id").try_cast(feedback.id_types["user_id"]).cast("string").alias("user_id"))
        chosen = ids.dropna().distinct()
        known = executors.to_frame(bind(user_id_rows, feedback.pairs), "user_id string")
        fallback = executors.to_frame(bind(fallback_rows, feedback.catalogue, k=self.settings.k), _ENTRY_SCHEMA)
        newcomers = chosen.join(known, "user_id", "left_anti").crossJoin(F.broadcast(fallback))
        if self.settings.because:
            newcomers = newcomers.withColumn("because", F.array().cast("array<string>"))
        return rows.join(chosen, "user_id", "left_semi").unionByName(newcomers)

    def to_frame(self) -> DataFrame:
        feedback = self.feedback
        schema = f"user_id string, {_ENTRY_SCHEMA}" + (", because array<string>" if self.settings.because else "")
        rows = feedback.executors.to_frame(bind(list_rows, self.blocks, feedback.pairs, feedback.catalogue), schema)
        if self.settings.users:
            rows = self._for_chosen_users(rows, self.settings.users)
        return feedback.with_id_types(rows)


def recommend(
    feedback: Feedback, model: Fitted, settings: Recommend, risk: Fitted | None = None, caution: float = 0
) -> Lists:
    executors = feedback.executors
    items = executors.share(item_side(feedback, model, risk))
    plan = make_plan(settings, settings.k, [caution])
    blocks = executors.map(make_lists, user_sides(feedback, model, risk), items, plan=plan, because=settings.because)
    executors.release(items)
    return Lists(feedback, settings, blocks)
