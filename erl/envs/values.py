"""A lesson's values, set as attributes of an open env."""

import copy
import inspect
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from erl.envs.layers import SubEnvs, layers
from erl.errors import ErlError, did_you_mean
from erl.system.plain import kwargs_to_plain


def set_attributes(env: Any, values: Mapping[str, Any], only_check: bool = False) -> None:
    """A dotted name reaches into an attribute, as `cfg.level` does. A dict changes only the keys that it has."""
    for name, value in values.items():
        attribute, *path = name.split(".")
        owner = next((layer for layer in _layers(env) if _has_value(layer, attribute)), None)
        inside = SubEnvs(env) if hasattr(env, "num_envs") and not name.startswith("_") else None
        if inside is not None and inside.have(attribute):
            changed = _changed(copy.deepcopy(inside.call("get_wrapper_attr", attribute)[0]), path, value, attribute)
            if not only_check:
                inside.call("set_wrapper_attr", attribute, changed)
        elif owner is not None:
            changed = _changed(getattr(owner, attribute), path, value, attribute, only_check)
            if not only_check:
                setattr(owner, attribute, changed)
        else:
            known = [own for layer in _layers(env) for own in vars(layer) if _has_value(layer, own)]
            raise ErlError(
                f"the env has no attribute {attribute} to set.{did_you_mean(attribute, known)} "
                f"Give it one in its __init__, as in self.{attribute} = ..., and read it in reset or step."
            )


def are_equal(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """As they would be stored, since `==` doesn't compare arrays."""
    return bool(kwargs_to_plain(dict(first)) == kwargs_to_plain(dict(second)))


def overlaid(old: Any, new: Any) -> Any:
    """A copy of `new`. Where both are dicts, `old` fills in the keys that it lacks."""
    if isinstance(old, dict) and type(new) is dict:
        merged = copy.copy(old)
        merged.update({key: overlaid(old.get(key), value) for key, value in new.items()})
        return merged
    return copy.deepcopy(new)


def _changed(holder: Any, path: list[str], value: Any, name: str, only_check: bool = False) -> Any:
    """`holder`, which is called `name`, with `value` at that path inside it."""
    if not path:
        return overlaid(holder, value)
    key, *rest = path
    is_dict = isinstance(holder, MutableMapping)
    if not (key in holder if is_dict else _has_value(holder, key)):
        known = map(str, holder) if is_dict else dir(holder)
        raise ErlError(f"the env's {name} has no {key} to set.{did_you_mean(key, known) or ' Check the name.'}")
    changed = _changed(holder[key] if is_dict else getattr(holder, key), rest, value, f"{name}.{key}", only_check)
    if not only_check:
        holder.__setitem__(key, changed) if is_dict else setattr(holder, key, changed)
    return holder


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
