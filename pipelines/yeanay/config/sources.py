"""The sections that say where the log and the side tables are, and how to read them."""

import re
from abc import abstractmethod
from typing import Annotated, ClassVar, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import field_validator, model_validator

from yeanay.common.errors import suggest
from yeanay.common.settings import Section, as_list
from yeanay_udfs.data.ids import MISSING_WORDS, IdRule

Setting = str | bool | int | float
History = Literal["mirror", "keep"]


class Columns(Section):
    user: str
    item: str
    event: str | None = None
    rating: str | None = None
    time: str | None = None
    session: str | None = None
    event_id: str | None = None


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

    def option(self, name: str) -> Setting | None:
        return next((value for key, value in self.options.items() if key.lower() == name), None)

    def is_on(self, option: str) -> bool:
        return str(self.option(option)).lower() == "true"

    @property
    def missing_words(self) -> tuple[str, ...]:
        """The spellings of a missing value, besides the empty text."""
        own = self.option("nullvalue")
        return MISSING_WORDS if own is None else (str(own),)

    @abstractmethod
    def named_columns(self) -> list[str]:
        """Words that the header is known by."""


class Lookup(Source):
    """A side table. Its subclasses say which roles its columns have, and what they are called by default."""

    columns: dict[str, str]
    optional_roles: ClassVar[tuple[str, ...]] = ()

    @field_validator("columns")
    @classmethod
    def _known_roles(cls, columns: dict[str, str]) -> dict[str, str]:
        defaults: dict[str, str] = cls.model_fields["columns"].default
        for role in columns.keys() - {*defaults, *cls.optional_roles}:
            raise ValueError(f"unknown key '{role}'; {suggest(role, [*defaults, *cls.optional_roles])}")
        return defaults | columns

    def named_columns(self) -> list[str]:
        return list(self.columns.values())


class Items(Lookup):
    columns: dict[str, str] = {"item": "item_id"}
    features: Annotated[list[str], as_list] = []
    """Further columns of text, categories or vectors."""
    time_format: str | None = None

    optional_roles: ClassVar = ("title", "category", "added")
    implied_roles: ClassVar = ("title", "category")  # A column of such a name has that role.

    def named_columns(self) -> list[str]:
        return [*super().named_columns(), *self.features]


class Available(Lookup):
    columns: dict[str, str] = {"item": "item_id"}


class Users(Lookup):
    columns: dict[str, str] = {"user": "user_id"}


class Pairs(Lookup):
    columns: dict[str, str] = {"user": "user_id", "item": "item_id"}
    optional_roles: ClassVar = ("time",)


class Input(Source):
    derive: dict[str, str] = {}
    where: str | None = None
    columns: Columns
    time_format: str | None = None
    timezone: str = "UTC"
    float_ids: Literal["strip", "keep"] | None = None
    history: History | None = None

    def named_columns(self) -> list[str]:
        named = [name for name in self.columns.model_dump(exclude_none=True).values() if name not in self.derive]
        return named + re.findall(r"(?<=`)[^`]+(?=`)|\b[^\W\d]\w*\b(?!\s*\()", " ".join(self.derive.values()))

    @property
    def id_rule(self) -> IdRule:
        return IdRule(self.missing_words, strips_floats=self.float_ids != "keep")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (ZoneInfoNotFoundError, ValueError):
            raise ValueError(f"'{zone}' is not a time zone such as UTC or Europe/London") from None
        return zone
