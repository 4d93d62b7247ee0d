"""How differently genomes act, which PDERL pairs parents by."""

from collections.abc import Sequence
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from erl.errors import ErlError
from erl.evolution.evolver import Context
from erl.nets.architecture import Architecture, map_states, repeated

_STATES = 128


@torch.no_grad()
def action_distances(genomes: Tensor, ids: Sequence[int], arch: Architecture, context: Context) -> np.ndarray:
    """[K, K]: the mean squared difference between two genomes' actions, on states that either has met."""
    if context.states is None:
        raise ErlError("pairing by distance needs states. Call ask(Context(states=...)), or choose another pairing.")
    if callable(context.states):
        met = context.states([(number,) for number in ids], _STATES)
    else:
        met = repeated(context.states, len(ids))
    rows = []
    for own in range(len(ids)):
        states = repeated(map_states(itemgetter(own), met), len(genomes))
        actions = arch.forward(genomes, states).flatten(1)
        rows.append((actions - actions[own]).square().mean(dim=1))
    one_way = torch.stack(rows).double().cpu().numpy()
    return (one_way + one_way.T) / 2
