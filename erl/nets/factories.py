"""A user's own modules: call their factory, explain what is wrong with one, and set its mode."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from erl.errors import ErlError
from erl.plugins import load_function

Shape = tuple[int, ...]


def unit_box(width: int | Shape, high: float = 1.0, low: float | None = None) -> Any:
    from gymnasium.spaces import Box  # here, so that the operators can be imported without Gymnasium

    return Box(-high if low is None else low, high, (width,) if isinstance(width, int) else width, np.float32)


def build_module(setting: str, factory: str | Callable[..., Any], *spaces: Any) -> nn.Module:
    try:
        module = load_function(factory)(*spaces)
    except TypeError as error:
        raise ErlError(f"{setting} can't be called with ({', '.join(map(str, spaces))}): {error}.") from None
    if not isinstance(module, nn.Module):
        raise ErlError(f"{setting} returned a {type(module).__name__}. It should return a torch.nn.Module.")
    return deterministic(module.float())


def check_output(setting: str, module: nn.Module, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> None:
    """Run `module` on a batch of each of `inputs`. Its result must be a batch of one of `outputs`."""

    def shown(shapes: Sequence[Shape], joint: str) -> str:
        return joint.join(f"[{', '.join(map(str, ('B', *shape)))}]" for shape in shapes)

    wanted = f"It should map {shown(inputs, ' and ')} to {shown(outputs, ' or ')}."
    try:
        with torch.no_grad():
            shape = tuple(module(*(torch.zeros(2, *shape) for shape in inputs)).shape)
    except (RuntimeError, TypeError, AttributeError, ValueError) as error:
        raise ErlError(f"the module of {setting} fails on a batch: {error}. {wanted}") from None
    if shape not in [(2, *output) for output in outputs]:
        raise ErlError(f"the module of {setting} returns {shown([shape[1:]], '')}. {wanted}")


def deterministic(module: nn.Module) -> nn.Module:
    """`module` in evaluation mode, such that it can still be differentiated on a GPU.

    cuDNN backpropagates through a recurrent layer only in training mode, so those stay in it, with no dropout.
    """
    for layer in module.eval().modules():
        if isinstance(layer, nn.RNNBase):
            layer.train()
            layer.dropout = 0.0
    return module
