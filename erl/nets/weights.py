"""The learner's networks and optimiser state, in flat tensors that every engine updates in place."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from erl.nets import flat
from erl.nets.team import TeamNetwork
from erl.numerics import ADAM_BETA1, ADAM_BETA2, ADAM_EPSILON

_ADAM: dict[str, Any] = {
    "beta1": ADAM_BETA1,
    "beta2": ADAM_BETA2,
    "eps": ADAM_EPSILON,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}


def clipped(grad: Tensor, clip: float) -> Tensor:
    """With a norm of at most `clip` along its last axis, unless that is 0."""
    return grad * (clip / (grad.norm(dim=-1, keepdim=True) + 1e-6)).clamp(max=1) if clip else grad


def gradients(loss: Tensor, **parts: nn.Module | Tensor | None) -> dict[str, Tensor]:
    """Flat, for each part that has anything to train."""
    given = {name: part for name, part in parts.items() if part is not None}
    trainable = {name: [part] if isinstance(part, Tensor) else flat.trainable(part) for name, part in given.items()}
    trainable = {name: params for name, params in trainable.items() if params}
    everything = [param for params in trainable.values() for param in params]
    grads = iter(torch.autograd.grad(loss, everything, materialize_grads=True))
    return {name: torch.cat([next(grads).reshape(-1) for _ in params]) for name, params in trainable.items()}


@dataclass(frozen=True)
class Weights:
    params: Tensor  # [D]
    target: Tensor  # [D]
    moments: Tensor  # [2, D]
    steps: Tensor  # [1]

    @classmethod
    def of(cls, params: Tensor, target: Tensor) -> "Weights":
        return cls(params, target, params.new_zeros(2, len(params)), params.new_zeros(1, dtype=torch.int64))

    def descend(self, grad: Tensor, lr: float | Tensor, decay: float, clip: float = 0) -> None:
        """A step of AdamW (Loshchilov and Hutter, 2019). A `clip` above 0 bounds the gradient's norm."""
        self.move(self.adam_direction(clipped(grad, clip)), lr, decay)

    def adam_direction(self, grad: Tensor) -> Tensor:
        """Take a gradient into the moments, and return Adam's step for a learning rate of 1. It is one fused kernel."""
        direction, (first, second) = torch.zeros_like(grad), self.moments
        torch._fused_adamw_([direction], [grad], [first], [second], [], [self.steps.add_(1).float()], lr=1.0, **_ADAM)
        return direction

    def move(self, direction: Tensor, lr: float | Tensor, decay: float) -> None:
        """Along a `direction`, which it overwrites, and towards zero."""
        direction = direction.sub_(self.params, alpha=decay) if decay else direction
        self.params.add_(direction.mul_(lr))

    def follow(self, tau: float | Tensor) -> None:
        """Move the target this part of the way to the parameters."""
        self.target.lerp_(self.params, tau)

    def restart(self, params: Tensor) -> None:
        self.params.copy_(params)
        self.target.copy_(params)
        self.moments.zero_()
        self.steps.zero_()


class Networks:
    def __init__(self, team: TeamNetwork) -> None:
        self.team = team
        self.target_team = team.copy()
        self.weights = {
            "actor": Weights.of(self.team.genome, self.target_team.genome),
            "encoder": Weights.of(self.team.encoding, self.target_team.encoding),
        }

    def add(self, name: str, trained: nn.Module | Tensor, target: nn.Module | None = None) -> None:
        """Move a module, or take a tensor, to be trained under `name`."""
        device = self.team.genome.device
        params = trained if isinstance(trained, Tensor) else flat.bind(trained.to(device), device)
        self.weights[name] = Weights.of(
            params, params.clone() if target is None else flat.bind(target.to(device), device)
        )

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """All that an update changes."""
        return {name: vars(weights) for name, weights in self.weights.items()}

    def take(self, other: "Networks") -> None:
        """Become a copy of `other`."""
        for name, tensors in other.tensors().items():
            for key, tensor in tensors.items():
                self.tensors()[name][key].copy_(tensor)
