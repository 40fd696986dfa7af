"""A mix of other models, by fixed weights or by weights that it learns. Models of different kinds err differently."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, Literal, Self

from pydantic import SerializeAsAny, ValidationInfo, field_validator, model_validator

from yeanay.feedback import Feedback
from yeanay.models.base import Fitted, Model, Progress, no_progress
from yeanay.models.bpr import Bpr
from yeanay.models.buy_again import BuyAgain
from yeanay.models.content import Content
from yeanay.models.graph_filter import GraphFilter
from yeanay.models.graphs import Neighbours, NextItem
from yeanay.models.rehearsing import fit_learned_blend, join_users
from yeanay.models.trending import Trending
from yeanay_udfs.models.blend import BlendModel

_TWIN_SUFFIX = "_likes_only"


def default_members(has_times: bool) -> dict[str, Model]:
    return {
        "trending": Trending(negatives=True),
        "neighbours": Neighbours(),
        "recent_neighbours": Neighbours(to="recent_likes"),
        "met_neighbours": Neighbours(of="met", to="met"),
        "dislike_neighbours": Neighbours(of="dislikes", to="dislikes"),
        "next_item": NextItem(),
        "graph_filter": GraphFilter(),
        "met_graph_filter": GraphFilter(of="met"),
        "buy_again": BuyAgain(),
        "bpr": Bpr(negatives=False, recency=has_times),
        "content": Content(widen=True),
    }


class Blend(Model):
    type: str = "blend"
    members: dict[str, SerializeAsAny[Model]] = {}
    """Named as under `models`. They share the run's partitions. Default: `default_members`, with learned weights."""
    weights: Literal["learned"] | dict[str, float] = {}
    """By member; 1 by default. Scores of ease and ALS lie near 0 to 1, and those of bpr spread about 4 times wider."""
    negatives: bool = True
    """Without them, every member looks at nothing but likes."""

    finds_similar_items: ClassVar = False

    @field_validator("members", mode="before")
    @classmethod
    def _parse_members(cls, members: Any, info: ValidationInfo) -> dict[str, Model]:
        from yeanay.models import parse_models  # The table of types holds this one too.

        parsed = parse_models(members, **(info.context or {}))
        if any(isinstance(member, Blend) or member.own_partitions for member in parsed.values()):
            raise ValueError("a member cannot be a blend, or have partitions of its own")
        return parsed

    @model_validator(mode="after")
    def _has_members(self) -> Self:
        if len(self.members) == 1 and not self.is_learned:
            raise ValueError("members should hold at least 2 models")
        if not (self.negatives or self.can_ignore_dislikes):
            raise ValueError("with 'negatives: false' none of these members has anything to learn from")
        return self

    @property
    def is_learned(self) -> bool:
        return self.weights == "learned" or not self.members

    @property
    def can_ignore_dislikes(self) -> bool:
        return not self.members or any(member.likes_only() for member in self.members.values())

    def twin(self) -> "Blend":
        return self.model_copy(update={"negatives": False})

    def unmet_need(self, roles: set[str]) -> str | None:
        if self.weights != "learned" and (strangers := sorted(self.weights.keys() - self.members)):
            return f"has a weight for '{strangers[0]}', which is not among the members that it names"
        return next(filter(None, (member.unmet_need(roles) for member in self.members.values())), None)

    def refuse_if_unsuited(self, feedback: Feedback) -> None:
        for member in self.members.values():
            member.refuse_if_unsuited(feedback)

    def _members_for(self, feedback: Feedback) -> dict[str, Model]:
        roles = set(feedback.roles) | ({"items"} if feedback.item_table else set())
        defaults = default_members("time" in roles).items()
        usable = {name: own for name, own in defaults if not own.unmet_need(roles) and own.has_evidence(feedback)}
        members = self.members or usable
        if self.negatives:
            return members
        return {name: own for name, member in members.items() if (own := member.likes_only())}

    def fit(self, feedback: Feedback, seed: int, progress: Progress = no_progress) -> Fitted:
        members = self._members_for(feedback)
        if self.weights == "learned" or not self.members:
            return fit_learned_blend(feedback, members, self.negatives, seed, progress)
        total = sum(getattr(member, "epochs", 0) for member in members.values())

        def report(name: str, _: int, figures: dict[str, float]) -> None:
            progress(total, {f"{name}_{key}": value for key, value in figures.items()})

        fits = [member.fit(feedback, seed, partial(report, name)) for name, member in members.items()]
        users = join_users(feedback, fits)
        feedback.executors.release(*(fitted.users for fitted in fits))
        weights = tuple(self.weights.get(name, 1.0) for name in members)
        items = BlendModel(tuple(fitted.items for fitted in fits), weights)
        return Fitted(items, users, [note for fitted in fits for note in fitted.notes])


def missing_twins(models: Mapping[str, Model]) -> dict[str, Model]:
    """The likes-only form of each learned blend that has none among the models, to show what dislikes add."""
    blends = {name: model for name, model in models.items() if isinstance(model, Blend) and model.is_learned}
    twins = {name + _TWIN_SUFFIX: blend.twin() for name, blend in blends.items() if blend.can_ignore_dislikes}
    return {name: twin for name, twin in twins.items() if name not in models and twin not in models.values()}
