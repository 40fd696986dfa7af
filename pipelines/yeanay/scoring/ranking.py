"""Top-k lists from any fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from yeanay.common.errors import YeanayError
from yeanay.config.schema import Recommend
from yeanay.feedback import Feedback
from yeanay.ingest.ids import with_ids
from yeanay.ingest.labels import LABELS
from yeanay.models.base import Fitted
from yeanay.models.graphs import Neighbours
from yeanay.scoring.visitors import lists_of_chosen_users, shelves_of_chosen_users
from yeanay.spark.versions import try_cast
from yeanay_udfs.models.base import ItemModel
from yeanay_udfs.models.risk import RiskModel
from yeanay_udfs.models.user_knn import UserKnnModel
from yeanay_udfs.ranking.given import order_given, ordered_rows
from yeanay_udfs.ranking.lists import ListCounts, UserLists, list_rows, make_lists
from yeanay_udfs.ranking.shelves import make_shelves
from yeanay_udfs.ranking.sides import ItemSide, Plan, UserSides
from yeanay_udfs.runtime.blocks import Blocks, OrNone
from yeanay_udfs.runtime.tasks import bind

_ENTRY_SCHEMA = "rank int, item_id string, score float, source string"


def make_plan(settings: Recommend, k: int, cautions: Sequence[float]) -> Plan:
    excluded = tuple(LABELS[label] for label in settings.exclude)
    return Plan(k, excluded, tuple(cautions), settings.candidates, settings.max_per_category or 0, settings.not_self)


def item_side(feedback: Feedback, model: Fitted, risk: Fitted | None) -> ItemSide:
    return ItemSide(feedback.catalogue.read(), model.items, risk.items_as(RiskModel) if risk else None)


def user_sides(feedback: Feedback, model: Fitted, risk: Fitted | None) -> UserSides:
    pairs = feedback.all_pairs
    return UserSides(pairs, OrNone(model.users), OrNone(risk.users if risk else None), pairs.numbers)


@dataclass(frozen=True)
class Ranking:
    """A fitted model at one caution, under the rules of `recommend`."""

    feedback: Feedback
    model: Fitted
    settings: Recommend
    risk: Fitted | None = None
    caution: float = 0

    @property
    def plan(self) -> Plan:
        return make_plan(self.settings, self.settings.k, [self.caution])

    def item_side(self) -> ItemSide:
        return item_side(self.feedback, self.model, self.risk)

    def user_sides(self) -> UserSides:
        return user_sides(self.feedback, self.model, self.risk)

    def _explainer(self) -> Blocks[ItemModel[Any]] | None:
        """A user's neighbours are those who like the same items, so the links between items explain their votes."""
        if not (self.settings.because and isinstance(self.model.items, UserKnnModel)):
            return None
        return self.feedback.executors.share(Neighbours().fit(self.feedback, seed=0).items)

    def lists(self) -> "Lists":
        executors = self.feedback.executors
        items = executors.share(self.item_side())
        inputs = (self.user_sides(), items, OrNone(self._explainer()))
        blocks = executors.map(make_lists, *inputs, plan=self.plan, because=self.settings.because)
        executors.release(items)
        return Lists(self, blocks)

    def shelves(self) -> DataFrame:
        """The rows of `category_recommendations`."""
        feedback = self.feedback
        executors = feedback.executors
        wanted = self.settings.by_category
        assert wanted
        items = executors.share(self.item_side())
        inputs = (self.user_sides(), items)
        parts = executors.map(make_shelves, *inputs, plan=self.plan, k=wanted.k, count=wanted.categories)
        executors.release(items)
        rows = executors.to_frame(bind(ordered_rows, parts), f"user_id string, category string, {_ENTRY_SCHEMA}")
        return feedback.with_id_types(shelves_of_chosen_users(rows, feedback, self.settings, wanted))

    def order(self, pairs: DataFrame, user: Column, item: Column) -> DataFrame:
        """The rows of `rankings`: each user's given items, once each and best first."""
        feedback = self.feedback
        executors = feedback.executors
        given = pairs.select(user.alias("user_id"), item.alias("item_id"))
        given = with_ids(given, {"user_id": "The pairs' user", "item_id": "The pairs' item"}, feedback.id_rule)
        typed = given.select(*(try_cast(F.col(name), kind).alias(name) for name, kind in feedback.id_types.items()))
        for name, kind in feedback.id_types.items():
            if unusable := typed.where(F.isnull(name)).count():
                raise YeanayError(
                    f"In {unusable:,} of the pairs the {name.removesuffix('_id')} is missing, or is not of the log's "
                    f"type ({kind}): correct or remove those rows."
                )
        rows = typed.select(feedback.as_key(F.col("user_id"), "user_id"), F.col("item_id")).distinct()
        inputs = (self.user_sides(), executors.share(self.item_side()))
        parts = executors.by_user(order_given, rows, feedback.partitions, *inputs, plan=self.plan)
        schema = f"user_id string, {_ENTRY_SCHEMA}"
        if not parts.numbers:
            return feedback.with_id_types(executors.spark.createDataFrame([], schema))
        return feedback.with_id_types(executors.to_frame(bind(ordered_rows, parts), schema))


@dataclass(frozen=True)
class Lists:
    ranking: Ranking
    blocks: Blocks[UserLists]

    @property
    def feedback(self) -> Feedback:
        return self.ranking.feedback

    def counts(self) -> dict[str, int]:
        total = self.feedback.executors.total(self.blocks.part(ListCounts))
        return {
            "users": total.users,
            "rows": total.rows,
            "fallback_users": total.fallback_users,
            "short_lists": total.short_lists,
            "non_finite_scores": total.non_finite_scores,
            "distinct_items": int(np.count_nonzero(total.is_listed)),
        }

    def to_frame(self) -> DataFrame:
        feedback = self.feedback
        settings = self.ranking.settings
        schema = f"user_id string, {_ENTRY_SCHEMA}" + (", because array<string>" if settings.because else "")
        rows = feedback.executors.to_frame(bind(list_rows, self.blocks, feedback.pairs, feedback.catalogue), schema)
        return feedback.with_id_types(lists_of_chosen_users(rows, feedback, settings))
