"""Rewrite genomes for other observation scales, so that they act as before."""

import numpy as np
import torch
from torch import Tensor

from erl.nets.blueprint import Blueprint
from erl.play import Normaliser, Player


def rescaled(genomes: Tensor, blueprint: Blueprint, side: int, old: Normaliser, new: Normaliser) -> Tensor:
    """A side's genomes [P, D] for the `new` scales. Only built-in MLP actors can be rewritten; others stay as they are.

    An old feature is `ratio * new feature + offset`, which the layers that read it can take in.
    Only the clipping differs.
    """
    if not blueprint.can_be_rescaled or np.array_equal(old, new):
        return genomes
    ratio = old.scale / new.scale
    offset = (new.shift - old.shift) * old.scale
    genomes = genomes.clone()
    start = 0
    for agent, *_ in blueprint.groups[side]:
        spec, columns = blueprint.spec.agents[agent], blueprint.spec.vector_columns[agent]
        inputs, units = blueprint.widths(spec)[:2]
        own = genomes[:, start : start + blueprint.parameters(spec)]
        own_ratio, own_offset = (
            torch.from_numpy(np.tile(values[columns], blueprint.config.history)).to(genomes)
            for values in (ratio, offset)
        )
        path = blueprint.linear_weights(spec)
        first_layer = own[:, path:]
        _take_in(first_layer[:, : units * inputs], first_layer[:, units * inputs :][:, :units], own_ratio, own_offset)
        if path:
            _take_in(own[:, :path], own[:, -spec.action :], own_ratio, own_offset)
        start += blueprint.parameters(spec)
    return genomes


def _take_in(weight: Tensor, bias: Tensor, ratio: Tensor, offset: Tensor) -> None:
    """In place. weight: [P, outputs * inputs]; bias: [P, outputs]; ratio, offset: [inputs]."""
    weight = weight.unflatten(1, (bias.shape[1], len(ratio)))
    bias += weight @ offset
    weight *= ratio


def in_scales(player: Player, blueprint: Blueprint, side: int, normaliser: Normaliser) -> Player:
    """The player, for networks that see through `normaliser`."""
    genome = rescaled(torch.from_numpy(player.genome)[None], blueprint, side, player.normaliser, normaliser)
    return Player(genome[0].numpy(), player.encoder, normaliser)


def rescaled_states(states: Tensor, blueprint: Blueprint, old: Normaliser, new: Normaliser) -> Tensor:
    """The team's states [B, features + mask], as networks with the `new` scales would see them."""
    if not blueprint.can_be_rescaled or np.array_equal(old, new):
        return states
    ratio, offset = (
        torch.from_numpy(_of_features(values, blueprint)).to(states)
        for values in (new.scale / old.scale, (old.shift - new.shift) * new.scale)
    )
    return torch.cat([states[:, : len(ratio)] * ratio + offset, states[:, len(ratio) :]], dim=1)


def _of_features(values: np.ndarray, blueprint: Blueprint) -> np.ndarray:
    """From a value for each number of the team's vector to one for each of its features."""
    of_agents = [np.tile(values[own], blueprint.config.history) for own in blueprint.spec.vector_columns]
    return np.concatenate([*of_agents, values[blueprint.spec.critic_columns]])
