"""Top-k lists from any fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame

from yeanay.config.schema import Recommend
from yeanay.dataset.business_rules import BusinessRules
from yeanay.feedback import Feedback
from yeanay.ingest.labels import LABELS
from yeanay.models.base import Fitted
from yeanay_udfs.ranking.because import find_reasons
from yeanay_udfs.ranking.lists import list_rows, make_lists
from yeanay_udfs.ranking.topk import Plan
from yeanay_udfs.runtime.tasks import Blocks

_COUNTS = ("users", "rows", "fallback_users", "short_lists", "non_finite_scores")
_SCHEMA = "user_id string, rank int, item_id string, score float, source string"


def make_plan(model: Fitted, settings: Recommend, k: int, cautions: Sequence[float]) -> Plan:
    excluded = tuple(LABELS[label] for label in settings.exclude)
    return Plan(model.scorer, k, excluded, tuple(cautions), settings.candidates, model.relevance)


def ranking_inputs(feedback: Feedback, model: Fitted, risk: Fitted | None) -> list[Blocks | None]:
    """What a ranking kernel reads after the pairs, in the order in which it takes them."""
    share = feedback.executors.share
    risk_inputs = [risk.users, share(risk.items)] if risk else [None, None]
    return [feedback.catalogue, model.users, share(model.items), *risk_inputs]


@dataclass(frozen=True)
class Lists:
    feedback: Feedback
    settings: Recommend
    blocks: Blocks
    reasons: Blocks | None

    def counts(self) -> dict[str, int]:
        distinct = {"distinct_items": int(np.count_nonzero(self.blocks.total("is_listed")))}
        return {name: int(self.blocks.total(name)) for name in _COUNTS} | distinct

    def to_frame(self) -> DataFrame:
        feedback, schema = self.feedback, _SCHEMA + (", because array<string>" if self.reasons else "")
        rows = feedback.executors.to_frame(
            list_rows, schema, self.blocks, feedback.pairs, feedback.catalogue, self.reasons
        )
        return feedback.with_id_types(BusinessRules(feedback.executors, self.settings).for_chosen_users(rows))


def recommend(
    feedback: Feedback, model: Fitted, settings: Recommend, risk: Fitted | None = None, caution: float = 0
) -> Lists:
    executors, inputs = feedback.executors, ranking_inputs(feedback, model, risk)
    blocks = executors.map(make_lists, feedback.pairs, *inputs, plan=make_plan(model, settings, settings.k, [caution]))
    reasons = (
        executors.map(find_reasons, blocks, feedback.pairs, inputs[2], count=settings.because)
        if settings.because
        else None
    )
    executors.release(inputs[2], inputs[4])
    return Lists(feedback, settings, blocks, reasons)
