"""The interface of an env with many slots: all of them step at once, as arrays on the host or on a device."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from erl.envs.base import Row
from erl.specs import EnvSpec

Array = Any
"""A NumPy array, or a tensor where the env lives on a device. Its first axis is the slots, S."""
_DLPACK_HOST = 1


class Arrays:
    """NumPy. Code that goes through `xp`, `put` and `get` runs on `Tensors` too."""

    xp: Any = np
    device = "cpu"
    on_host = True
    """Whether values can be read without waiting for a device."""

    def put(self, values: Any, dtype: str, wait: bool = True) -> Array:
        """A copy, from any library's array. Unless it has to `wait`, the host goes on while a device fetches it."""
        return np.array(self.get(values), dtype)

    def get(self, values: Any) -> np.ndarray:
        """On the host."""
        if hasattr(values, "detach"):
            return values.detach().cpu().numpy()
        if not _is_foreign(values):
            return np.asarray(values)
        place = arrays_for(values)  # NumPy imports only what the CPU can read
        return np.from_dlpack(values) if place.on_host else self.get(place.xp.from_dlpack(values))


class Tensors(Arrays):
    on_host = False

    def __init__(self, device: str) -> None:
        import torch  # only now: most workers never load it

        self.xp = torch
        self.device = device

    def put(self, values: Any, dtype: str, wait: bool = True) -> Array:
        torch = self.xp
        tensor = torch.from_dlpack(values) if _is_foreign(values) else torch.as_tensor(values)
        return tensor.detach().to(self.device, getattr(torch, dtype), non_blocking=not wait, copy=True)


def _is_foreign(values: Any) -> bool:
    return hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray) and not hasattr(values, "detach")


def arrays_for(sample: Any) -> Arrays:
    """Those of the place where an env's observation lies."""
    if hasattr(sample, "detach"):  # DLPack refuses a tensor that isn't on the current GPU
        return Arrays() if sample.device.type == "cpu" else Tensors(str(sample.device))
    if not hasattr(sample, "__dlpack_device__") or sample.__dlpack_device__()[0] == _DLPACK_HOST:
        return Arrays()
    import torch

    return Tensors(str(torch.from_dlpack(sample).device))


class Tick(NamedTuple):
    """What came of the last actions, and what the slots see now. Its arrays are never changed afterwards.

    Slots needn't keep in step. One with no news keeps its row, and gets its last action again.
    """

    stepped: Array  # [S]: an action has had its result, which the next four are
    outcome: Row  # an episode's final observation, if it is `done`
    reward: Array  # [S, N]
    terminated: Array  # [S, N]
    done: Array  # [S]

    deciding: Array  # [S]: it wants an action for `row`
    row: Row
    acting: Array  # [S, N]
    begins: Array  # [S]: the row opens an episode of ours
    first: Array  # [S]: the env's own episode starts there too, so a job can have it

    held: Array | None = None  # [S, action]: the columns of agents that go on with their last action
    lost: Array | None = None  # [S]: its episode has ended with no last word
    spoilt: Array | None = None  # [S]: an image of the outcome was not finite
    behavior: Array | None = None  # [S, n]: the outcome's, or NaN
    success: Array | None = None  # [S]: 1 or 0, or NaN where the env says nothing
    unseen: Array | None = None  # [S]: a time limit has hidden the outcome, so there is nothing to bootstrap from


@runtime_checkable
class ArrayEnv(Protocol):
    spec: EnvSpec
    slots: int
    arrays: Arrays
    can_restart: bool
    """Whether single slots can be reset, each with a seed of its own."""

    @property
    def time_limit(self) -> int | None: ...

    def set_time_limit(self, steps: int) -> None: ...

    def reset(self, seed: int) -> Tick:
        """Abandon every slot's episode."""

    def restart(self, which: np.ndarray, seeds: list[int | None]) -> Row:
        """Reset the slots `which` [S], if it `can_restart`. Only their rows of the result count."""

    def step(self, actions: Array) -> Tick:
        """actions: [S, action]."""

    def take_stats(self) -> dict[str, float]:
        """The env's own numbers since the last call."""

    def close(self) -> None: ...


def merged(xp: Any, which: Array, new: Row, old: Row) -> Row:
    """The rows of `new` in the slots `which` [S], and of `old` elsewhere."""
    return Row(*(xp.where(which[:, None], own, other) for own, other in zip(new, old, strict=True)))
