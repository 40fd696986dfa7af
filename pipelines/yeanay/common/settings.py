"""What every section of the config is built from."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator

from yeanay.common.errors import suggest

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if values is None:  # A YAML key with nothing under it.
            return {}
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'; {suggest(str(key), cls.model_fields)}")
        return values


class Record(BaseModel):
    """Something that a run stores as JSON. A figure with no users behind it is NaN."""

    model_config = ConfigDict(ser_json_inf_nan="constants")


def parse_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", str(value).strip())
    if not match or not float(match[1]):
        raise ValueError(f"'{value}' is not a duration such as 30m, 12h, 7d or 4w")
    return timedelta(seconds=float(match[1]) * _SECONDS[match[2]])


def format_duration(duration: timedelta) -> str:
    seconds = duration.total_seconds()
    unit = next((unit for unit in "dhm" if seconds % _SECONDS[unit] == 0), "s")
    return f"{seconds / _SECONDS[unit]:.12g}{unit}"


def format_microseconds(duration: int) -> str:
    return format_duration(timedelta(microseconds=duration))


def microseconds(duration: timedelta) -> int:
    return duration // timedelta(microseconds=1)


as_list = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
Partitions = Annotated[int, Field(ge=1, le=100_000)]
ListLength = Annotated[int, Field(ge=1, le=1000)]
