"""The config's sections. docs/config.md describes every key."""

import hashlib
import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from yeanay.common.errors import suggest
from yeanay.common.settings import Duration, ListLength, Partitions, Section, as_list, format_duration, parse_duration
from yeanay.config.gate import Gate
from yeanay.config.sources import Available, Input, Items, Pairs, Setting, Users
from yeanay.models import Model, parse_models
from yeanay.models.blend import missing_twins
from yeanay.models.risk import Risk
from yeanay.models.similarity import Measure

Label = Literal["positive", "negative", "unknown"]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Rule(Section):
    event: Annotated[list[str], as_list] | None = None
    when: str | None = None
    label: Label
    confidence: float | str = Field(default=1.0, union_mode="left_to_right")
    weak: bool = False

    @field_validator("confidence")
    @classmethod
    def _usable(cls, confidence: float | str) -> float | str:
        if str(confidence) in ("nan", "inf", "-inf") or (isinstance(confidence, float) and confidence < 0):
            raise ValueError("a confidence is finite and not below 0; the label carries the sign")
        return confidence

    @field_validator("when", mode="before")
    @classmethod
    def _as_sql(cls, when: Any) -> Any:
        return str(when) if isinstance(when, bool) else when

    def describe(self) -> str:
        parts = [f"event {' or '.join(self.event)}" if self.event else None, self.when]
        return " and ".join(filter(None, parts)) or "anything"


class Confidence(Section):
    cap: float | None = Field(default=None, gt=0)
    half_life: Duration | None = None


def _parse_size(value: Any) -> float | timedelta:
    if not isinstance(value, int | float):
        return parse_duration(value)
    if not 0 <= value < 1:
        raise ValueError(f"{value} is neither a share from 0 to below 1 nor a duration such as 7d")
    return float(value)


Size = Annotated[
    float | timedelta,
    BeforeValidator(_parse_size),
    PlainSerializer(lambda size: format_duration(size) if isinstance(size, timedelta) else size),
]


class Split(Section):
    by: Literal["time", "random", "leave_last_out"] | None = None
    validation: Size | None = None
    test: Size | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_sizes(cls, values: Any) -> Any:
        """Only a time split with neither size goes without them."""
        if not isinstance(values, dict):
            return values
        given = {key: value for key, value in values.items() if value is not None}
        has_sizes = given.get("by", "time") != "time" or given.keys() & {"validation", "test"}
        return {"validation": 0.1, "test": 0.1} | given if has_sizes else given

    @property
    def is_one_night(self) -> bool:
        """Whether there is one cut, a horizon before the end, with half the users for validation and half for test."""
        return self.validation is None

    @property
    def has_validation(self) -> bool:
        return self.validation != 0

    @model_validator(mode="after")
    def _fits(self) -> Self:
        shares = [size for size in (self.validation, self.test) if isinstance(size, float)]
        if self.by not in (None, "time") and len(shares) < 2:
            raise ValueError(f"durations need 'by: time'; a {self.by} split takes shares such as 0.1")
        if sum(shares) >= 1:
            raise ValueError("validation and test together leave nothing to train on")
        return self


class Evaluate(Section):
    k: Annotated[list[ListLength], as_list, Field(min_length=1)] = [3, 5, 10]


class ByCategory(Section):
    k: ListLength = 10
    categories: int = Field(default=5, ge=1, le=100)


class Recommend(Section):
    k: ListLength = 10
    model: str = "best"
    caution: Literal["auto"] | Annotated[float, Field(ge=0, le=1000)] = "auto"
    allowance: float = Field(default=0.03, ge=0, lt=1)
    hits_per_dislike: float = Field(default=10.0, ge=0)
    candidates: ListLength = 100
    risk: Risk = Risk()
    exclude: Annotated[list[Label], as_list] = ["positive", "negative", "unknown"]
    because: int = Field(default=0, ge=0, le=20)
    available: Available | None = None
    block: Annotated[list[str], as_list] = []
    max_item_age: Duration | None = None
    users: Users | None = None
    max_per_category: ListLength | None = None
    by_category: ByCategory | None = None
    not_self: bool = False


class Similar(Measure):
    k: ListLength = 20
    model: str | None = None
    shrinkage: float = Field(default=100.0, ge=0)
    within: Literal["user", "session"] = "user"
    """Whose likes, or which of them, count as going together."""

    def unmet_need(self, roles: set[str]) -> str | None:
        if self.within == "user":
            return super().unmet_need(roles)
        if "session" not in roles:
            return "is within a session, which needs input.columns.session"
        if self.model or self.measure not in ("cosine", "jaccard") or self.values not in (None, "positives"):
            return "is within a session, which counts likes: use cosine or jaccard, without 'model' or 'values'"
        return None


class Rank(Section):
    pairs: Pairs | None = None


class Predict(Section):
    model: str = "best"
    pairs: Pairs | None = None


class Serve(Section):
    enabled: bool = True
    max_gb: float = Field(default=1.0, gt=0)


class Tracking(Section):
    uri: str | None = None
    registry_uri: str | None = None
    experiment: str | None = None
    registered_model: str | None = None


class Config(Section):
    name: str = Field(default="yeanay", min_length=1)
    warehouse: str = "./warehouse"
    catalog: str | None = None
    scratch: str | None = None
    destination: Name | None = None
    input: Input
    items: Items | None = None
    labels: list[Rule] = Field(min_length=1, max_length=100)
    confidence: Confidence = Confidence()
    window: Duration | None = None
    horizon: Duration | None = None
    split: Split = Field(default=Split(), validate_default=True)
    partitions: Partitions | None = None
    evaluate: Evaluate = Evaluate()
    recommend: Recommend = Recommend()
    similar: Similar | None = None
    predict: Predict | None = None
    rank: Rank = Rank()
    gate: Gate = Gate()
    serve: Serve = Serve()
    retention: Duration = timedelta(days=60)
    tracking: Tracking = Tracking()
    # After the sections that decide which baselines join it.
    models: dict[str, SerializeAsAny[Model]] = Field(default={"blend": {}}, validate_default=True)
    spark: dict[str, Setting] = {}
    seed: int = Field(default=0, ge=0, lt=2**31)

    @field_validator("models", mode="before")
    @classmethod
    def _parse_models(cls, models: Any, info: ValidationInfo) -> dict[str, Model]:
        data = info.data
        given = parse_models(models, by_time="split" in data and data["split"].by == "time")
        has_ratings = "input" in data and data["input"].columns.rating
        tasks = {model.prediction for model in given.values()}
        baselines = {
            "popularity": True,
            "trending": "input" in data and data["input"].columns.time,
            "buy_again": "recommend" in data and "positive" not in data["recommend"].exclude,
            "baseline": data.get("predict") or "purpose" in tasks or ("able" in tasks and has_ratings),
        }
        parsed = parse_models([name for name, is_needed in baselines.items() if is_needed]) | given
        if not any(rule.label == "negative" for rule in data.get("labels", ())):
            return parsed
        return parsed | missing_twins(parsed)

    @field_validator("split")
    @classmethod
    def _default_split(cls, split: Split, info: ValidationInfo) -> Split:
        if split.by or "input" not in info.data:
            return split
        by_time = info.data["input"].columns.time or timedelta in (type(split.validation), type(split.test))
        return Split.model_validate(split.model_dump() | {"by": "time" if by_time else "random"})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns, chosen = self.input.columns, self.recommend.model
        if not columns.event and any(rule.event for rule in self.labels):
            raise ValueError("a label rule uses 'event', so input.columns.event must name that column")
        if not any(rule.label == "positive" for rule in self.labels):
            raise ValueError("labels needs at least one rule with 'label: positive'")
        if not columns.time and self.split.by != "random":
            raise ValueError(f"'split.by: {self.split.by}' needs input.columns.time; without times use 'by: random'")
        needing_times = {
            "confidence.half_life": self.confidence.half_life,
            "window": self.window,
            "horizon": self.horizon,
        }
        for key, value in (needing_times | {"recommend.max_item_age": self.recommend.max_item_age}).items():
            if value and not columns.time:
                raise ValueError(f"{key} needs input.columns.time")
        if not self.items and (self.recommend.max_per_category or self.recommend.by_category):
            raise ValueError("max_per_category and by_category need each item's category, from the section 'items'")
        if (self.destination or "").lower().split("_")[-1] == "category":
            raise ValueError("this destination's lists would replace a category_recommendations table: rename it")
        if self.recommend.users and not self.destination:
            raise ValueError("recommend.users would replace everyone's lists with a few users', so set a destination")
        if chosen != "best" and chosen not in self.models:
            raise ValueError(f"recommend.model '{chosen}' is not in models; {suggest(chosen, [*self.models, 'best'])}")
        if chosen == "best" and not self.split.has_validation:
            raise ValueError("with 'split.validation: 0' there is nothing to choose on, so name a recommend.model")
        if self.catalog and not re.fullmatch(r"\w+(\.\w+)?", self.catalog):
            raise ValueError(f"catalog '{self.catalog}' is not a name such as recs or main.recs")
        return self

    @model_validator(mode="after")
    def _models_fit(self) -> Self:
        for name, model in self.models.items():
            if problem := model.unmet_need(self.roles | ({"items"} if self.items else set())):
                raise ValueError(f"models.{name} {problem}")
        if self.similar and (problem := self.similar.unmet_need(self.roles)):
            raise ValueError(f"similar {problem}")
        with_vectors = [name for name, model in self.models.items() if model.finds_similar_items]
        if self.similar and self.similar.model and self.similar.model not in with_vectors:
            raise ValueError(
                f"similar.model '{self.similar.model}' is not a configured model with item vectors or content"
            )
        predictors = ["best", *(name for name, model in self.models.items() if model.prediction)]
        if self.predict and self.predict.model not in predictors:
            raise ValueError(
                f"predict.model '{self.predict.model}' does not predict; {suggest(self.predict.model, predictors)}"
            )
        if self.predicts and "rating" not in self.roles and not self.split.has_validation:
            raise ValueError(
                "without ratings, predictions are probabilities, which need split.validation to be calibrated on"
            )
        return self

    @property
    def roles(self) -> set[str]:
        return set(self.input.columns.model_dump(exclude_none=True))

    @property
    def predicts(self) -> bool:
        return "baseline" in self.models

    def digest(self, sections: dict[str, Any]) -> str:
        """Changes when any of these settings does."""
        return hashlib.sha256(self.model_dump_json(include=sections).encode()).hexdigest()[:16]

    @property
    def ks(self) -> tuple[int, ...]:
        """Choices are made at the length that is published, so that is always measured."""
        return tuple(sorted({*self.evaluate.k, self.recommend.k}))
