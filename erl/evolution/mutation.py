"""Mutations that need nothing but the genomes."""

import math

import torch
from torch import Generator, Tensor

from erl.evolution.draws import normal, uniform
from erl.nets.architecture import Architecture


@torch.no_grad()
def ssne_mutation(
    parents: Tensor, arch: Architecture, *, rng: Generator, fraction: float = 0.1, strength: float = 0.1
) -> Tensor:
    """ERL's mutation (Khadka and Tumer, 2018). parents: [P, D].

    Three in four weight matrices have up to `fraction` of their entries drawn. Such a weight w gets noise of
    deviation `strength` |w| (90%) or 10 |w| (5%), or a fresh standard normal value (5%).
    """
    arch.check(parents)
    children, count = parents.clone(), len(parents)
    for part in arch.parts:
        if part.role != "weight":
            continue
        weights, size = children[:, part.columns], part.shape.numel()
        most = max(1, math.ceil(fraction * size))
        picked, share, rounding = uniform(3, count, 1, like=parents, rng=rng)
        drawn = (share * fraction * size + rounding).floor() * (picked < 0.75)
        # One draw gives both the entry and, in its last digits, which of the three changes it gets.
        code = torch.randint(20 * size, (count, most), generator=rng, device=rng.device).to(parents.device)
        entries = code // 20
        kind, old, noise = code - 20 * entries, weights.gather(1, entries), normal(count, most, like=parents, rng=rng)
        change = torch.where(kind == 0, noise - old, noise * old * torch.where(kind == 1, 10.0, strength).to(old))
        weights.scatter_add_(1, entries, change * (torch.arange(most, device=parents.device) < drawn))
        bound = min(1e6, torch.finfo(parents.dtype).max)
        weights.clamp_(-bound, bound)
    return children


@torch.no_grad()
def gaussian_mutation(parents: Tensor, arch: Architecture, *, rng: Generator, sigma: float = 0.05) -> Tensor:
    """Noise of deviation `sigma` on every weight and bias. parents: [P, D]."""
    arch.check(parents)
    return parents + sigma * arch.mask("weight", "bias", like=parents) * normal(*parents.shape, like=parents, rng=rng)
