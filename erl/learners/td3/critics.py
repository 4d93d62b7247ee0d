"""TD3's critics: Q(features, action) as one number."""

import torch
from torch import Tensor, nn

from erl.learners.td3.config import TD3Config
from erl.nets.actors import mlp
from erl.nets.factories import build_module, check_output, unit_box


class Critic(nn.Module):
    def __init__(self, inputs: int, config: TD3Config) -> None:
        super().__init__()
        self.layers = mlp([inputs, *config.critic_hidden, 1], config.critic_activation, config.critic_layer_norm)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.layers(torch.cat([features, action], dim=1))


def build_critic(config: TD3Config, features: int, action: int) -> nn.Module:
    if config.critic_factory is None:
        return Critic(features + action, config)
    spaces = unit_box(features, float("inf")), unit_box(action)
    module = build_module("learner.critic_factory", config.critic_factory, *spaces)
    check_output("learner.critic_factory", module, [(features,), (action,)], [(), (1,)])
    return module
