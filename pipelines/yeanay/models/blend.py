"""A weighted sum of other models' scores. Models of different kinds err differently, so the sum beats each."""

from typing import Any, ClassVar

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, no_progress
from yeanay_udfs.models.blend import BlendModel, join_members
from yeanay_udfs.runtime.blocks import AllOf, OrNone


class Blend(Model):
    type: str = "blend"
    members: dict[str, SerializeAsAny[Model]] = Field(min_length=2)
    """Named as under `models`. They share the run's partitions."""
    weights: dict[str, float] = {}
    """By member; 1 by default. Scores of ease and ALS lie near 0 to 1, and those of bpr spread about 4 times wider."""

    has_item_vectors: ClassVar = False

    @field_validator("members", mode="before")
    @classmethod
    def _parse_members(cls, members: Any, info: ValidationInfo) -> dict[str, Model]:
        from yeanay.models import parse_models  # The table of types holds this one too.

        parsed = parse_models(members, **(info.context or {}))
        if any(isinstance(member, Blend) or member.own_partitions for member in parsed.values()):
            raise ValueError("a member cannot be a blend, or have partitions of its own")
        return parsed

    def unmet_need(self, roles: set[str]) -> str | None:
        if strangers := sorted(self.weights.keys() - self.members):
            return f"has a weight for '{strangers[0]}', which is not a member"
        return next(filter(None, (member.unmet_need(roles) for member in self.members.values())), None)

    def refuse_if_too_large(self, feedback: Feedback) -> None:
        for member in self.members.values():
            member.refuse_if_too_large(feedback)

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        def report_for(name: str) -> Progress:
            total = sum(getattr(member, "epochs", 0) for member in self.members.values())
            return lambda _, figures: progress(total, {f"{name}_{key}": value for key, value in figures.items()})

        fits = [member.fit(feedback, seed, report_for(name)) for name, member in self.members.items()]
        users = None
        if any(fitted.users for fitted in fits):
            members = AllOf(tuple(OrNone(fitted.users) for fitted in fits))
            users = feedback.executors.map(join_members, feedback.block_numbers, members)
            feedback.executors.release(*(fitted.users for fitted in fits))
        weights = tuple(self.weights.get(name, 1.0) for name in self.members)
        items = BlendModel(tuple(fitted.items for fitted in fits), weights)
        return Fitted(items, users, [note for fitted in fits for note in fitted.notes])
