"""How two configs differ, and the settings that may change during a run.

A config lists each change with its step, so it still repeats the run.
"""

import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from erl.config.layers import Layers
from erl.config.paths import with_paths
from erl.config.schema import Config
from erl.errors import ErlError
from erl.learners.methods import CANDIDATES
from erl.system.plain import is_tagged

_MAY_CHANGE = (
    *("steps", "target_return", "inherited", "baseline"),
    *("rollout.timeout", "rollout.retries", "learner.engine", "learner.threads"),
)

_FIXED_OF_LEARNER = (
    *("enabled", "method", "options", "engine", "threads", "batch_steps", "stretches", "temperature", "deviation"),
    *("critics", "critic_hidden", "critic_view", "critic_activation", "critic_layer_norm", "critic_factory"),
    *("atoms", "deviation_hidden", "soap_inputs", "value_hidden", "dueling"),
)
_CHANGEABLE = {
    "exploration": ("sigma", "scale", "wander"),
    "evolution": ("step_share", "least_share", "stall_ratio", "turn_steps", "inject_period"),
}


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
    if key.startswith("env_kwargs."):
        return json.dumps(old) == json.dumps(new)
    setting = tuple(key.split("."))
    first, second = (with_paths(setting, value, lambda path: Path("/", path.name)) for value in (old, new))
    return json.dumps(first) == json.dumps(second)


def can_change(key: str) -> bool:
    section, name, *_ = [*key.split("."), ""]
    return name not in ("", *_FIXED_OF_LEARNER) if section == "learner" else name in _CHANGEABLE.get(section, ())


def in_effect(config: Config, steps: float = math.inf) -> Config:
    """With the changes that are due once the run has made so many steps."""
    return changed(config, _due(config, steps))


def _due(config: Config, steps: float) -> list[Mapping[str, Any]]:
    return [
        change.set
        for change in sorted(config.changes, key=lambda change: change.steps)
        if change.steps <= steps and change.set
    ]


def plain_change(config: Config, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that are to replace those of `config`, checked and as plain data."""
    if not isinstance(settings, Mapping):
        raise ErlError(f'set got {settings!r:.60}. It takes a dict, as in trainer.set({{"learner.gamma": 0.98}}).')
    stored = changed(config, [settings]).model_dump(mode="json", include={"learner", *_CHANGEABLE})
    names = (str(key).split(".")[:2] for key in settings)
    return {f"{section}.{name}": stored[section][name] for section, name in names}


def changed(config: Config, changes: Sequence[Mapping[str, Any]]) -> Config:
    """The config is validated once, however many changes there are."""
    if not changes:
        return config
    layers = Layers()
    layers.add(config.model_copy(update={"changes": ()}))
    for settings in changes:
        layers.set(settings)
    new = layers.config()
    for key, value in (item for settings in changes for item in settings.items()):
        if not can_change(str(key)) or (value == "auto" and str(key).startswith("learner.")):
            raise ErlError(
                f"{key} can't change to {value!r:.60} during a run. The learner's rates, discount and other numbers "
                "that change no shape can, as can the noise's size and the population's share. Start a new run for it."
            )
    return config.model_copy(update={name: getattr(new, name) for name in ("learner", *_CHANGEABLE)})
