"""The losses, as pure functions of tensors."""

import math

import torch
from torch import Tensor, nn


def td_target(reward: Tensor, discount: Tensor, next_q: Tensor) -> Tensor:
    """r + discount * min Q', the clipped double-Q target (Fujimoto et al., 2018).

    reward, discount: [B]; next_q: [critics, B]. The discount carries termination and the number of steps.
    """
    return reward + discount * next_q.amin(dim=0)


def critic_loss(error: Tensor, weight: Tensor, huber: float) -> Tensor:
    """Half the squared error, linear beyond `huber`. error: [critics, B]; weight: [B]."""
    if math.isinf(huber):
        each = 0.5 * error.square()
    else:
        each = nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=huber)
    return (each * weight).mean(dim=1).sum()


def actor_loss(action: Tensor, slope: Tensor, raw: Tensor, penalty: float | Tensor) -> Tensor:
    """The deterministic policy gradient (Lillicrap et al., 2016), with a penalty against saturation.

    All are [B, action]. `slope` is dQ/da at `action`, a constant here.
    """
    return (penalty * raw.square() - slope * action).sum(dim=1).mean()
