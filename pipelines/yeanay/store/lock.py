"""One run at a time in a warehouse. A run that was killed holds nothing."""

import fcntl
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from pyarrow import fs

from yeanay.common.errors import YeanayError, first_line
from yeanay_udfs.runtime import storage

# Raises LockLost unless the run still holds its lock. It is called before each write.
LockCheck = Callable[[], None]

_LEASE_SECONDS = 120.0
_RENEWALS_PER_LEASE = 6


class LockLost(YeanayError):
    """Another run may be using the warehouse, so this one must write no more."""


def _busy(folder: str) -> YeanayError:
    warehouse = folder.rpartition("/")[0]
    return YeanayError(f"Another run is using {warehouse}: wait for it to end.")


class _Lease:
    """A file that claims the warehouse for as long as its owner keeps rewriting it."""

    def __init__(self, folder: str, seconds: float) -> None:
        self.folder = folder
        self.seconds = seconds
        self.filesystem, self.path = storage.locate(folder)
        self.file = f"{self.path}/{uuid.uuid4().hex}.lease"
        self.failure: OSError | None = None  # of the last renewal
        self.renewing = threading.Lock()
        self.renewed_at = time.time()
        self._write()

    def _write(self) -> None:
        with self.filesystem.open_output_stream(self.file) as file:
            file.write(str(time.time()).encode())

    @property
    def has_lapsed(self) -> bool:
        return time.time() - self.renewed_at >= self.seconds

    def require_no_rival(self) -> None:
        """Refuse if another lease is alive, and delete those that have lapsed."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path))
        written_at = {entry.path: entry.mtime_ns / 1e9 for entry in entries if entry.extension == "lease"}
        now = written_at.pop(self.file)  # The store's clock, not this machine's.
        if any(now - written < self.seconds for written in written_at.values()):
            raise _busy(self.folder)
        for lapsed in written_at:
            self.filesystem.delete_file(lapsed)

    def renew(self) -> None:
        """Rewrite the file. A lease that has lapsed stays lapsed, since another run may have come and gone."""
        with self.renewing:
            if self.has_lapsed:
                return
            started = time.time()
            try:
                self._write()
            except OSError as error:
                self.failure = error
                return
            self.failure = None
            if not self.has_lapsed:
                self.renewed_at = started

    def keep_renewing(self, is_done: threading.Event) -> None:
        while not is_done.wait(self.seconds / _RENEWALS_PER_LEASE):
            self.renew()

    def require_held(self) -> None:
        if self.failure:
            self.renew()
        if self.failure or self.has_lapsed:
            cause = first_line(self.failure) if self.failure else f"it lapsed after {self.seconds:g} s"
            raise LockLost(
                f"The lease in {self.folder} could not be renewed ({cause}), so the run stopped before its next "
                "write: check the storage, and run again."
            )

    def release(self) -> None:
        with suppress(OSError):  # It then lapses by itself.
            self.filesystem.delete_file(self.file)


@contextmanager
def lease(folder: str, seconds: float = _LEASE_SECONDS) -> Iterator[LockCheck]:
    """Lock on an object store. Each run writes its file and then looks for others', so at most one of two stays."""
    own = _Lease(folder, seconds)
    is_done = threading.Event()
    renewer = threading.Thread(target=own.keep_renewing, args=[is_done], daemon=True)
    renewer.start()
    try:
        own.require_no_rival()
        yield own.require_held
    finally:
        is_done.set()
        renewer.join()
        own.release()


@contextmanager
def _file_lock(folder: str) -> Iterator[LockCheck]:
    _, path = storage.locate(folder)
    with open(f"{path}/lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise _busy(folder) from None
        yield lambda: None  # A file lock is held until the file is closed.


def lock_warehouse(root: str) -> AbstractContextManager[LockCheck]:
    """Hold the warehouse for this run, or raise at once if another run does."""
    folder = f"{root.rstrip('/')}/state"
    storage.make_folder(folder)
    return _file_lock(folder) if storage.is_local(root) else lease(folder)
