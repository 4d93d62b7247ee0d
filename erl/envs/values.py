"""A curriculum's values, set on an open env: its attributes, or a Unity scene's environment parameters."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from erl.envs.adapters.copies import Together
from erl.envs.interface import Around
from erl.envs.layers import Copies, layers
from erl.envs.unity.slots import UnitySlots
from erl.errors import ErlError, did_you_mean
from erl.system.plain import kwargs_to_plain


def set_values(slots: Any, values: Mapping[str, Any], only_check: bool = False) -> None:
    """`slots` is a `SlotEnv` or an `ArrayEnv`. A name that the env lacks is refused."""
    if isinstance(slots, Around):
        set_values(slots.inner, values, only_check)
    elif isinstance(slots, Together):
        for copy in slots.copies:
            set_values(copy, values, only_check)
    elif isinstance(slots, UnitySlots):
        slots.scene.set_parameters(values, only_check)
    else:
        for name, value in values.items():
            _set_attribute(slots.env, name, value, only_check)


def are_equal(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """As they would be stored, since `==` doesn't compare arrays."""
    return bool(kwargs_to_plain(dict(first)) == kwargs_to_plain(dict(second)))


def _set_attribute(env: Any, name: str, value: Any, only_check: bool) -> None:
    owner = next((layer for layer in _layers(env) if _has_value(layer, name)), None)
    copies = Copies(env) if hasattr(env, "num_envs") and not name.startswith("_") else None
    if owner is None and not (copies and copies.have(name)):
        known = [own for layer in _layers(env) for own in vars(layer) if _has_value(layer, own)]
        raise ErlError(
            f"the env has no attribute {name} to set.{did_you_mean(name, known)} "
            f"Give it one in its __init__, as in self.{name} = ..., and read it in reset or step."
        )
    if only_check:
        return
    if copies and copies.have(name):
        copies.call("set_wrapper_attr", name, value)
    else:
        setattr(owner, name, value)


def _layers(env: Any) -> Iterator[Any]:
    """PettingZoo's conversions keep what they hold under other names, so the core is asked for as well."""
    yield from layers(env)
    yield from layers(getattr(env, "unwrapped", None))


def _has_value(layer: Any, name: str) -> bool:
    """Not by `hasattr`, which wrappers pass on to what they hold. Methods and private names are no values."""
    found = inspect.getattr_static(layer, name, _has_value)
    if isinstance(found, property):
        return found.fset is not None and not name.startswith("_")
    return not (name.startswith("_") or callable(found))
