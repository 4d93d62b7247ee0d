"""Each agent's critics: Q(features, action), of the whole team or of the agent alone."""

import torch
from torch import Tensor, nn

from erl.learners.td3.config import TD3Config
from erl.nets import flat
from erl.nets.actors import mlp
from erl.nets.blueprint import Blueprint
from erl.nets.factories import build_module, check_output, unit_box


class Critic(nn.Module):
    def __init__(self, inputs: int, config: TD3Config) -> None:
        super().__init__()
        self.layers = mlp([inputs, *config.critic_hidden, 1], config.activation, config.critic_layer_norm)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.layers(torch.cat([features, action], dim=1))


def _build(view: tuple[slice, slice], config: TD3Config) -> nn.Module:
    features, action = (span.stop - span.start for span in view)
    if config.critic_factory is None:
        return Critic(features + action, config)
    spaces = unit_box(features, float("inf")), unit_box(action)
    module = build_module("learner.critic_factory", config.critic_factory, *spaces)
    check_output("learner.critic_factory", module, [(features,), (action,)], [(), (1,)])
    return module


class TeamCritic(nn.Module):
    def __init__(self, blueprint: Blueprint, config: TD3Config, seed: int, device: torch.device) -> None:
        super().__init__()
        self.views, self.twins = config.critic_views(blueprint), config.critics
        with flat.seeded(seed):
            self.critics = nn.ModuleList(_build(view, config) for view in self.views for _ in range(self.twins))
        self.weights = flat.bind(self.to(device), device)

    def value(self, agent: int, features: Tensor, action: Tensor, twin: int = 0) -> Tensor:
        """[B], from the whole team's features and action."""
        seen, done = self.views[agent]
        return self.critics[agent * self.twins + twin](features[:, seen], action[:, done]).reshape(-1)

    def forward(self, agent: int, features: Tensor, action: Tensor) -> Tensor:
        """[critics, B]."""
        return torch.stack([self.value(agent, features, action, twin) for twin in range(self.twins)])
