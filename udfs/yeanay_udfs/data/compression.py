"""Opens an input file as the bytes or the text that it holds, unpacked as the end of its name says."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import pyarrow as pa

from yeanay_udfs.runtime.storage import open_file

_ARROW_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd", "lz4": "lz4"}
# Hadoop compresses in pieces of at most so many bytes: its buffer of 256 KiB, less the codec's worst overhead.
_HADOOP_CODECS = {"snappy": ("snappy", 2**18 - 2**18 // 6 - 32), "lz4": ("lz4_raw", 2**18 - 2**18 // 255 - 16)}
_LZ4_FRAME = b"\x04\x22\x4d\x18"


class UnreadableFile(Exception):
    """Says what is wrong with a file, as the end of a sentence that names it."""


READ_ERRORS = (UnreadableFile, OSError, EOFError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


class _Pieces(io.RawIOBase):
    """An iterator of bytes, as a file."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self.pieces = filter(None, pieces)
        self.rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.rest = self.rest or memoryview(next(self.pieces, b""))
        size = min(len(buffer), len(self.rest))
        buffer[:size] = self.rest[:size]
        self.rest = self.rest[size:]
        return size


def _hadoop_blocks(file: IO[bytes], codec: str, largest_piece: int) -> Iterator[bytes]:
    """Each block is its unpacked size and then its pieces, each after its packed size."""
    while header := file.read(4):
        remaining = int.from_bytes(header, "big")
        while remaining:
            packed_size = int.from_bytes(file.read(4), "big")
            if not 0 < packed_size <= 2 * largest_piece:
                raise UnreadableFile(f"it is cut short, or is not {codec.removesuffix('_raw')} as Spark writes it")
            size = min(remaining, largest_piece)
            yield pa.decompress(file.read(packed_size), size, codec, asbytes=True)
            remaining -= size


def _inflated(file: IO[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj()
    yield from map(inflater.decompress, iter(partial(file.read, 2**14), b""))
    if not inflater.eof:
        raise UnreadableFile("it is cut short")


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise UnreadableFile(f"it is a zip archive of {len(names)} files, so unzip it first")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # A password, or a rare kind of compression.
        raise UnreadableFile(f"it is a zip archive that cannot be opened, so unzip it first ({error})") from None


def open_bytes(uri: str) -> IO[bytes]:
    file = open_file(uri)
    suffix = uri.rpartition(".")[2].lower()
    if suffix in _HADOOP_CODECS and file.read_at(len(_LZ4_FRAME), 0) != _LZ4_FRAME:
        file.seek(0)
        return io.BufferedReader(_Pieces(_hadoop_blocks(file, *_HADOOP_CODECS[suffix])))
    file.seek(0)
    if suffix == "deflate":
        return io.BufferedReader(_Pieces(_inflated(file)))
    if suffix == "zip":
        return _only_member(file)
    if suffix == "xz":
        return lzma.open(file)
    stream: IO[bytes] = pa.input_stream(file, compression=_ARROW_CODECS.get(suffix))
    return stream


def open_text(uri: str, encoding: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(open_bytes(uri), "utf-8-sig" if encoding in ("utf-8", "utf8") else encoding)
