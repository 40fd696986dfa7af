"""Top-k lists from any fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from yeanay.config import Recommend
from yeanay.feedback import Feedback
from yeanay.labels import LABELS
from yeanay.models.base import Fitted
from yeanay_udfs.tasks import Blocks
from yeanay_udfs.topk import Plan, list_rows, make_lists

_COUNTS = ("users", "rows", "fallback_users", "short_lists", "non_finite_scores")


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
    blocks: Blocks

    def counts(self) -> dict[str, int]:
        return {name: int(self.blocks.total(name)) for name in _COUNTS}

    def to_frame(self) -> DataFrame:
        feedback, schema = self.feedback, "user_id string, rank int, item_id string, score float, source string"
        rows = feedback.executors.to_frame(list_rows, schema, self.blocks, feedback.pairs, feedback.catalogue)
        return feedback.with_id_types(rows)


def recommend(
    feedback: Feedback, model: Fitted, settings: Recommend, risk: Fitted | None = None, caution: float = 0
) -> Lists:
    plan = make_plan(model, settings, settings.k, [caution])
    inputs = ranking_inputs(feedback, model, risk)
    return Lists(feedback, feedback.executors.map(make_lists, feedback.pairs, *inputs, plan=plan))
