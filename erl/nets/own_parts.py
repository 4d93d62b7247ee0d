"""A user's own evolver or learner: find its class, check how it is called, and save its state."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from erl.errors import ErlError, did_you_mean
from erl.plugins import IN_MEMORY, load_function

log = logging.getLogger(__name__)
_SEQUENCES = {"list": list, "tuple": tuple, "set": set}


def find_method(setting: str, given: Any, built_in: Mapping[str, type], needs: Sequence[str]) -> Callable[..., Any]:
    """The class for a built-in name, for `file.py:Class`, or the class itself. It must have the methods in `needs`."""
    if isinstance(given, str) and ":" not in given and not given.startswith(IN_MEMORY):
        if given not in built_in:
            raise ErlError(
                f"{setting} {given} is not known.{did_you_mean(given, built_in)} "
                f"Choose from {', '.join(built_in)}, or give file.py:Class."
            )
        return built_in[given]
    method = load_function(given)
    missing = [name for name in needs if isinstance(method, type) and not callable(getattr(method, name, None))]
    if missing:
        raise ErlError(f"{setting}: {method.__name__} has no method {missing[0]}. It needs {' and '.join(needs)}.")
    return method


def check_call(section: str, method: Callable[..., Any], supplied: Sequence[str], options: Mapping[str, Any]) -> None:
    """Refuse a class that can't take the `supplied` arguments, by position, and `options` by name."""
    signature = inspect.signature(method)
    try:
        signature.bind(*supplied, **options)
    except TypeError as error:
        name = getattr(method, "__name__", "the method")
        unknown = [key for key in options if key not in signature.parameters]
        hint = did_you_mean(str(unknown[0]), signature.parameters) if unknown else ""
        raise ErlError(
            f"{name} can't be called with ({', '.join([*supplied, *map(str, options)])}): {error}.{hint} "
            f"Change {section}.options, or the class."
        ) from None


class OwnState:
    """Carries what a part's `state_dict` returns through a checkpoint, which holds only arrays and JSON."""

    def __init__(self, part: Any, role: str) -> None:
        self.part = part
        self._name = type(part).__name__
        self._saves = hasattr(part, "state_dict") and hasattr(part, "load_state_dict")
        if not self._saves:
            log.warning("%s has no state_dict and load_state_dict, so a resume will restart the %s.", self._name, role)
        self.save()  # so that what can't be saved is refused before any training

    def save(self) -> Any:
        return self._encode(self.part.state_dict()) if self._saves else None

    def load(self, saved: Any) -> bool:
        """Returns whether the part took its state back."""
        if saved is None or not self._saves:
            return False
        self.part.load_state_dict(_decode(saved))
        return True

    def _encode(self, value: Any) -> Any:
        """Anything but a plain value becomes [its kind, its content]."""
        if isinstance(value, torch.Tensor):
            return ["tensor", value.detach().cpu().numpy().copy()]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            return ["array" if isinstance(value, np.ndarray) else "scalar", np.array(value)]
        if isinstance(value, Mapping):
            return ["dict", [[self._encode(key), self._encode(part)] for key, part in value.items()]]
        for kind, sequence in _SEQUENCES.items():
            if isinstance(value, sequence):
                return [kind, [self._encode(part) for part in value]]
        if value is None or isinstance(value, bool | int | float | str):
            return value
        raise ErlError(
            f"{self._name}.state_dict() holds a {type(value).__name__}, which can't be saved without pickle. Return "
            "only tensors, arrays, numbers and text, in dicts and lists. For a module, return its state_dict()."
        )


def _decode(saved: Any) -> Any:
    if not isinstance(saved, list):
        return saved
    kind, content = saved
    if kind == "tensor":
        return torch.tensor(content)
    if kind == "array":
        return np.array(content)
    if kind == "scalar":
        return content[()]
    if kind == "dict":
        return {_decode(key): _decode(part) for key, part in content}
    return _SEQUENCES[kind](map(_decode, content))
