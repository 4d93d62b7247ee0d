"""A user's keyword arguments as data that JSON and YAML hold, and back with their types. Reading runs no code."""

import json
import os
import zlib
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from erl.errors import ErlError
from erl.plugins import IN_MEMORY, reference_to

_MOST_VALUES, _MOST_CHARACTERS, _MOST_DEPTH = 45_000, 800_000, 30  # so that the config stays within its limits
_NUMPY_KINDS = "biufU"


def _array(data: Mapping[str, Any]) -> np.ndarray:
    dtype = np.dtype(data["dtype"])
    if dtype.kind not in _NUMPY_KINDS or dtype.itemsize > 4096:
        raise ValueError(f"{dtype} is not a dtype that is stored")
    return np.array(data["values"], dtype).reshape(data["shape"])


_READERS: dict[str, Callable[[Any], Any]] = {
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
    "$dict": dict,
    "$path": Path,
    "$bytes": bytes.fromhex,
    "$float": float,
    "$complex": complex,
    "$range": lambda bounds: range(*bounds),
    "$ndarray": _array,
    "$numpy": lambda data: _array(data)[()],
}


class _NotData(Exception):
    """Only the program that made this value can supply it."""


def is_tagged(value: Any) -> bool:
    """Whether it is a mapping such as `{"$tuple": [2, 3]}`, which stands for one value."""
    return isinstance(value, dict) and len(value) == 1 and next(iter(value)) in _READERS


def kwargs_to_plain(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """An argument that holds an object, or is too large to store, becomes a text that starts with IN_MEMORY."""
    return {key: _argument(value) for key, value in kwargs.items()}


def from_plain(value: Any) -> Any:
    """The inverse of `kwargs_to_plain`, for all of the arguments or for one."""
    if type(value) is list:
        return [from_plain(part) for part in value]
    if type(value) is not dict:
        return value
    if not is_tagged(value):
        return {key: from_plain(part) for key, part in value.items()}
    ((tag, data),) = value.items()
    try:
        return _READERS[tag](from_plain(data))
    except (TypeError, ValueError, LookupError, OverflowError) as error:
        raise ErlError(f"{value!r:.60} is not a sound {tag[1:]} ({error}). See docs/formats.md.") from None


def untyped(value: Any) -> Any:
    """For showing: sequences as lists, paths as text, and other objects by name."""
    if isinstance(value, dict):
        return {key if isinstance(key, int) else str(key): untyped(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [untyped(part) for part in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if value is None or type(value) in (bool, int, float) else reference_to(value)


def is_deeper(value: Any, levels: int) -> bool:
    """Whether `value` holds something over `levels` containers down."""
    if levels < 0:
        return True
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(is_deeper(part, levels - 1) for part in value)


def _argument(value: Any) -> Any:
    try:
        plain = _to_plain(value)
    except _NotData:
        return _stand_in(value)
    text = json.dumps(plain)
    values = sum(map(text.count, (", ", "[", "{", '": ')))
    if values > _MOST_VALUES or len(text) > _MOST_CHARACTERS or is_deeper(plain, _MOST_DEPTH):
        return _stand_in(value)
    return plain


def _stand_in(value: Any) -> str:
    """Its name; and for a container a checksum, so that a resume notices other contents."""
    name = reference_to(value) if not isinstance(value, str) else type(value).__name__
    name = name if name.startswith(IN_MEMORY) else f"{IN_MEMORY} {name}"
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return f"{name} {zlib.crc32(value.tobytes()):08x}"
    if isinstance(value, dict | list | tuple | str):
        return f"{name} {zlib.crc32(json.dumps(untyped(value), default=str).encode()):08x}"
    return name


def _to_plain(value: Any) -> Any:
    kind = type(value)
    if kind is float and not np.isfinite(value):
        return {"$float": repr(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is list:
        return [_to_plain(part) for part in value]
    if kind is tuple:
        return {"$tuple": _to_plain(list(value))}
    if kind in (set, frozenset):
        return {f"${kind.__name__}": sorted(map(_to_plain, value), key=repr)}
    if kind in (dict, OrderedDict):
        if all(type(key) is str for key in value):
            return {key: _to_plain(part) for key, part in value.items()}
        return {"$dict": [_to_plain(list(pair)) for pair in value.items()]}
    if kind is np.ndarray or isinstance(value, np.generic):
        return {"$ndarray" if kind is np.ndarray else "$numpy": _array_to_plain(np.asarray(value))}
    if isinstance(value, Path):
        return {"$path": str(value)}
    if kind is bytes:
        return {"$bytes": value.hex()}
    if kind is complex:
        return {"$complex": repr(value)}
    if kind is range:
        return {"$range": [value.start, value.stop, value.step]}
    raise _NotData


def _array_to_plain(array: np.ndarray) -> dict[str, Any]:
    if array.dtype.kind not in _NUMPY_KINDS or array.size > _MOST_VALUES:
        raise _NotData
    return {"dtype": str(array.dtype), "shape": list(array.shape), "values": _to_plain(array.ravel().tolist())}
