"""A policy's chances and its loss, as pure functions of tensors."""

import torch
from torch import Tensor

from erl.kernels.policy_gradient import FARTHEST_TAIL, LOG_ROOT_TWO_PI
from erl.specs import AgentSpec, spans


def clipped_gaussian(mean: Tensor, log_std: Tensor, action: Tensor) -> Tensor:
    """The log chance of clip(N(mean, std), -1, 1). A bound has all the mass beyond it (Fujita and Maeda, 2018).

    mean, action: [B, values]; log_std: [values].
    """
    z = (action - mean) / log_std.exp()
    inside = -0.5 * z.square() - log_std - LOG_ROOT_TWO_PI
    beyond = torch.special.log_ndtr(-(z * action).clamp(max=FARTHEST_TAIL))
    return torch.where(action.abs() < 1, inside, beyond).sum(dim=1)


def chance_and_entropy(
    raw: Tensor, log_std: Tensor, action: Tensor, mask: Tensor, agent: AgentSpec
) -> tuple[Tensor, Tensor]:
    """An action's log chance [B], and the policy's entropy [B] before clipping. raw, action, mask: [B, action]."""
    values = slice(agent.continuous)
    log_chance = clipped_gaussian(raw[:, values].tanh(), log_std, action[:, values])
    entropy = (log_std + 0.5 + LOG_ROOT_TWO_PI).sum().expand(len(raw))
    for branch in spans(agent.branches, agent.continuous):
        allowed = mask[:, branch]
        log_chances = raw[:, branch].masked_fill(~allowed, -1e30).log_softmax(dim=1).masked_fill(~allowed, 0)
        log_chance = log_chance + (log_chances * action[:, branch]).sum(dim=1)
        entropy = entropy - (log_chances.exp() * log_chances).sum(dim=1)
    return log_chance, entropy


def mean_of(values: Tensor, acting: Tensor) -> Tensor:
    """Over the steps [B, N] at which an agent acted."""
    return (values * acting).sum() / acting.sum()


def standardised(advantage: Tensor, acting: Tensor) -> Tensor:
    centred = advantage - mean_of(advantage, acting)
    variance = (centred.square() * acting).sum() / (acting.sum() - 1).clamp(min=1)
    return centred / (variance.sqrt() + 1e-8)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's loss for each step (Schulman et al., 2017). At a ratio of 1 its gradient is that of -log π A."""
    ratio = log_ratio.clamp(max=80).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)
