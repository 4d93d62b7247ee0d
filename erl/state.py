"""The one codec between a part's state and a checkpoint, which holds only arrays and JSON values.

A part lists its state as typed fields, as a dataclass does:

    class League(Stateful):
        rating: Saved[float]
        pool: Saved[dict[int, Veteran]]

The types say how to read the values back. They may be dataclasses, named tuples, other parts, and containers of those.
"""

import dataclasses
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

T = TypeVar("T")
Saved = Annotated[T, "saved"]
"""Marks a field of a `Stateful`. It is stored under its name, without a leading underscore."""


class Stateful:
    def state_dict(self) -> dict[str, Any]:
        """A copy of its state, as NumPy arrays and JSON values in dicts and lists."""
        copies: dict[int, np.ndarray] = {}
        return {name.lstrip("_"): encode(getattr(self, name), copies) for name in _saved_fields(self)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        decoder = Decoder(self.tensor_from)
        for name, kind in _saved_fields(self).items():
            value, stored = getattr(self, name, None), state[name.lstrip("_")]
            if isinstance(value, Stateful):
                value.load_state_dict(stored)
            elif isinstance(value, list) and value and isinstance(value[0], Stateful):
                for part, part_state in zip(value, stored, strict=True):
                    part.load_state_dict(part_state)
            else:
                setattr(self, name, decoder.decode(kind, stored))

    def tensor_from(self, array: np.ndarray) -> Any:
        """A stored tensor, where this part keeps its tensors."""
        import torch  # only now: most workers never load it

        return torch.tensor(array)


def encode(value: Any, copies: dict[int, np.ndarray] | None = None) -> Any:
    """`copies` has those of the arrays met so far, so that an array which many share is stored once."""
    copies = {} if copies is None else copies
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Stateful):
        return value.state_dict()
    if isinstance(value, np.ndarray):
        if id(value) not in copies:
            copies[id(value)] = value.copy()
        return copies[id(value)]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [encode(part, copies) for part in value]
    if isinstance(value, dict):
        pairs = [[key, encode(part, copies)] for key, part in value.items()]
        return dict(pairs) if all(isinstance(key, str) for key in value) else pairs
    if dataclasses.is_dataclass(value):
        return {field.name: encode(getattr(value, field.name), copies) for field in dataclasses.fields(value)}
    tensor = value.detach().cpu()
    return (tensor.float() if tensor.element_size() == 2 else tensor).numpy().copy()  # NumPy has no bfloat16


class Decoder:
    def __init__(self, tensor_from: Callable[[np.ndarray], Any] = np.copy) -> None:
        self._tensor_from = tensor_from
        self._copies: dict[int, np.ndarray] = {}

    def decode(self, kind: Any, stored: Any) -> Any:
        """A value of the type `kind`, from what `encode` made of one."""
        origin, arguments = get_origin(kind), get_args(kind)
        if stored is None:
            return None
        if origin in (Union, UnionType):
            return self.decode(next(option for option in arguments if option is not NoneType), stored)
        if origin is dict:
            return {key: self.decode(arguments[1], value) for key, value in dict(stored).items()}
        if origin is list or (origin is tuple and arguments[-1] is Ellipsis):
            return origin(self.decode(arguments[0], value) for value in stored)
        if origin is tuple:
            return tuple(map(self.decode, arguments, stored))
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            return kind(**{name: self.decode(_field_types(kind)[name], value) for name, value in stored.items()})
        if isinstance(kind, type) and issubclass(kind, tuple):
            return kind(*map(self.decode, _field_types(kind).values(), stored))
        if getattr(kind, "__module__", "") == "torch":
            return self._tensor_from(stored)
        return encode(stored, self._copies)  # which copies plain data


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _saved_fields(part: Stateful) -> dict[str, Any]:
    fields = {}
    for base in reversed(type(part).__mro__):
        for name, hint in vars(base).get("__annotations__", {}).items():
            if getattr(hint, "__metadata__", ()) == ("saved",):
                fields[name] = get_args(hint)[0]
    return fields
