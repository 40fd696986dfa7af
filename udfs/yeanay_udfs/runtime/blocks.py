"""The inputs of kernels. A `Source[T]` gives a `T` for each block number, so mypy can match it to a parameter."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from yeanay_udfs.runtime.records import read_record

Content = TypeVar("Content", covariant=True)
Part = TypeVar("Part")


class Source(Protocol[Content]):
    def read(self, block: int) -> Content: ...


class FirstSource(Source[Content], Protocol[Content]):
    """A kernel's first input, which also says which blocks there are."""

    @property
    def numbers(self) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class Blocks(Generic[Content]):
    """Records in scratch storage, one file a block. Shared ones have a single file, which every block reads."""

    folder: str
    numbers: tuple[int, ...]
    shared: bool = False
    steps: tuple[type, ...] = ()  # from the stored record to the part that is read

    def path(self, block: int) -> str:
        return f"{self.folder}/{0 if self.shared else block}.arrow"

    def read(self, block: int = 0) -> Content:
        content: Content = read_record(self.path(block), *self.steps)
        return content

    def each(self) -> Iterator[Content]:
        """One block at a time, in block order, so that sums over them are repeatable."""
        return map(self.read, self.numbers)

    def part(self, kind: type[Part]) -> "Blocks[Part]":
        """The same files, of which only the outermost part of this class is read."""
        return Blocks(self.folder, self.numbers, self.shared, (*self.steps, kind))


@dataclass(frozen=True)
class Numbers:
    """Gives each block its own number."""

    numbers: tuple[int, ...]

    @classmethod
    def up_to(cls, count: int) -> "Numbers":
        return cls(tuple(range(count)))

    def read(self, block: int) -> int:
        return block


@dataclass(frozen=True)
class OrNone(Generic[Content]):
    """Gives None where there are no blocks, or where a block is not among them."""

    blocks: Blocks[Content] | None

    def read(self, block: int) -> Content | None:
        if self.blocks is None or not (self.blocks.shared or block in self.blocks.numbers):
            return None
        return self.blocks.read(block)


@dataclass(frozen=True)
class AllOf(Generic[Content]):
    """Gives a tuple of what several sources give."""

    sources: tuple[Source[Content], ...]

    def read(self, block: int) -> tuple[Content, ...]:
        return tuple(source.read(block) for source in self.sources)


@dataclass(frozen=True)
class Runs(Generic[Content]):
    """Gives block n the n-th run of so many other blocks, one at a time and in order."""

    blocks: Blocks[Content]
    length: int

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(range(math.ceil(len(self.blocks.numbers) / self.length)))

    def read(self, block: int) -> Iterator[Content]:
        return map(self.blocks.read, self.blocks.numbers[block * self.length : (block + 1) * self.length])


class Sender(Protocol[Content]):
    @property
    def messages(self) -> Mapping[int, Content]:
        """By the number of the block that each is for."""


@dataclass(frozen=True)
class Outbox(Generic[Content]):
    """The result of a kernel that only sends."""

    messages: Mapping[int, Content]


@dataclass(frozen=True)
class Inbox(Generic[Content]):
    """An exchange between a few blocks: each of `count` targets reads the message that every sender has for it."""

    senders: Blocks[Sender[Content]]
    count: int

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(range(self.count))

    def read(self, block: int) -> list[Content]:
        return [read_record(self.senders.path(sender), "messages", block) for sender in self.senders.numbers]
