"""Renaming, deleting and syncing files. Windows refuses the first two while any program has the file open."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

_PAUSES = (0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 1.0, 2.0)  # seconds, for a reader or a virus scanner to finish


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
