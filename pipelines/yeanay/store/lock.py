"""One run at a time in a warehouse. A run that was killed holds nothing."""

import fcntl
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pyarrow import fs

from yeanay.common.errors import YeanayError
from yeanay_udfs.runtime import storage

_RENEW_SECONDS, _EXPIRY_SECONDS = 20, 120


def _busy(folder: str) -> YeanayError:
    return YeanayError(f"Another run is using {folder.rpartition('/')[0]}: wait for it to end.")


@contextmanager
def lease(folder: str) -> Iterator[None]:
    """For object stores: each run writes a file and then looks for others', so of two that meet, at most one stays."""
    filesystem, path = storage.locate(folder)
    own, is_done = f"{path}/{uuid.uuid4().hex}.lease", threading.Event()

    def touch() -> None:
        with filesystem.open_output_stream(own) as file:
            file.write(str(time.time()).encode())

    def renew() -> None:
        while not is_done.wait(_RENEW_SECONDS):
            touch()

    touch()
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        leases = {
            entry.path: entry.mtime_ns
            for entry in filesystem.get_file_info(fs.FileSelector(path))
            if entry.extension == "lease"
        }
        now = leases.pop(own)  # The store's clock, not this machine's.
        if any(now - written < _EXPIRY_SECONDS * 10**9 for written in leases.values()):
            raise _busy(folder)
        for expired in leases:
            filesystem.delete_file(expired)
        yield
    finally:
        is_done.set()
        renewer.join()
        filesystem.delete_file(own)


@contextmanager
def lock_warehouse(root: str) -> Iterator[None]:
    folder = f"{root.rstrip('/')}/state"
    storage.make_folder(folder)
    with ExitStack() as stack:
        # Databricks mounts object storage at these paths, where a file lock holds only within one machine.
        if not storage.is_local(root) or storage.locate(root)[1].startswith(("/Volumes/", "/dbfs/")):
            stack.enter_context(lease(folder))
        else:
            file = stack.enter_context(open(f"{storage.locate(folder)[1]}/lock", "w"))
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _busy(folder) from None
        yield
