"""Keeps compiled kernels, on each machine and, for a cluster, in a folder that its workers share.

A kernel holds the code of helpers from other files, so the key covers the whole package. The cache is only a
convenience: where it cannot be read or written, the kernel is compiled.
"""

import hashlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from yeanay_udfs.runtime import storage

_DIGEST_BYTES = 32
_shared_folder: str | None = None


def sources(package: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """The path and the content of each module. It works inside a wheel too."""
    for entry in sorted(package.iterdir(), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            yield prefix + entry.name, entry.read_bytes()
        elif entry.joinpath("__init__.py").is_file():
            yield from sources(entry, f"{prefix}{entry.name}/")


@cache
def package_key() -> str:
    """It changes with any change to the kernels' package, and so with every version."""
    digest = hashlib.sha256()
    for name, content in sources(files("yeanay_udfs")):
        digest.update(name.encode() + content)
    return digest.hexdigest()[:16]


def _bases() -> Iterator[Path]:
    if own := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(own) / "yeanay"
    yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "yeanay"
    yield Path(tempfile.gettempdir()) / f"yeanay-cache-{os.getuid()}"


@cache
def machine_folder() -> Path | None:
    """This user's folder for all that yeanay caches. What it holds is run, so nobody else may write there."""
    for base in filter(Path.is_absolute, _bases()):
        with suppress(OSError):
            base.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = base.stat()
            if status.st_uid == os.getuid() and not status.st_mode & 0o002 and os.access(base, os.W_OK):
                return base
    return None


def share_through(folder: str | None) -> None:
    global _shared_folder
    _shared_folder = folder


def _paths(description: str) -> list[str]:
    """The nearest first."""
    name = hashlib.sha256(f"{sys.version_info[:2]} {description}".encode()).hexdigest()[:32]
    own = machine_folder()
    return [f"{folder}/{package_key()}/{name}" for folder in (own and f"{own}/kernels", _shared_folder) if folder]


def _write(paths: list[str], content: bytes) -> None:
    for path in paths:
        with suppress(OSError):
            storage.make_folder(path.rpartition("/")[0])
            with storage.WholeFile(path) as file:
                file.write(hashlib.sha256(content).digest() + content)


def save(description: str, content: bytes) -> None:
    _write(_paths(description), content)


def load(description: str) -> bytes | None:
    paths = _paths(description)
    for path in paths:
        with suppress(OSError):
            with storage.open_file(path) as file:
                digest, content = file.read(_DIGEST_BYTES), bytes(file.read())
            if hashlib.sha256(content).digest() == digest:
                _write([other for other in paths if other != path and not storage.exists(other)], content)
                return content
    return None
