"""The arrays of an env with many slots: NumPy's on the host, or tensors on a device."""

from typing import Any

import numpy as np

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
        return np.array(values if isinstance(values, np.ndarray | np.generic) else self.get(values), dtype)

    def get(self, values: Any) -> np.ndarray:
        """On the host."""
        if hasattr(values, "detach"):
            return values.detach().cpu().numpy()
        if not _is_foreign(values):
            return np.asarray(values)
        place = arrays_for(values)  # NumPy imports only what the CPU can read
        return np.from_dlpack(values) if place.on_host else self.get(place.xp.from_dlpack(values))


HOST = Arrays()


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
