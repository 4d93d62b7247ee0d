"""Spaces as JSON descriptions. They are read by duck typing, so the old `gym`'s work as Gymnasium's do."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from erl.errors import ErlError

Description = dict[str, Any]
Path = tuple[str | int, ...]
_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")


def _bound(values: Any) -> Any:
    """One number where all entries agree. JSON has no infinity, so that is a string."""
    flat = [value if np.isfinite(value) else str(value) for value in np.asarray(values).reshape(-1).tolist()]
    return flat[0] if len(set(flat)) == 1 else flat


def describe(space: Any, path: Path = ()) -> Description:
    kind = next((base.__name__ for base in type(space).__mro__ if base.__name__ in _KINDS), None)
    if kind == "Dict":
        return {
            "type": kind,
            "keys": list(space.spaces),
            "spaces": [describe(part, (*path, key)) for key, part in space.spaces.items()],
        }
    if kind == "Tuple":
        return {"type": kind, "spaces": [describe(part, (*path, k)) for k, part in enumerate(space.spaces)]}
    if kind is None:
        fix = f"Wrap the env so that it uses {', '.join(_KINDS)}."
        if len(path) == 1 and isinstance(path[0], str):
            fix = f"If the policy can do without it: --set 'wrappers=[{{name: DropObservation, keys: [{path[0]}]}}]'"
        where = f" under the key {path[-1]}" if path else ""
        raise ErlError(f"the space {type(space).__name__}{where} is not supported. {fix}")
    common = {"type": kind, "shape": [int(n) for n in space.shape or ()], "dtype": np.dtype(space.dtype).name}
    if kind == "Box":
        huge = 1e30  # such as the largest float32, which people write for "no bound"
        low = np.where(space.low.astype(float) < -huge, -np.inf, space.low) if space.dtype.kind == "f" else space.low
        high = np.where(space.high.astype(float) > huge, np.inf, space.high) if space.dtype.kind == "f" else space.high
        return common | {"low": _bound(low), "high": _bound(high)}
    if kind == "MultiBinary":
        return common | {"n": 2, "start": 0}
    return common | {
        "n": _bound(space.n if kind == "Discrete" else space.nvec),
        "start": _bound(getattr(space, "start", 0)),
    }


def field(leaf: Description, key: str, dtype: Any = None) -> np.ndarray:
    """A leaf's `low`, `high`, `n` or `start`, with one entry for each element."""
    return np.broadcast_to(np.array(leaf[key], dtype or leaf["dtype"]), math.prod(leaf["shape"]))


def rebuild(description: Description) -> spaces.Space[Any]:
    """The Gymnasium space of a description."""
    kind, parts = description["type"], [rebuild(part) for part in description.get("spaces", ())]
    if kind == "Dict":
        return spaces.Dict(list(zip(description["keys"], parts, strict=True)))
    if kind == "Tuple":
        return spaces.Tuple(parts)
    shape, dtype = tuple(description["shape"]), np.dtype(description["dtype"]).type
    if kind == "MultiBinary":
        return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    if kind == "Discrete":
        return spaces.Discrete(description["n"], start=description["start"])
    keys = ("low", "high") if kind == "Box" else ("n", "start")
    first, second = (field(description, key).reshape(shape).copy() for key in keys)
    return (
        spaces.Box(first, second, shape, dtype) if kind == "Box" else spaces.MultiDiscrete(first, dtype, start=second)
    )


def _children(description: Description) -> Iterator[tuple[str | int, Description]]:
    parts = description["spaces"]
    return zip(description.get("keys", range(len(parts))), parts, strict=True)


def leaves(description: Description, path: Path = ()) -> Iterator[tuple[Path, Description]]:
    """The spaces inside any Dicts and Tuples, in order, each with the keys that lead to it."""
    if "spaces" not in description:
        yield path, description
        return
    for key, part in _children(description):
        yield from leaves(part, (*path, key))


def holds_only_flags(description: Description) -> bool:
    """Whether each number of its row is 0 or 1. Discrete values are stored one-hot."""
    boxes = (leaf for _, leaf in leaves(description) if leaf["type"] == "Box")
    return all(np.dtype(box["dtype"]).kind != "f" and (box["low"], box["high"]) == (0, 1) for box in boxes)


def assemble(description: Description, leaf: Callable[[], Any]) -> Any:
    """A value of the space, with `leaf()` called for each of its leaves in order."""
    if "spaces" not in description:
        return leaf()
    parts = {key: assemble(part, leaf) for key, part in _children(description)}
    return parts if description["type"] == "Dict" else tuple(parts.values())


def stack(space: spaces.Space[Any], values: list[Any]) -> Any:
    """Values of a space as one batch, the way vector envs take them."""
    batch: Any = create_empty_array(space, len(values))
    return concatenate(space, values, batch)


def path_name(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)
