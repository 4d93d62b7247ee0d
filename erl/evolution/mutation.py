"""Mutations that need nothing but the genomes, and the random tensors that every operator draws."""

import math

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from erl.errors import ErlError
from erl.nets.architecture import Architecture

NEWCOMER_GAINS = (1.0, 8.0)
"""The least and the greatest size of a random actor's outputs. Smaller ones stand still."""
_RESIZED, _RESIZED_GAINS = 0.2, (1.0, 20.0)
_TAILS = (1.0, 3.0)
"""The range of the deviation of the logarithms of the sizes that a random direction gives to features."""


def normal(*shape: int, like: Tensor, rng: Generator) -> Tensor:
    return torch.randn(shape, generator=rng, device=rng.device).to(like)


def uniform(*shape: int, like: Tensor, rng: Generator) -> Tensor:
    """Always float32: half precision is too coarse for probabilities."""
    return torch.rand(shape, generator=rng, device=rng.device).to(like.device)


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
        if part.role != arch.main_role:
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


@torch.no_grad()
def linear_mutation(
    parents: Tensor, arch: Architecture, *, rng: Generator, least: float = 0.3, most: float = 1.5
) -> Tensor:
    """A step of the actor's linear path `W`, and of nothing else. parents: [P, D].

    Its length is log-uniform from `least` to `most` times that of `W`, or of a `W` whose outputs have a size of 1 if
    that is longer. Such steps make `W` grow until it only saturates, so one child in five gets a new, random length.
    """
    arch.check(parents)
    if not arch.has_linear_path:
        raise ErlError("the mutation linear needs an actor with a linear path. Set actor.linear_path, or drop it.")
    children = parents.clone()
    for path, outputs in _linear_paths(children, arch):
        unit = outputs**0.5
        length = path.norm(dim=1, keepdim=True).clamp(min=unit)
        path += _log_uniform(least, most, path, rng) * length * _direction(path, outputs, rng)
        resized = normalize(path, dim=1) * unit * _log_uniform(*_RESIZED_GAINS, path, rng)
        path.copy_(torch.where(uniform(len(path), 1, like=path, rng=rng) < _RESIZED, resized, path))
    return children


@torch.no_grad()
def with_random_linear_path(genomes: Tensor, arch: Architecture, *, rng: Generator) -> Tensor:
    """genomes: [P, D]."""
    children = genomes.clone()
    for path, outputs in _linear_paths(children, arch):
        path.copy_(outputs**0.5 * _log_uniform(*NEWCOMER_GAINS, path, rng) * _direction(path, outputs, rng))
    return children


def _linear_paths(genomes: Tensor, arch: Architecture) -> list[tuple[Tensor, int]]:
    """A view [P, n] of each, and its number of outputs. At a length of that number's root, they have a size of 1."""
    return [(genomes[:, part.columns], part.shape[0]) for part in arch.parts if part.role == "linear path"]


def _direction(like: Tensor, outputs: int, rng: Generator) -> Tensor:
    """[P, n], of length 1. Each feature has a size of its own, with heavy tails, since a few often matter most."""
    count, features = len(like), like.shape[1] // outputs
    tails = _TAILS[0] + (_TAILS[1] - _TAILS[0]) * uniform(count, 1, 1, like=like, rng=rng)
    sizes = (tails * normal(count, 1, features, like=tails, rng=rng)).softmax(dim=2).to(like)
    return normalize((normal(count, outputs, features, like=like, rng=rng) * sizes).flatten(1), dim=1)


def _log_uniform(least: float, most: float, like: Tensor, rng: Generator) -> Tensor:
    """[P, 1]."""
    part = uniform(len(like), 1, like=like, rng=rng).to(like)
    return least ** (1 - part) * most**part
