"""What a person watching a run sees. Progress goes to stderr, results to stdout."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from yeanay.common.redaction import redact_text


def say(message: str) -> None:
    tqdm.write(redact_text(message), file=sys.stderr)


def show(text: str) -> None:
    print(redact_text(text), flush=True)


class Step:
    """A piece of work: a bar while it runs on a terminal, and one line with its time when it is done."""

    def __init__(self, bar: Any) -> None:
        self.bar = bar
        self.seconds = 0.0

    def advance(self, total: int, figures: dict[str, float]) -> None:
        self.bar.total = total
        self.bar.bar_format = "  {desc:<36}{bar:24} {n}/{total} [{elapsed}<{remaining}]{postfix}"
        self.bar.set_postfix({name: f"{value:.4g}" for name, value in figures.items()}, refresh=False)
        self.bar.update()


@contextmanager
def step(title: str) -> Iterator[Step]:
    started = time.perf_counter()
    with tqdm(desc=title, bar_format="  {desc} ...", leave=False, disable=None, file=sys.stderr) as bar:
        current = Step(bar)
        yield current
    current.seconds = time.perf_counter() - started
    say(f"  {title:<36}{current.seconds:6.1f} s")


def table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns are aligned left, the others right."""
    widths = [max(len(row[column]) for row in [header, *rows]) for column in range(len(header))]
    lines = (
        "  ".join(cell.ljust(widths[at]) if at < left else cell.rjust(widths[at]) for at, cell in enumerate(row))
        for row in [header, *rows]
    )
    return "\n".join(f"  {line}".rstrip() for line in lines)
