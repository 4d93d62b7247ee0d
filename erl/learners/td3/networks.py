"""The learner's networks and optimiser state, in flat tensors that both engines update in place."""

from dataclasses import dataclass

import torch
from torch import Tensor

from erl.kernels.optimiser import BETA1, BETA2, EPSILON
from erl.learners.td3.config import TD3Config
from erl.learners.td3.critics import TeamCritic
from erl.nets.team import TeamNetwork


@dataclass(frozen=True)
class Weights:
    params: Tensor  # [D]
    target: Tensor  # [D]
    moments: Tensor  # [2, D]
    steps: Tensor  # [1]

    @classmethod
    def of(cls, params: Tensor, target: Tensor) -> "Weights":
        return cls(params, target, params.new_zeros(2, len(params)), params.new_zeros(1, dtype=torch.int64))

    def descend(self, grad: Tensor, lr: float | Tensor, decay: float, clip: float) -> None:
        """A step of AdamW (Loshchilov and Hutter, 2019). A `clip` above 0 bounds the gradient's norm."""
        if clip:
            grad = grad * (clip / (grad.norm() + 1e-6)).clamp(max=1)
        steps = self.steps.add_(1).float()
        first, second = self.moments
        first.lerp_(grad, 1 - BETA1)
        second.mul_(BETA2).addcmul_(grad, grad, value=1 - BETA2)
        spread = (second / (1 - BETA2**steps)).sqrt_().add_(EPSILON)
        self.params.mul_(1 - lr * decay).addcdiv_(first * (lr / (1 - BETA1**steps)), spread, value=-1)

    def restart(self, params: Tensor) -> None:
        self.params.copy_(params)
        self.target.copy_(params)
        self.moments.zero_()
        self.steps.zero_()


class Networks:
    def __init__(self, team: TeamNetwork, config: TD3Config, seed: int) -> None:
        self.team = team
        self.target_team = TeamNetwork(team.blueprint, seed, team.genome.device)
        self.target_team.load_state_dict(team.state_dict())
        self.weights = {
            "actor": Weights.of(self.team.genome, self.target_team.genome),
            "encoder": Weights.of(self.team.encoding, self.target_team.encoding),
        }
        self.build_critics(config, seed)

    def build_critics(self, config: TD3Config, seed: int) -> None:
        """Untrained ones, in place of any before."""
        blueprint, device = self.team.blueprint, self.team.genome.device
        self.critic, self.target_critic = (TeamCritic(blueprint, config, seed + 1, device) for _ in range(2))
        self.weights["critic"] = Weights.of(self.critic.weights, self.target_critic.weights)
