"""The config's sections. docs/config.md describes every key."""

import re
from datetime import timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from yeanay.errors import suggest
from yeanay.models import Model, parse_models
from yeanay.models.risk import Risk
from yeanay.settings import Duration, ListLength, Partitions, Section, format_duration, parse_duration

Label = Literal["positive", "negative", "unknown"]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Setting = str | bool | int | float
as_list = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class Columns(Section):
    user: str
    item: str
    event: str | None = None
    rating: str | None = None
    time: str | None = None
    session: str | None = None


class Source(Section):
    path: str | None = None
    table: str | None = None
    format: Literal["csv", "tsv", "json", "parquet", "delta"] | None = None
    options: dict[str, Setting] = {}
    names: list[str] | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.path is None) == (self.table is None):
            raise ValueError("needs either 'path' or 'table'")
        return self


class ItemColumns(Section):
    item: str
    title: str


class Items(Source):
    columns: ItemColumns


class Input(Source):
    derive: dict[str, str] = {}
    where: str | None = None
    columns: Columns
    time_format: str | None = None
    timezone: str = "UTC"

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError):
            raise ValueError(f"'{zone}' is not a time zone such as UTC or Europe/London") from None
        return zone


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
    validation: Size = 0.1
    test: Size = 0.1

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


class Recommend(Section):
    k: ListLength = 10
    model: str = "best"
    caution: Literal["auto"] | Annotated[float, Field(ge=0, le=1000)] = "auto"
    allowance: float = Field(default=0.03, ge=0, lt=1)
    candidates: ListLength = 100
    risk: Risk = Risk()
    exclude: Annotated[list[Label], as_list] = ["positive", "negative", "unknown"]


class Tracking(Section):
    uri: str | None = None
    experiment: str | None = None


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
    split: Split = Field(default=Split(), validate_default=True)
    partitions: Partitions | None = None
    models: dict[str, SerializeAsAny[Model]] = Field(default={"bpr": {}}, validate_default=True)
    evaluate: Evaluate = Evaluate()
    recommend: Recommend = Recommend()
    tracking: Tracking = Tracking()
    spark: dict[str, Setting] = {}
    seed: int = Field(default=0, ge=0, lt=2**31)

    @field_validator("models", mode="before")
    @classmethod
    def _parse_models(cls, models: Any, info: ValidationInfo) -> dict[str, Model]:
        by_time = "split" in info.data and info.data["split"].by == "time"
        return parse_models(["popularity"]) | parse_models(models, by_time)

    @field_validator("split")
    @classmethod
    def _default_split(cls, split: Split, info: ValidationInfo) -> Split:
        if split.by or "input" not in info.data:
            return split
        by_time = info.data["input"].columns.time or timedelta in (type(split.validation), type(split.test))
        return split.model_copy(update={"by": "time" if by_time else "random"})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns, chosen = self.input.columns, self.recommend.model
        if not columns.event and any(rule.event for rule in self.labels):
            raise ValueError("a label rule uses 'event', so input.columns.event must name that column")
        if not any(rule.label == "positive" for rule in self.labels):
            raise ValueError("labels needs at least one rule with 'label: positive'")
        if not columns.time and self.split.by != "random":
            raise ValueError(f"'split.by: {self.split.by}' needs input.columns.time; without times use 'by: random'")
        if not columns.time and self.confidence.half_life:
            raise ValueError("confidence.half_life needs input.columns.time")
        if chosen != "best" and chosen not in self.models:
            raise ValueError(f"recommend.model '{chosen}' is not in models; {suggest(chosen, [*self.models, 'best'])}")
        if chosen == "best" and not self.split.validation:
            raise ValueError("with 'split.validation: 0' there is nothing to choose on, so name a recommend.model")
        if self.catalog and not re.fullmatch(r"\w+(\.\w+)?", self.catalog):
            raise ValueError(f"catalog '{self.catalog}' is not a name such as recs or main.recs")
        for name, model in self.models.items():
            if problem := model.unmet_need(set(columns.model_dump(exclude_none=True))):
                raise ValueError(f"models.{name} {problem}")
        return self

    @property
    def ks(self) -> tuple[int, ...]:
        """Choices are made at the length that is published, so that is always measured."""
        return tuple(sorted({*self.evaluate.k, self.recommend.k}))
