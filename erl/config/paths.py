"""The settings that name files: made absolute as they are read, and found again when a project has moved."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from erl.config.yaml_text import Key
from erl.plugins import IN_MEMORY, names_code
from erl.replay.demos import MINARI
from erl.system.paths import user_path

WRITTEN_IN = "written_in"
"""The key under which a run's config.yaml says where its folder was."""

Locate = Callable[[Path], Path]
_FREE_FORM = (("env_kwargs",), ("sides",), ("opponents",), ("learner", "options"), ("evolution", "options"))
_CODE = (
    *("env", "wrappers", "factory", "encoder_factory", "critic_factory"),
    *("descriptor", "mutations", "crossovers", "method", "baseline"),
)
_DATA = ("init_from", "demos")


def is_free_form(key: Key) -> bool:
    """Whether `key` is, or lies in, a setting whose keys and values are the user's own."""
    return any(key[: len(start)] == start for start in _FREE_FORM)


def with_paths(key: Key, value: Any, locate: Locate) -> Any:
    """The value of the setting `key`, with `locate` applied to each path in it."""
    if key[0] == "opponents":
        return _opponents_with_paths(value, locate)
    if is_free_form(key) or key[-1] not in _CODE + _DATA:
        return value
    if isinstance(value, list | tuple):
        return [with_paths(key, part, locate) for part in value]
    if isinstance(value, dict) and "name" in value:
        code = ("name", "func") if key == ("wrappers",) else ("name",)
        return value | {part: with_paths(key, value[part], locate) for part in code if part in value}
    if not isinstance(value, str | os.PathLike):
        return value
    text = os.fspath(value)
    before, path, after = _split(key, text)
    if path is None:
        return text
    found = locate(user_path(path, ".".join(key)))
    if before != "unity:":  # a player looks for its data beside the name that it was started by
        found = found.resolve()
    return f"{before}{found}{after}"


def _opponents_with_paths(value: Any, locate: Locate) -> Any:
    if isinstance(value, dict):
        return {side: _opponents_with_paths(own, locate) for side, own in value.items()}
    if not isinstance(value, str | os.PathLike) or value == "random":
        return value
    return with_paths(("factory",) if names_code(os.fspath(value)) else ("init_from",), value, locate)


def _split(key: Key, text: str) -> tuple[str, str | None, str]:
    """What comes before the path in `text`, the path if there is one, and what comes after."""
    if text.startswith(IN_MEMORY) or text == "unity:editor" or (key == ("demos",) and text.startswith(MINARI)):
        return text, None, ""
    if key[-1] in _DATA:
        return "", text, ""
    kind, _, rest = text.partition(":")
    if key == ("env",) and (kind == "unity" or (kind == "pettingzoo" and rest.endswith(".py"))):
        return f"{kind}:", rest, ""
    where, _, name = text.rpartition(":")
    return ("", where, f":{name}") if where.endswith(".py") else (text, None, "")


def beside(folder: Path) -> Locate:
    """A relative path is taken from `folder`, or failing that from the working directory."""
    return lambda path: (folder / path if _exists(folder / path) else path).absolute()


def near_run(folder: Path, written_in: str | None) -> Locate:
    """For the config of the run in `folder`, which was at `written_in`."""

    def locate(path: Path) -> Path:
        if not path.is_absolute():
            return beside(folder)(path)
        if written_in is not None and Path(written_in).anchor == path.anchor:
            same_place = Path(os.path.normpath(folder.resolve() / os.path.relpath(path, written_in)))
            if _exists(same_place):
                return same_place
        return path

    return locate


def _exists(path: Path) -> bool:
    """A Unity build may be named without its suffix."""
    return any(os.path.exists(f"{path}{suffix}") for suffix in ("", ".x86_64", ".x86", ".exe", ".app"))
