"""A stochastic policy around the deterministic actor, and a value function of the whole team."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from erl.learners.networks import Weights
from erl.learners.policy_gradient.config import PolicyGradientConfig
from erl.learners.policy_gradient.losses import chance_and_entropy
from erl.learners.valued import ValuedNetworks
from erl.nets import flat
from erl.nets.team import TeamNetwork
from erl.replay import Replay
from erl.specs import EnvSpec, spans


class Done(NamedTuple):
    """What was done at B steps."""

    action: Tensor  # [B, action]
    mask: Tensor  # [B, action]
    acting: Tensor  # [B, N]

    @classmethod
    def at(cls, rows: Tensor, replay: Replay) -> "Done":
        action, mask = replay.columns["action"][rows], replay.columns["mask"][rows]
        allowed = mask if mask.shape[1] else torch.ones_like(action, dtype=torch.bool)
        return cls(action, allowed, replay.columns["remaining"][rows] > 0)


@torch.no_grad()
def make_orthogonal(network: nn.Sequential, last_gain: float, seed: int) -> None:
    """New weights, as policy gradients like them (Engstrom et al., 2020)."""
    layers = [layer for layer in network if isinstance(layer, nn.Linear)]
    with flat.seeded(seed):
        for layer in layers:
            gain = last_gain if layer is layers[-1] else math.sqrt(2)
            layer.weight.copy_(nn.init.orthogonal_(torch.empty(layer.weight.shape), gain))
            layer.bias.zero_()


def chances(team: TeamNetwork, log_std: Tensor, features: Tensor, done: Done) -> tuple[Tensor, Tensor]:
    """Each agent's log chance of its action, and its entropy: [B, N]. log_std: [all agents' continuous values]."""
    spec, results = team.spec, []
    deviations = spans(agent.continuous for agent in spec.agents)
    for i, (agent, own) in enumerate(zip(spec.agents, spec.action_columns, strict=True)):
        raw = team.actor(i)(features[:, team.blueprint.feature_columns[i]])
        results.append(chance_and_entropy(raw, log_std[deviations[i]], done.action[:, own], done.mask[:, own], agent))
    log_chances, entropies = zip(*results, strict=True)
    return torch.stack(log_chances, dim=1), torch.stack(entropies, dim=1)


def continuous_columns(spec: EnvSpec) -> np.ndarray:
    """[action] bool."""
    return np.concatenate([np.arange(agent.action) < agent.continuous for agent in spec.agents])


class PolicyNetworks(ValuedNetworks):
    def __init__(self, team: TeamNetwork, config: PolicyGradientConfig, seed: int) -> None:
        super().__init__(team, config, seed)
        make_orthogonal(self.value, last_gain=1.0, seed=seed)
        self.log_std = team.genome.new_full([continuous_columns(team.spec).sum()], math.log(config.deviation))
        self.weights["log_std"] = Weights.of(self.log_std, self.log_std.clone())
