"""Renaming, deleting, syncing and locking files.

Windows refuses the first two while any program has the file open. Where a file system has no `flock`, a lock is a
marker file, which only its own host can find stale.
"""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from erl.errors import ErlError

_PAUSES = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 1.0, 2.0)  # seconds, for a reader or a virus scanner to finish

log = logging.getLogger(__name__)
_QUIET_SECONDS, _LONGEST_WAIT = 30.0, 1800.0


def replace(source: Path, target: Path) -> None:
    """Rename over `target`, trying for a few seconds."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return os.replace(source, target)
        time.sleep(pause)
    os.replace(source, target)


def discard(path: Path) -> None:
    """Delete a file that does no harm if it has to stay."""
    with suppress(FileNotFoundError, PermissionError):
        path.unlink()


def sync(descriptor: int) -> None:
    """Make what was written survive a power cut. On macOS `fsync` leaves it in the drive's cache."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        import fcntl

        with suppress(OSError):  # some file systems have no way to
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def sync_folder(path: Path) -> None:
    """Make a rename survive a power cut. Windows and some network file systems have no way to."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def stale_advice(path: Path | str) -> str:
    return f"If its holder was killed on another machine, delete {path}."


@contextmanager
def turn_at(path: Path) -> Iterator[None]:
    """Wait for a lock that each process holds only for a moment."""
    lock = filelock.FileLock(path)
    try:
        lock.acquire(timeout=_QUIET_SECONDS)
    except filelock.Timeout:
        log.warning("Waiting for another process's lock. %s", stale_advice(path))
        try:
            lock.acquire(timeout=_LONGEST_WAIT)
        except filelock.Timeout:
            raise ErlError(f"a lock was held for {_LONGEST_WAIT / 60:g} minutes. {stale_advice(path)}") from None
    try:
        yield
    finally:
        lock.release()
