"""Linear actors inside the run's own networks, so that a search among them gives ordinary genomes."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from erl.nets.blueprint import Blueprint
from erl.nets.team import SideActor, TeamNetwork
from erl.specs import AgentSpec

_AMPLITUDE = 0.02
"""Signals pass the hidden layers this small, where tanh and LayerNorm are as good as linear."""


def can_hold_linear(blueprint: Blueprint) -> bool:
    config = blueprint.config
    needed = 2 * max(agent.action for agent in blueprint.actors) + 2
    return not config.factory and config.sub_policies == 1 and all(width >= needed for width in config.hidden)


def linear_actor(blueprint: Blueprint, side: int) -> SideActor:
    """The side with one layer, of zeros. Its biases are frozen: symmetric actors evolve gaits far sooner."""
    config = blueprint.config.model_copy(update={"hidden": (), "zero_biases": True})
    actor = SideActor(TeamNetwork(replace(blueprint, config=config, frozen={}), seed=0), side)
    for name, parameter in actor.named_parameters():
        nn.init.zeros_(parameter).requires_grad_(name.endswith("weight"))
    return actor


def expressed(weights: Tensor, blueprint: Blueprint, side: int) -> Tensor:
    """From genomes [P, d] of `linear_actor` to those [P, D] of the run's actors that act alike."""
    agents = blueprint.actors[blueprint.side_actors[side]]
    parts = weights.split([agent.action * blueprint.features(agent) for agent in agents], dim=1)
    genomes = []
    for agent, part in zip(agents, parts, strict=True):
        genomes.append(torch.stack([_mlp(row.view(agent.action, -1), blueprint, agent) for row in part]))
    return torch.cat(genomes, dim=1)


def _mlp(matrix: Tensor, blueprint: Blueprint, agent: AgentSpec) -> Tensor:
    """An MLP's genome that computes `matrix` [actions, features].

    Each hidden layer carries the outputs and their negatives, around a point where its activation is linear. Two more
    units hold +1 and -1, so that a LayerNorm sees a mean of 0 and a deviation that hardly changes.
    """
    config, actions = blueprint.config, agent.action
    around = 0.0 if config.activation == "tanh" else 1.0
    reading = matrix  # turns the previous layer's outputs into the actions
    layers = []
    for width in config.hidden:
        weight, bias = matrix.new_zeros(width, reading.shape[1]), matrix.new_zeros(width)
        weight[: 2 * actions] = _AMPLITUDE * torch.cat([reading, -reading])
        if config.layer_norm:
            bias[-2], bias[-1] = 1, -1
            gain = torch.full_like(bias, (2 / width) ** 0.5)
            layers += [weight, bias, gain, torch.full_like(bias, around)]
        else:
            layers += [weight, bias + around]
        identity = torch.eye(actions).to(matrix) / (2 * _AMPLITUDE)
        reading = torch.cat([identity, -identity, matrix.new_zeros(actions, width - 2 * actions)], dim=1)
    return torch.cat([part.flatten() for part in [*layers, reading, matrix.new_zeros(actions)]])
