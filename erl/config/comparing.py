"""How two configs differ."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from erl.config.schema import Config
from erl.errors import ErlError
from erl.learners.methods import CANDIDATES
from erl.system.plain import is_tagged

_MAY_CHANGE = (
    *("steps", "target_return", "inherited"),
    *("rollout.timeout", "rollout.retries", "learner.engine", "learner.threads"),
)


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict) and not is_tagged(value):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def differences(before: Config, after: Config) -> dict[str, str]:
    """Those that make them two runs, in words, by their keys. Files may have moved."""
    old, new = flatten(_settled_like(before, after).stored()), flatten(_settled_like(after, before).stored())
    return {
        key: f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in old | new
        if key not in _MAY_CHANGE and not _is_same(key, old.get(key), new.get(key))
    }


def _settled_like(config: Config, other: Config) -> Config:
    """`auto` is the same as what it may have become."""
    with suppress(ErlError):
        config = config.with_method(other.learner.method) if other.learner.method in CANDIDATES else config
    settled = {key: value for key, value in other.learner if key not in other.learner.on_auto()}
    return config.with_choices(**settled) if type(config.learner) is type(other.learner) else config


def _is_same(key: str, old: Any, new: Any) -> bool:
    """Code and builds are the same in any folder. So is data that has gone from where it was."""
    if key in ("init_from", "demos") and old and new:
        olds, news = ([Path(path) for path in ([paths] if key == "init_from" else paths)] for paths in (old, new))
        pairs = zip(olds, news, strict=False)
        return len(olds) == len(news) and all(a == b or (a.name == b.name and not a.exists()) for a, b in pairs)
    folders = r"""[^"]*[/\\](?=[^"/\\]*\.py[:"])|(?<=unity:)[^"]*[/\\]"""
    first, second = (json.dumps(value, ensure_ascii=False) for value in (old, new))
    if key.startswith("env_kwargs."):
        return first == second
    return re.sub(folders, "", first) == re.sub(folders, "", second)
