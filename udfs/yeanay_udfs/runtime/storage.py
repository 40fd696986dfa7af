"""Files that the driver and the executors share: a local or mounted path, or a URI as Hadoop writes it.

All that follows a URI's host is the key as it is, with nothing escaped.
"""

import os
import re
import tempfile
from contextlib import ExitStack, suppress
from functools import cache

import pyarrow as pa
from pyarrow import fs

# Hadoop's spellings of the places that pyarrow knows by another name.
_SPELLINGS = {r"^s3[an]://": "s3://", r"^file:/+": "/", r"^dbfs:/Volumes/": "/Volumes/", r"^dbfs:/": "/dbfs/"}
_MOUNTED_STORES = ("/Volumes/", "/dbfs/")  # where Databricks mounts object storage
_SMALL_FILE = 4 * 2**20  # bytes; on an object store, one request for all of it is cheaper than one for each part


@cache
def _connect(root: str) -> tuple[fs.FileSystem, str]:
    """A store's file system, and what its paths start with. It is kept, since HDFS closes its files with it."""
    filesystem, path = fs.FileSystem.from_uri(f"{root}/key")
    return filesystem, path.removesuffix("key")


def locate(uri: str) -> tuple[fs.FileSystem, str]:
    for hadoop, arrow in _SPELLINGS.items():
        uri = re.sub(hadoop, arrow, uri)
    if parts := re.fullmatch(r"(\w+://[^/]*)/*(.*)", uri, re.DOTALL):
        filesystem, prefix = _connect(parts[1])
        return filesystem, (prefix + parts[2]).rstrip("/") or "/"
    path = os.path.abspath(uri)
    return fs.LocalFileSystem(use_mmap=not path.startswith(_MOUNTED_STORES)), path


def hadoop_path(uri: str) -> str:
    """Without a scheme, a cluster would look for a local path on its default file system."""
    return f"file:{uri}" if uri.startswith("/") and not uri.startswith("/Volumes/") else uri


def _is_uri(uri: str) -> bool:
    return "://" in uri and not uri.startswith(("file:", "dbfs:"))


def _is_hdfs(uri: str) -> bool:
    return uri.startswith(("hdfs://", "viewfs://"))


def is_mounted_store(uri: str) -> bool:
    return not _is_uri(uri) and locate(uri)[1].startswith(_MOUNTED_STORES)


def is_local(uri: str) -> bool:
    """Whether it is on a real file system, with locks and mapped files."""
    return not (_is_uri(uri) or is_mounted_store(uri))


def is_object_store(uri: str) -> bool:
    """There a file appears whole when it is closed, and renaming it would be a copy."""
    return not (is_local(uri) or _is_hdfs(uri))


def exists(uri: str) -> bool:
    filesystem, path = locate(uri)
    is_found = bool(filesystem.get_file_info(path).type != fs.FileType.NotFound)
    if not is_found and _is_hdfs(uri):  # pyarrow calls any error there "not found", except on opening a file.
        with suppress(FileNotFoundError), filesystem.open_input_file(path):
            return True
    return is_found


def make_folder(uri: str) -> None:
    # S3 and Azure need none. On GCS, pyarrow lists only the folders that were made.
    if not uri.startswith(("s3", "abfs")):
        filesystem, path = locate(uri)
        filesystem.create_dir(path)


def remove_folder(uri: str) -> None:
    filesystem, path = locate(uri)
    if exists(uri):
        with suppress(FileNotFoundError):  # On GCS that comes last, for a folder that exists only through its files.
            filesystem.delete_dir(path)


def list_entries(uri: str, recursive: bool = False) -> list[fs.FileInfo]:
    """Nothing, if there is no such folder."""
    filesystem, path = locate(uri)
    if _is_hdfs(uri) and not exists(uri):
        return []
    selector = fs.FileSelector(path, allow_not_found=not _is_hdfs(uri), recursive=recursive)
    return list(filesystem.get_file_info(selector))


def list_folder(uri: str) -> list[str]:
    return sorted(entry.base_name for entry in list_entries(uri))


def list_files(uri: str) -> list[str]:
    """At any depth."""
    _, path = locate(uri)
    files = (entry for entry in list_entries(uri, recursive=True) if entry.is_file)
    return sorted(uri + entry.path[len(path) :] for entry in files if not entry.base_name.startswith("."))


class WholeFile:
    """A file that a reader or a retried task never sees half of.

    It is written under another name and then renamed or, for an object store, written locally and then uploaded.
    """

    def __init__(self, uri: str) -> None:
        self._filesystem, self._path = locate(uri)
        self._is_uploaded = is_object_store(uri)
        self._cleanup = ExitStack()

    def __enter__(self) -> pa.NativeFile:
        if self._is_uploaded:
            self._partial = self._cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="yeanay-")).name
            self._stream = pa.OSFile(self._partial, "wb")
        else:
            folder, _, name = self._path.rpartition("/")
            self._partial = f"{folder}/.{name}.{os.urandom(6).hex()}"
            self._stream = self._filesystem.open_output_stream(self._partial, compression=None)
        return self._stream

    def __exit__(self, failure: object, *_: object) -> None:
        with self._cleanup:
            self._stream.close()
            if failure is None and self._is_uploaded:
                self._upload()
            elif failure is None:
                self._filesystem.move(self._partial, self._path)

    def _upload(self) -> None:
        """In one call, since a stream that an interrupt closed would store what it had so far."""
        with pa.memory_map(self._partial) as local:
            content = local.read_buffer()
            with self._filesystem.open_output_stream(self._path, compression=None) as remote:
                remote.write(content)


def open_file(uri: str) -> pa.NativeFile:
    filesystem, path = locate(uri)
    file = filesystem.open_input_file(path)
    if is_local(uri) or file.size() > _SMALL_FILE:
        return file
    with file:
        content = file.read_buffer()
        if len(content) != file.size():
            raise OSError(f"Only {len(content):,} of the {file.size():,} bytes of {uri} could be read")
        return pa.BufferReader(content)
