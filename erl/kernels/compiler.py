"""How kernels are compiled and cached."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import Linkage
from numba.core import compiler, event

from erl import numerics

F = TypeVar("F", bound=Callable[..., Any])
Index = int | np.intp
"""Kernels pass a constant as `np.intp(0)`, since Numba compiles a function again for each plain literal."""
log = logging.getLogger(__name__)

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning, so divergence stays visible.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "fastmath": _FAST_MATH, "error_model": "numpy"}


_SHARED = Path(__file__).parent


@cache
def _cache_folder(own: Path) -> str:
    """For the kernels in the folder `own`.

    Numba notices a change to a function's own file only, not to the kernels that it inlines, nor to constants.
    """
    files = {*_SHARED.glob("*.py"), *own.glob("*.py"), Path(numerics.__file__)}
    sources = b"".join(path.read_bytes() for path in sorted(files))
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("NUMBA_CACHE_DIR") or os.path.join(user_cache, "erl")
    return os.path.join(root, hashlib.sha256(sources).hexdigest()[:16])


def kernel(function: F) -> F:
    """A function that other kernels call, and that is compiled as a part of each. Python can call it too."""
    return cast(F, _Kernel(function))


def stage(function: F) -> F:
    """A part of an entry kernel that takes whole tuples of arrays. It counts no references to them."""
    return _part(function, _nrt=False)


def entry_kernel(function: F) -> F:
    """A kernel that Python calls, and that neither makes nor returns an array.

    It borrows its arguments, so the views that it and its callees take of them skip an atomic reference count.
    """
    return _whole(function, _nrt=False)


class _Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._part = _part(function, _nrt=True)
        self._numba_type_ = numba.typeof(self._part)  # what a kernel that calls this one sees
        self._function = function

    @cached_property
    def _whole(self) -> Callable[..., Any]:
        return _whole(self._function, _nrt=True)

    def __call__(self, *arguments: Any) -> Any:
        return self._whole(*arguments)


def _part(function: F, **options: Any) -> F:
    options |= _OPTIONS | {"pipeline_class": _Deferred, "no_cpython_wrapper": True}
    return cast(F, numba.njit(**options)(function))


def _whole(function: F, **options: Any) -> F:
    """Compile `function` at its first call, and keep the result on disk if any folder can be written."""
    options |= _OPTIONS | {"pipeline_class": _SelfContained}
    settings: Any = numba.config
    before, settings.CACHE_DIR = settings.CACHE_DIR, _cache_folder(Path(function.__code__.co_filename).parent)
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:
        return cast(F, numba.njit(**options)(function))
    finally:
        settings.CACHE_DIR = before


def _new_library(state: Any, function: Any) -> Any:
    state.library = state.targetctx.codegen().create_library(function.__qualname__)
    state.library.enable_object_caching()
    return state.library


class _Deferred(compiler.Compiler):
    """Leaves a function's optimisation and machine code to the kernel that Python calls.

    Numba would do both for it, and again for it inside each of its callers and theirs, which takes far longer.
    """

    def compile_extra(self, function: Any) -> Any:
        library = _new_library(self.state, function)

        def keep_for_callers() -> None:
            library._shared_module = library._final_module.clone()
            for kept, own in zip(library._shared_module.functions, library._final_module.functions, strict=True):
                if not own.is_declaration:
                    kept.linkage = Linkage.linkonce_odr if own.linkage == Linkage.external else own.linkage
                    own.linkage = Linkage.available_externally

        library._optimize_final_module = keep_for_callers
        return super().compile_extra(function)


class _SelfContained(compiler.Compiler):
    """Makes a kernel call its own copies of the kernels that it uses.

    Each caller's copies may order their sums differently, and Numba links to whichever copy a process met first. The
    run that compiles would then round differently from those that load its cache.
    """

    def compile_extra(self, function: Any) -> Any:
        library = _new_library(self.state, function)
        optimise = library._optimize_final_module

        def optimise_and_hide() -> None:
            optimise()
            for callee in library._final_module.functions:
                if callee.name.startswith("_ZN3erl") and callee.linkage == Linkage.linkonce_odr:
                    callee.linkage = Linkage.internal

        library._optimize_final_module = optimise_and_hide
        return super().compile_extra(function)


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
