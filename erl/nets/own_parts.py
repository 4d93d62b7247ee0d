"""A user's own evolver or learner: find its class, check how it is called, and save its state."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from erl.errors import ErlError, did_you_mean
from erl.nets import flat
from erl.plugins import IN_MEMORY, load_function
from erl.seeds import keeping_global_state, seed_globally
from erl.settings import checked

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


def prepare_call(
    section: str, method: Callable[..., Any], supplied: Mapping[str, Any], options: Mapping[str, Any]
) -> Callable[[], Any]:
    """What calls `method` with the `supplied` arguments, of which the actor is the first, and the user's `options`."""
    signature = inspect.signature(method)
    name = getattr(method, "__name__", "the method")
    for key in options.keys() & supplied.keys():
        raise ErlError(f"{section}.options holds {key}, which the run itself gives to {name}. Remove it there.")
    by_place = len(supplied) if _takes_in_order(signature, list(supplied)) else 1
    placed = list(supplied.values())[:by_place]
    named = dict(list(supplied.items())[by_place:])
    for key, value in options.items():
        wanted = declared_type(signature.parameters.get(key), value)
        named[key] = value if wanted is None else checked(value, wanted, f"{section}.options.{key}")
    try:
        signature.bind(*placed, **named)
    except TypeError as error:
        unknown = [key for key in options if key not in signature.parameters]
        hint = did_you_mean(str(unknown[0]), signature.parameters) if unknown else ""
        raise ErlError(
            f"{name} can't be called with ({', '.join([*supplied, *map(str, options)])}): {error}.{hint} "
            f"Change {section}.options, or the class."
        ) from None
    return functools.partial(method, *placed, **named)


def _takes_in_order(signature: inspect.Signature, names: Sequence[str]) -> bool:
    """Its own names for the arguments will do. Another order, or an option in the place of one, won't."""
    return all(
        parameter.name == name or (parameter.name not in names and parameter.default is parameter.empty)
        for parameter, name in zip(signature.parameters.values(), names, strict=False)
    ) and all(p.kind < p.KEYWORD_ONLY for p in list(signature.parameters.values())[: len(names)])


def declared_type(parameter: inspect.Parameter | None, value: Any) -> Any:
    """The type that a user's function asks for and `value` may lack, as far as its annotation or its default says."""
    if parameter is None or value is parameter.default or hasattr(value, "shape"):
        return None
    if parameter.annotation is parameter.empty:
        text_for_number = type(parameter.default) in (int, float) and isinstance(value, str)
        return float if text_for_number else None
    kinds: dict[str, Any] = {"bool": bool, "int": int, "float": float}
    return kinds.get(getattr(parameter.annotation, "__name__", str(parameter.annotation)))


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Lend a seed to PyTorch's, NumPy's and Python's global generators, so that a class which uses them repeats."""
    with keeping_global_state(), flat.seeded(seed):
        seed_globally(seed)
        yield


class OwnState:
    """Carries what a part's `state_dict` returns through a checkpoint, which holds only arrays and JSON."""

    def __init__(self, part: Any, role: str) -> None:
        self.part = part
        self._name = type(part).__name__
        self._saves = hasattr(part, "state_dict")
        if self._saves != hasattr(part, "load_state_dict"):
            raise ErlError(f"{self._name} has only one of state_dict and load_state_dict. Give it both, or neither.")
        self.caveats = [] if self._saves else [f"{self._name} has no state_dict, so a resume will restart the {role}."]
        """What a run should say once."""
        self.save()  # so that what can't be saved is refused before any training

    def save(self) -> Any:
        return self._encode(self.part.state_dict()) if self._saves else None

    def load(self, saved: Any) -> bool:
        """Returns whether the part took its state back."""
        if saved is None or not self._saves:
            return False
        try:
            self.part.load_state_dict(_decode(saved))
        except Exception as error:
            problem = " ".join(f"{type(error).__name__}: {error}".split())
            raise ErlError(
                f"{self._name} no longer fits the state that it saved ({problem:.300}). "
                "Change the class back, or start a new run from this one's policy with --init-from."
            ) from error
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
            f"{self._name}.state_dict() holds an object ({type(value).__name__}), which can't be saved without pickle. "
            "Return only tensors, arrays, numbers and text, in dicts and lists. For a module, return its state_dict()."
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
