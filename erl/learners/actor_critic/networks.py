"""The learner's networks and optimiser state, in flat tensors that every engine updates in place."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from erl.kernels.optimiser import BETA1, BETA2, EPSILON
from erl.learners.actor_critic.config import ActorCriticConfig
from erl.nets import flat
from erl.nets.team import TeamNetwork

BuildCritic = Callable[[int, int], nn.Module]
"""From the widths of the features and the action to a module that takes the two."""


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
        if clip:
            grad = grad * (clip / (grad.norm() + 1e-6)).clamp(max=1)
        steps = self.steps.add_(1).float()
        first, second = self.moments
        first.lerp_(grad, 1 - BETA1)
        second.mul_(BETA2).addcmul_(grad, grad, value=1 - BETA2)
        spread = (second / (1 - BETA2**steps)).sqrt_().add_(EPSILON)
        self.params.mul_(1 - lr * decay).addcdiv_(first * (lr / (1 - BETA1**steps)), spread, value=-1)

    def follow(self, tau: float | Tensor) -> None:
        """Move the target this part of the way to the parameters."""
        self.target.lerp_(self.params, tau)

    def restart(self, params: Tensor) -> None:
        self.params.copy_(params)
        self.target.copy_(params)
        self.moments.zero_()
        self.steps.zero_()


class TeamCritic(nn.Module):
    """Each agent's twin critics, of the whole team or of the agent alone."""

    def __init__(self, team: TeamNetwork, config: ActorCriticConfig, build: BuildCritic, seed: int) -> None:
        super().__init__()
        self.views = config.critic_views(team.blueprint)
        self.twins = config.critics
        widths = [(seen.stop - seen.start, done.stop - done.start) for seen, done in self.views]
        with flat.seeded(seed):
            self.critics = nn.ModuleList(build(*own) for own in widths for _ in range(self.twins))
        self.weights = flat.bind(self.to(team.genome.device), team.genome.device)

    def twin(self, agent: int, twin: int, features: Tensor, action: Tensor, *more: object) -> Tensor:
        """One critic's output, from the whole team's features and action."""
        seen, done = self.views[agent]
        return self.critics[agent * self.twins + twin](features[:, seen], action[:, done], *more)


class Networks:
    def __init__(self, team: TeamNetwork, seed: int) -> None:
        self.team = team
        self.target_team = TeamNetwork(team.blueprint, seed, team.genome.device)
        self.target_team.load_state_dict(team.state_dict())
        self.weights = {
            "actor": Weights.of(self.team.genome, self.target_team.genome),
            "encoder": Weights.of(self.team.encoding, self.target_team.encoding),
        }

    def build_critics(self, config: ActorCriticConfig, build: BuildCritic, seed: int) -> None:
        """Untrained ones, in place of any before."""
        self.critic = TeamCritic(self.team, config, build, seed + 1)
        self.target_critic = TeamCritic(self.team, config, build, seed + 1)
        self.weights["critic"] = Weights.of(self.critic.weights, self.target_critic.weights)

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """All that an update changes."""
        return {name: vars(weights) for name, weights in self.weights.items()}

    def take(self, other: "Networks") -> None:
        """Become a copy of `other`."""
        for name, tensors in other.tensors().items():
            for key, tensor in tensors.items():
                self.tensors()[name][key].copy_(tensor)
