"""How kernels are compiled and cached."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

F = TypeVar("F", bound=Callable[..., Any])
log = logging.getLogger(__name__)

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning, so divergence stays visible.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}


def _cache_folder() -> str:
    # Numba notices a change to a function's own file only, not to the kernels that it inlines.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("NUMBA_CACHE_DIR") or os.path.join(user_cache, "erl")
    return os.path.join(root, hashlib.sha256(sources).hexdigest()[:16])


_CACHE = _cache_folder()


def kernel(function: F) -> F:
    """Compile `function` at its first call, and keep the result on disk if any folder can be written."""
    return _compiled(function, counts_references=True)


def entry_kernel(function: F) -> F:
    """A kernel that Python calls, and that neither makes nor returns an array.

    It borrows its arguments, so the views that it and its callees take of them skip an atomic reference count.
    """
    return _compiled(function, counts_references=False)


def _compiled(function: F, counts_references: bool) -> F:
    options: dict[str, Any] = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy", "_nrt": counts_references}
    settings: Any = numba.config
    before, settings.CACHE_DIR = settings.CACHE_DIR, _CACHE
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        return cast(F, numba.njit(**options)(function))
    finally:
        settings.CACHE_DIR = before


class _Announcer(event.Listener):
    def __init__(self, what: str) -> None:
        self.what, self.said = what, False

    def on_start(self, event: event.Event) -> None:
        if not self.said:
            log.info("Compiling %s for this CPU. Later runs reuse the result.", self.what)
        self.said = True

    def on_end(self, event: event.Event) -> None:
        pass


@contextmanager
def announcing(what: str) -> Iterator[None]:
    """Log a line if anything inside has to be compiled rather than loaded from the cache."""
    with event.install_listener("numba:compile", _Announcer(what)):
        yield
