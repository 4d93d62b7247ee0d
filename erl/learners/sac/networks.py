"""All the tensors that SAC's updates change."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from erl.learners.sac.config import SACConfig
from erl.learners.sac.critics import Twins, initial_critic
from erl.learners.soap import Soap
from erl.nets import flat
from erl.nets.actors import mlp
from erl.nets.team import TeamNetwork
from erl.nets.weights import Networks
from erl.numerics import VALUE_BOUND


class SACNetworks(Networks):
    def __init__(self, team: TeamNetwork, config: SACConfig, seed: int) -> None:
        super().__init__(team)
        device, agents, hidden = team.genome.device, len(team.spec.agents), config.critic_hidden

        widths, views = config.critic_widths(team.blueprint), config.critic_views(team.blueprint)
        with flat.seeded(seed + 1):
            initial = list(map(initial_critic, widths))
        self.add("critic", torch.cat(initial).to(device))

        def twins_in(weights: Tensor) -> list[Twins]:
            parts = weights.split([config.critics * len(own) for own in initial[:: config.critics]])
            each = zip(parts, widths[:: config.critics], views, strict=True)
            return [Twins(part.view(config.critics, -1), own_widths, view) for part, own_widths, view in each]

        self.critics = twins_in(self.weights["critic"].params)
        self.target_critics = twins_in(self.weights["critic"].target)
        self.atoms = torch.linspace(-VALUE_BOUND, VALUE_BOUND, config.atoms, device=device)
        self.running = torch.zeros(agents, config.critics, len(hidden), 2, max(hidden), device=device)
        self.running[..., 1, :] = 1  # batch norm's means, then its variances
        self.critic_layers = np.array([twins.layer_table() for twins in self.critics])
        """[agents, critics, layers, 3]."""
        self.soap = Soap(self.weights["critic"], self.critic_layers, config.soap_inputs)
        self.reward_rate = torch.zeros(agents, device=device)
        """What is taken off each agent's rewards beside their centre, in the env's units."""

        with flat.seeded(seed + 2):
            heads = [mlp(widths, "relu", False) for widths in config.deviation_widths(team.blueprint)]
        for parameter in (parameter for head in heads for parameter in head[-1].parameters()):
            nn.init.zeros_(parameter)  # so that the deviations start alike in every state
        self.deviations = nn.ModuleList(heads)
        self.log_temperature = torch.full((agents * 2,), math.log(config.temperature), device=device)
        """Each agent's for its continuous values, then for its choices."""
        self.add("deviation", self.deviations)
        self.add("temperature", self.log_temperature)

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        return super().tensors() | {
            "batch_norm": {"running": self.running},
            "soap": {"squares": self.soap.squares},
            "rewards": {"rate": self.reward_rate},
        }

    def deviations_of(self, side: int) -> np.ndarray:
        """A copy of the weights of that side's deviation networks."""
        sizes = [flat.size(self.deviations[actors]) for actors in self.team.blueprint.side_actors]
        return self.weights["deviation"].params.split(sizes)[side].cpu().numpy().copy()
