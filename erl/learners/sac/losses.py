"""SAC's distributions and entropies, as pure functions of tensors."""

import math

import torch
from torch import Tensor, nn

from erl.kernels.stochastic import LOG_STD_MIDDLE, LOG_STD_REACH


def gaussian_draw(mean: Tensor, spread: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """A draw before tanh, and -log π of its tanh (Haarnoja et al., 2018). All are [B, continuous values]."""
    log_std = LOG_STD_MIDDLE + LOG_STD_REACH * spread.tanh()
    drawn = mean + log_std.exp() * noise
    log_slope = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))  # log(1 - tanh²)
    return drawn, 0.5 * (noise.square() + math.log(2 * math.pi)) + log_std + log_slope


def choice_surplus(logits: Tensor, allowed: Tensor, target: float) -> Tensor:
    """[B]: a branch's entropy, less `target` of the most that its allowed options could have. Both are [B, options]."""
    log_chance = logits.masked_fill(~allowed, -1e30).log_softmax(dim=1)
    entropy = -(log_chance.exp() * log_chance * allowed).sum(dim=1)
    return entropy - target * allowed.sum(dim=1).clamp(min=1).log()


def trust(means: Tensor, pessimism: float) -> Tensor:
    """Weights [critics, B] for those means: the lowest gets `pessimism`, and all share the rest."""
    critics = torch.arange(len(means), device=means.device)
    return (1 - pessimism) / len(means) + pessimism * (means.argmin(dim=0) == critics[:, None])


def project(chance: Tensor, atoms: Tensor, reward: Tensor, discount: Tensor) -> Tensor:
    """Move each atom z to reward + discount z, and split its mass between the two nearest (Bellemare et al., 2017).

    chance: [B, atoms]; reward, discount: [B].
    """
    moved = (reward[:, None] + discount[:, None] * atoms).clamp(atoms[0], atoms[-1])
    nearness = 1 - (moved[:, :, None] - atoms).abs() / (atoms[1] - atoms[0])
    return (chance[:, :, None] * nearness.clamp(min=0)).sum(dim=1)
