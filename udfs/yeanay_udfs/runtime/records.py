"""Writes a typed record to a scratch file, and reads it, or one part of it, back.

A record is a dataclass or a named tuple. Its fields hold arrays, numbers, text, None, tuples, dicts and other records.
The arrays become the file's columns, and a tree of `Node`s in its note says how to put them together again.
"""

import dataclasses
import json
from collections import deque
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from yeanay_udfs.runtime.array_files import ArrayReader, write_arrays
from yeanay_udfs.runtime.arrays import Array
from yeanay_udfs.runtime.storage import WholeFile, open_file

_ARRAY, _SCALAR, _TUPLE, _DICT = "array", "scalar", "tuple", "dict"
# One step into a record: to the outermost part of a class, or to a field or key.
Step = type | str | int


class Node(NamedTuple):
    kind: str  # one of the four above, or a record's class
    content: Any  # an array's column, a scalar's value, or else a list of (key, node)

    def children(self) -> Iterator[tuple[Any, "Node"]]:
        if self.kind not in (_ARRAY, _SCALAR):
            yield from ((key, Node(*child)) for key, child in self.content)


def is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


def field_names(kind: type) -> tuple[str, ...]:
    """The fields of a record's class, and none for any other class."""
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", ())


def _class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _take_apart(value: object, arrays: dict[str, Array]) -> Node:
    """Describe the value, and add its arrays to `arrays`."""
    if isinstance(value, np.ndarray | pa.Array):
        column = str(len(arrays))
        arrays[column] = value
        return Node(_ARRAY, column)
    if is_record(type(value)):
        fields = [(name, _take_apart(getattr(value, name), arrays)) for name in field_names(type(value))]
        return Node(_class_name(type(value)), fields)
    if isinstance(value, tuple):
        return Node(_TUPLE, [(place, _take_apart(part, arrays)) for place, part in enumerate(value)])
    if isinstance(value, dict):
        return Node(_DICT, [(key, _take_apart(part, arrays)) for key, part in value.items()])
    return Node(_SCALAR, value.item() if isinstance(value, np.generic) else value)


def _put_together(node: Node, arrays: dict[str, Array]) -> Any:
    if node.kind == _ARRAY:
        return arrays[node.content]
    if node.kind == _SCALAR:
        return node.content
    parts = {key: _put_together(child, arrays) for key, child in node.children()}
    if node.kind == _TUPLE:
        return tuple(parts.values())
    if node.kind == _DICT:
        return parts
    kind = resolve_name(node.kind)
    if not is_record(kind):
        raise TypeError(f"{node.kind} is not a record.")
    return kind(**parts)


def _breadth_first(root: Node) -> Iterator[Node]:
    waiting = deque([root])
    while waiting:
        node = waiting.popleft()
        yield node
        waiting.extend(child for _, child in node.children())


def _step_into(node: Node, step: Step) -> Node:
    if not isinstance(step, type):
        return next(child for key, child in node.children() if key == step)
    for part in _breadth_first(node):
        if part.kind == _class_name(step):
            return part
    raise TypeError(f"{node.kind} holds no {step.__name__}.")


def _write(file: pa.NativeFile, record: object) -> None:
    arrays: dict[str, Array] = {}
    layout = _take_apart(record, arrays)
    write_arrays(file, arrays, note=json.dumps(layout))


def _read(file: pa.NativeFile, *steps: Step) -> Any:
    reader = ArrayReader(file)
    node = Node(*json.loads(reader.note))
    for step in steps:
        node = _step_into(node, step)
    return _put_together(node, reader.read(part.content for part in _breadth_first(node) if part.kind == _ARRAY))


def write_record(uri: str, record: object) -> None:
    with WholeFile(uri) as file:
        _write(file, record)


def read_record(uri: str, *steps: Step) -> Any:
    """The record, or the part of it that the steps lead to. Only that part's arrays are read."""
    with open_file(uri) as file:
        return _read(file, *steps)


def to_bytes(record: object) -> pa.Buffer:
    file = pa.BufferOutputStream()
    _write(file, record)
    return file.getvalue()


def from_bytes(content: bytes) -> Any:
    return _read(pa.BufferReader(content))
