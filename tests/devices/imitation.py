"""CPU tensors that claim to be on a GPU, and that refuse what a real one would.

It shows nothing of cuDNN, of real capture or of speed.
"""

import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from tests.devices.dispatch import Dispatched

MAY_MIX = {"copy_", "__getitem__", "__setitem__", "_has_compatible_shallow_copy_type", "__set__", "_parse_to"}
WAITS = {"item", "tolist", "cpu", "nonzero", "unique", "equal", "__bool__", "__float__", "__int__", "__index__"}


def storage_of(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def gpu_of(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(storage_of(tensor), "gpu", None)


def as_gpu(device):
    if isinstance(device, str | torch.device) and str(device).startswith("cuda"):
        return torch.device("cuda", torch.device(device).index or 0)
    return None


def placed(result, gpu):
    for tensor in tree_leaves(result):
        if isinstance(tensor, torch.Tensor):
            storage_of(tensor).gpu = gpu
    return result


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.gpu = as_gpu(device)

    @property
    def device(self):
        return self.gpu or torch.device("cpu")


class ImitatedCuda(TorchFunctionMode):
    is_capturing = False

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        gpus = [gpu_of(tensor) for tensor in tensors]
        gpu = next(filter(None, gpus), None)
        if name == "__get__" and gpu:
            claims = {"device": gpu, "is_cuda": True, "is_cpu": False}
            if (attribute := function.__self__.__name__) in claims:
                return claims[attribute]
        if name in ("_parse_to", "device"):
            return function(*args, **kwargs)
        if gpu and self.is_capturing and name in WAITS:
            raise RuntimeError("operation not permitted when stream is capturing")
        if gpu and name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {gpu} device type tensor to numpy")
        if gpu and name == "__dlpack__" and gpu.index:
            raise BufferError("Can't export tensors on a different CUDA device index")
        if name in ("to", "cuda", "cpu") or kwargs.get("device") is not None:
            return self._move(function, args, kwargs, gpus[0] if gpus else None)
        if name.startswith("new_") or name.endswith(("_like", "_as")):
            gpu = gpus[-1 if name == "type_as" else 0]
        elif gpu and not all(own == gpu or not tensor.ndim for tensor, own in zip(tensors, gpus, strict=True)):
            if name not in MAY_MIX or (name.endswith("item__") and not gpus[0]):
                raise RuntimeError(f"{name}: expected all tensors to be on the same device")
            if self.is_capturing:
                raise RuntimeError(f"{name}: a copy from the host can't be captured")
            gpu = gpus[0]
        self._check_generator(kwargs, gpu)
        result = function(*args, **kwargs)
        return placed(result, gpu) if gpu else result

    def _move(self, function, args, kwargs, source):
        """Also makes new tensors."""
        named = [own for own in [*args[1:], kwargs.get("device")] if isinstance(own, str | torch.device | torch.Tensor)]
        target = {"cuda": as_gpu("cuda"), "cpu": None}.get(function.__name__, source)
        for own in named[-1:]:
            target = gpu_of(own) if isinstance(own, torch.Tensor) else as_gpu(own)
        self._check_generator(kwargs, target)
        is_copy = function.__name__ in ("to", "cuda", "cpu", "tensor", "as_tensor") and source != target
        if is_copy and self.is_capturing:
            raise RuntimeError("a copy from the host can't be captured")
        args, kwargs = tree_map(lambda own: "cpu" if as_gpu(own) else own, (args, kwargs))
        result = args[0] if function.__name__ == "cuda" else function(*args, **kwargs)
        return placed(result.clone() if is_copy else result, target)

    def _check_generator(self, kwargs, gpu):
        if kwargs.get("generator") is not None and getattr(kwargs["generator"], "gpu", None) != gpu:
            raise RuntimeError("the generator is on another device")


class Streams:
    """`graph` leaves its stream only if the capture ends well, as PyTorch's does."""

    def __init__(self, mode):
        self.mode, self.current = mode, self.new()

    def new(self):
        return SimpleNamespace(wait_stream=lambda _: None, identity=object())

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def graph(self, graph, stream=None, capture_error_mode="global"):
        graph.replay = sys._getframe(2).f_locals["function"]
        before, self.current, self.mode.is_capturing = self.current, stream or self.new(), True
        try:
            with Dispatched() as dispatched:
                yield
            if dispatched.uncapturable:
                raise RuntimeError(f"{dispatched.uncapturable[0]}: operation not permitted when stream is capturing")
        except RuntimeError:
            raise RuntimeError("operation failed due to a previous error during capture")  # noqa: B904
        finally:
            self.mode.is_capturing = False
        self.current = before


@contextmanager
def imitated_cuda():
    mode = ImitatedCuda()
    streams, gpu = Streams(mode), SimpleNamespace(name="imitated", total_memory=2**34, major=9, minor=0)
    functions = {
        "is_available": lambda: True,
        "device_count": lambda: 2,
        "get_device_properties": lambda _: gpu,
        "device": nullcontext,
        "Stream": streams.new,
        "CUDAGraph": SimpleNamespace,
        "current_stream": lambda: streams.current,
        "stream": streams.stream,
        "graph": streams.graph,
        "is_current_stream_capturing": lambda: mode.is_capturing,
        "get_sync_debug_mode": lambda: 2 * mode.is_capturing,
        "set_sync_debug_mode": lambda level: setattr(mode, "is_capturing", level == "error"),
    }
    with pytest.MonkeyPatch.context() as patch, mode:
        for name, function in functions.items():
            patch.setattr(torch.cuda, name, function)
        patch.setattr(torch, "Generator", Generator)
        yield
