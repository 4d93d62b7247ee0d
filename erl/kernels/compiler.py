"""How kernels are compiled and cached."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import Linkage
from numba.core import compiler, event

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
    return _compiled(function, _nrt=True)


def entry_kernel(function: F) -> F:
    """A kernel that Python calls, and that neither makes nor returns an array.

    It borrows its arguments, so the views that it and its callees take of them skip an atomic reference count.
    """
    return _compiled(function, _nrt=False, pipeline_class=_SelfContained)


class _SelfContained(compiler.Compiler):
    """Makes a kernel call its own copies of the kernels that it uses.

    Numba optimises each caller's copies again, which can reorder their sums, and links to whichever copy a process met
    first. The run that compiles would then round differently from those that load its cache.
    """

    def compile_extra(self, function: Any) -> Any:
        state: Any = self.state
        library = state.library = state.targetctx.codegen().create_library(function.__qualname__)
        library.enable_object_caching()
        optimise = library._optimize_final_module

        def optimise_and_hide() -> None:
            optimise()
            for callee in library._final_module.functions:
                if callee.name.startswith("_ZN3erl") and callee.linkage == Linkage.linkonce_odr:
                    callee.linkage = Linkage.internal

        library._optimize_final_module = optimise_and_hide
        return super().compile_extra(function)


def _compiled(function: F, **options: Any) -> F:
    options |= {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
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
