"""Files that the driver and the executors share: a local or mounted path, or a URI that pyarrow opens."""

import os
import re

import pyarrow as pa
from pyarrow import fs

# Hadoop's spellings of the places that pyarrow knows by another name.
_SPELLINGS = {r"^s3[an]://": "s3://", r"^file:/+": "/", r"^dbfs:/Volumes/": "/Volumes/", r"^dbfs:/": "/dbfs/"}


def locate(uri: str) -> tuple[fs.FileSystem, str]:
    for hadoop, arrow in _SPELLINGS.items():
        uri = re.sub(hadoop, arrow, uri)
    if "://" not in uri:
        return fs.LocalFileSystem(use_mmap=True), os.path.abspath(uri)
    filesystem, path = fs.FileSystem.from_uri(uri)
    return filesystem, path


def hadoop_path(uri: str) -> str:
    """Without a scheme, a cluster would look for a local path on its default file system."""
    return f"file:{uri}" if uri.startswith("/") and not uri.startswith("/Volumes/") else uri


def is_local(uri: str) -> bool:
    return "://" not in uri or uri.startswith("file:")


def exists(uri: str) -> bool:
    filesystem, path = locate(uri)
    return bool(filesystem.get_file_info(path).type != fs.FileType.NotFound)


def make_folder(uri: str) -> None:
    filesystem, path = locate(uri)
    filesystem.create_dir(path)


def remove_folder(uri: str) -> None:
    filesystem, path = locate(uri)
    if exists(uri):
        filesystem.delete_dir(path)


def list_folder(uri: str) -> list[str]:
    filesystem, path = locate(uri)
    return sorted(entry.base_name for entry in filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True)))


def list_files(uri: str) -> list[str]:
    """At any depth."""
    filesystem, path = locate(uri)
    entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    return sorted(
        uri + entry.path[len(path) :] for entry in entries if entry.is_file and not entry.base_name.startswith(".")
    )


class WholeFile:
    """Writes under another name and then renames, so that a reader or a retried task never sees half a file."""

    def __init__(self, uri: str) -> None:
        self.filesystem, self.path = locate(uri)
        folder, _, name = self.path.rpartition("/")
        self.partial = f"{folder}/.{name}.{os.urandom(6).hex()}"

    def __enter__(self) -> pa.NativeFile:
        self.stream = self.filesystem.open_output_stream(self.partial, compression=None)
        return self.stream

    def __exit__(self, failure: object, *_: object) -> None:
        self.stream.close()
        if failure is None:
            self.filesystem.move(self.partial, self.path)


def open_file(uri: str) -> pa.NativeFile:
    filesystem, path = locate(uri)
    return filesystem.open_input_file(path)
