"""File locks. Where a file system has no `flock`, a lock is a marker file, which only its own host can find stale."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from erl.errors import ErlError

log = logging.getLogger(__name__)
_QUIET_SECONDS, _LONGEST_WAIT = 30.0, 1800.0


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
