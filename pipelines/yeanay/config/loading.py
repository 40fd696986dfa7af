"""Reads a config from YAML or a mapping, applies overrides, and words what is wrong with it."""

import copy
import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from yeanay.common.errors import YeanayError, first_line
from yeanay.config.schema import Config

ConfigSource = Config | Mapping[str, Any] | str | os.PathLike[str]
FILL_IN = "FILL_IN"  # what `yeanay init` writes where it cannot tell


class _Loader(yaml.SafeLoader):
    """YAML in which a repeated key is an error and only true and false are booleans, so `event: no` is text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_boolean(self, node: yaml.ScalarNode) -> bool | str:
        text = str(node.value)
        return text.lower() == "true" if text.lower() in ("true", "false") else text

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        """An id such as 007 is neither 7 nor octal."""
        text = str(node.value)
        return int(text) if re.fullmatch(r"[-+]?(0|[1-9][\d_]*)", text) else text


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_boolean)


def _parse(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise YeanayError(f"{origin} is not valid YAML{line}: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise YeanayError(f"{origin} is not UTF-8 text: {first_line(error)}.") from None


def _override(values: dict[str, Any], assignment: str) -> None:
    key, has_value, text = assignment.partition("=")
    if not has_value:
        raise YeanayError(f"--set takes dotted.key=value, not '{assignment}'.")
    # Spark's own keys have dots in them.
    *parents, last = key.split(".", 1) if key.startswith("spark.") else key.split(".")
    section: Any = values
    try:
        for parent in parents:
            step = int(parent) if isinstance(section, list) else parent
            if isinstance(section, dict) and section.get(step) is None:
                section[step] = {}
            section = section[step]
        try:
            value = _parse(text, key)
        except YeanayError:
            if text.startswith(("{", "[")):
                raise
            value = text  # Such as a glob or a separator, which YAML would want quoted.
        value = text if isinstance(value, dict) and not text.lstrip().startswith("{") and ": " not in text else value
        section[int(last) if isinstance(section, list) else last] = value
    except (ValueError, IndexError, TypeError):
        raise YeanayError(
            f"--set {key}: the config has no such section or list entry; check each part of the key."
        ) from None


def _anchor_paths(values: dict[str, Any], folder: Path) -> None:
    sources = ("input", "items", "recommend.available", "recommend.users", "predict.pairs", "rank.pairs")
    for key in ("warehouse", "scratch", *(f"{source}.path" for source in sources)):
        *parents, name = key.split(".")
        section: Any = values
        for parent in parents:
            section = section.get(parent) if isinstance(section, dict) else None
        path = section.get(name) if isinstance(section, dict) else None
        if isinstance(section, dict) and isinstance(path, str) and not re.match(r"\w{2,}:/", path):
            section[name] = os.path.abspath(folder / os.path.expanduser(path))


def _unfilled_keys(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, str) and value == FILL_IN:
        yield key.lstrip(".")
    parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, part in parts:
        yield from _unfilled_keys(part, f"{key}.{name}")


def explain(error: ValidationError) -> str:
    problem = error.errors()[-1 if error.errors()[0]["type"] == "literal_error" else 0]
    # The other parts of a location name the branches of a union.
    steps = [str(step) for step in problem["loc"] if re.fullmatch(r"[\w.]+", str(step))]
    place = ".".join(step for step in steps if step not in ("float", "str", "int", "bool"))
    if problem["type"] == "missing":
        return f"{place} is required."
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    else:
        expected = "should hold keys and values" if problem["type"] == "model_type" else problem["msg"]
        message = f"{expected.removeprefix('Input ')}, not {problem['input']!r}"
    return f"{place}{': ' if place else ''}{message}{'' if message.endswith(('.', '?')) else '.'}"


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    """Paths in a file start at that file; those in a mapping or in `dotted.key=value` overrides start here."""
    if isinstance(source, Config):
        source = source.model_dump()
    if isinstance(source, Mapping):
        values, folder = copy.deepcopy(dict(source)), Path.cwd()
    else:
        path = Path(source)
        try:
            values, folder = _parse(path.read_bytes(), str(path)), path.absolute().parent
        except OSError as error:
            raise YeanayError(f"Cannot read the config {path}: {error.strerror}.") from None
        if not isinstance(values, dict):
            raise YeanayError(f"{path} is not a config: it should hold keys such as input and labels.")
        values.setdefault("name", path.stem)
    values.setdefault("warehouse", "warehouse")
    _anchor_paths(values, folder)
    for assignment in overrides:
        _override(values, assignment)
    _anchor_paths(values, Path.cwd())
    if unfilled := next(_unfilled_keys(values), None):
        raise YeanayError(
            f"In the config, {unfilled} is still {FILL_IN}: put its value there; the comment beside it helps."
        )
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise YeanayError(f"In the config, {explain(error)}") from None
