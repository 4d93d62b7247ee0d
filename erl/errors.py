"""Errors that are meant for people: each names its cause and its fix."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class ErlError(ValueError):
    """Bad input, or a limit of the machine. The command line prints it and exits with status 2."""


class EnvError(RuntimeError):
    """An environment failed during a run. The message holds its traceback, the seed and the step."""


class EnvCrashed(EnvError):
    """A simulator outside this process died or hung. A fresh copy of it may well work."""


class EnvClosed(Exception):
    """Someone stopped the simulator on purpose, which ends the run cleanly."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the choice nearest to `word`; or nothing."""
    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower, n=1, cutoff=0.6)
    return f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ErlError(
            f"this needs the '{extra}' extra ({error}). In a clone of erl, run: pip install \".[{extra}]\""
        ) from None
