"""What SAC trains beside the actor: its critics, the policy's deviations and the temperatures."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from erl.kernels.batch_norm import BATCH_NORM_EPSILON, MEAN, VARIANCE
from erl.kernels.categorical import VALUE_BOUND
from erl.learners.actor_critic.networks import CriticNetworks
from erl.learners.networks import Weights
from erl.learners.sac.config import SACConfig
from erl.nets import flat
from erl.nets.actors import mlp
from erl.nets.blueprint import Blueprint
from erl.nets.team import TeamNetwork

_FIRST_SPREAD, _FIRST_WEIGHTS = 0.25, 0.1


class NormedLayer(nn.Module):
    """Linear, batch norm, ReLU. Each unit's incoming weights have a length of 1."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(outputs, inputs)))
        self.gain = nn.Parameter(torch.ones(outputs))
        self.shift = nn.Parameter(torch.zeros(outputs))
        self.rescale()

    def forward(self, x: Tensor, statistics: Tensor, measure: bool) -> Tensor:
        """statistics: [2, outputs or more]. With `measure`, the batch's own are used instead, and written there."""
        z = x @ self.weight.T
        statistics = statistics[:, : len(self.weight)]
        if measure:
            variance, mean = torch.var_mean(z, dim=0, correction=0)
            statistics.copy_(torch.stack([mean, variance]).detach())
        else:
            mean, variance = statistics[MEAN], statistics[VARIANCE]
        return torch.addcmul(self.shift, z - mean, self.gain * (variance + BATCH_NORM_EPSILON).rsqrt()).relu()

    def rescale(self) -> None:
        """Under batch norm the length changes nothing but the effective learning rate, which would shrink."""
        weight = self.weight.detach()
        weight.div_(weight.norm(dim=1, keepdim=True))


class CategoricalCritic(nn.Module):
    """It starts out expecting returns near zero.

    Targets inherit their spread from it, and narrow only by the discount. From a uniform start that takes thousands of
    updates, in which the spread drowns the small differences between actions.
    """

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(NormedLayer(*sizes) for sizes in pairwise(widths[:-1]))
        self.output = nn.Linear(widths[-2], widths[-1])
        self.output.weight.detach().mul_(_FIRST_WEIGHTS)
        self.output.bias.detach().copy_(-torch.linspace(-VALUE_BOUND, VALUE_BOUND, widths[-1]).abs() / _FIRST_SPREAD)

    def forward(self, features: Tensor, action: Tensor, statistics: Tensor, measure: bool) -> Tensor:
        """Logits [B, atoms]. statistics: [hidden layers, 2, width]."""
        x = torch.cat([features, action], dim=1)
        for k, layer in enumerate(self.hidden):
            x = layer(x, statistics[k], measure)
        return self.output(x)


def deviation_widths(blueprint: Blueprint, config: SACConfig) -> list[list[int]]:
    """Of the network beside each actor that gives its deviations. They are no part of the genome."""
    return [[blueprint.features(agent), *config.deviation_hidden, agent.action] for agent in blueprint.actors]


class SoftNetworks(CriticNetworks):
    def __init__(self, team: TeamNetwork, config: SACConfig, seed: int) -> None:
        super().__init__(team, seed)
        device, agents = team.genome.device, len(team.spec.agents)

        def critic(features: int, action: int) -> nn.Module:
            return CategoricalCritic([features + action, *config.critic_hidden, config.atoms])

        self.build_critics(config, critic, seed)
        self.atoms = torch.linspace(-VALUE_BOUND, VALUE_BOUND, config.atoms, device=device)
        layers, width = len(config.critic_hidden), max(config.critic_hidden)
        self.running = torch.zeros(agents, config.critics, layers, 2, width, device=device)
        """The running mean and variance of each critic's units."""
        self.running[..., VARIANCE, :] = 1

        with flat.seeded(seed + 2):
            heads = [mlp(widths, "relu", False) for widths in deviation_widths(team.blueprint, config)]
        for head in heads:  # the deviations start alike in every state
            nn.init.zeros_(head[-1].get_parameter("weight"))
            nn.init.zeros_(head[-1].get_parameter("bias"))
        self.deviations = nn.ModuleList(heads).to(device)
        self.log_temperature = torch.full((agents * 2,), math.log(config.temperature), device=device)
        """Each agent's for its continuous values, then for its choices."""
        for name, params in ("deviation", flat.bind(self.deviations, device)), ("temperature", self.log_temperature):
            self.weights[name] = Weights.of(params, params.clone())

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        return super().tensors() | {"batch_norm": {"running": self.running}}

    def running_value(self, agent: int, twin: int, features: Tensor, action: Tensor) -> Tensor:
        """[B]: the mean of a critic's distribution, on its running statistics."""
        logits = self.critic.twin(agent, twin, features, action, self.running[agent, twin], False)
        return logits.softmax(dim=1) @ self.atoms
