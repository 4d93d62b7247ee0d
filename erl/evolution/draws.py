"""Random tensors from a generator on any device, placed like a given tensor."""

import torch
from torch import Generator, Tensor


def normal(*shape: int, like: Tensor, rng: Generator) -> Tensor:
    return torch.randn(shape, generator=rng, device=rng.device).to(like)


def uniform(*shape: int, like: Tensor, rng: Generator) -> Tensor:
    """Always float32: half precision is too coarse for probabilities."""
    return torch.rand(shape, generator=rng, device=rng.device).to(like.device)
