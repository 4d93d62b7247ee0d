"""A module's trainable parameters as one flat tensor."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def trainable(module: nn.Module) -> list[nn.Parameter]:
    """Tied parameters once, frozen ones not at all."""
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in trainable(module))


def bind(module: nn.Module, device: torch.device | str) -> Tensor:
    """Make the module's trainable parameters views of one new tensor, and return it."""
    parameters = trainable(module)
    flat = torch.cat([torch.empty(0, device=device), *(p.detach().reshape(-1) for p in parameters)])
    rebind(module, flat)
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            vars(layer)["flatten_parameters"] = _stay_bound
            warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous chunk")
    return flat


def _stay_bound() -> None:
    """Under cuDNN, `flatten_parameters` would move a layer's weights out of the tensor that is trained."""


def rebind(module: nn.Module, flat: Tensor) -> None:
    """Make the parameters views of `flat` again, keeping their values, after code that may have replaced their data."""
    parameters = trainable(module)
    for parameter, view in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
        parameter.data = view.view_as(parameter).copy_(parameter.data)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Modules draw their first weights from the global generator. Lend it a seed, then put it back."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
