"""Rewrite genomes for other observation scales, so that they act as before."""

import numpy as np
import torch
from torch import Tensor

from erl.episode import Normaliser, Player
from erl.nets.blueprint import Blueprint


def rescaled(genomes: Tensor, blueprint: Blueprint, side: int, old: Normaliser, new: Normaliser) -> Tensor:
    """A side's genomes [P, D] for the `new` scales. Only built-in MLP actors can be rewritten; others stay as they are.

    An old feature is `ratio * new feature + offset`, which the first layer can take in. Only the clipping differs.
    """
    if blueprint.beyond_kernels or np.array_equal(old, new):
        return genomes
    ratio = old.scale / new.scale
    offset = (new.shift - old.shift) * old.scale
    genomes = genomes.clone()
    start = 0
    for agent, *_ in blueprint.groups[side]:
        spec, columns = blueprint.spec.agents[agent], blueprint.spec.vector_columns[agent]
        inputs, units = blueprint.widths(spec)[:2]
        weight = genomes[:, start : start + units * inputs].unflatten(1, (units, inputs))
        bias = genomes[:, start + units * inputs :][:, :units]
        bias += weight @ torch.from_numpy(np.tile(offset[columns], blueprint.config.history)).to(genomes)
        weight *= torch.from_numpy(np.tile(ratio[columns], blueprint.config.history)).to(genomes)
        start += blueprint.parameters(spec)
    return genomes


def in_scales(player: Player, blueprint: Blueprint, side: int, normaliser: Normaliser) -> Player:
    """The player, for networks that see through `normaliser`."""
    genome = rescaled(torch.from_numpy(player.genome)[None], blueprint, side, player.normaliser, normaliser)
    return Player(genome[0].numpy(), player.encoder, normaliser)


def keeps_its_meaning(player: Player, blueprint: Blueprint, host: Player) -> bool:
    """Whether the player's genome, once rewritten, acts the same with `host`'s encoder and scales."""
    return player.sees_as(host) or not blueprint.beyond_kernels
