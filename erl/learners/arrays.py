"""The learner's own tensors as the arrays that kernels take."""

import numpy as np

from erl.kernels.layout import mlp_tables
from erl.kernels.optimiser import Trained
from erl.kernels.products import aligned_zeros
from erl.kernels.sampling import Memory
from erl.learners.networks import Weights
from erl.nets.blueprint import Blueprint
from erl.replay import Replay


def trained(weights: Weights) -> Trained:
    params, target, moments, steps = (tensor.numpy() for tensor in vars(weights).values())
    return Trained(params, target, moments, steps, grads=aligned_zeros(len(params)))


def actor_tables(blueprint: Blueprint) -> np.ndarray:
    """[agents, layers, 6]."""
    config, widths = blueprint.config, [blueprint.widths(agent) for agent in blueprint.actors]
    return mlp_tables(widths, config.activation, config.layer_norm, blueprint.has_linear_path)[blueprint.actor_of]


def view_of(replay: Replay, shift: np.ndarray, scale: np.ndarray) -> Memory:
    priorities = replay.priorities
    return Memory(
        **{name: column.numpy() for name, column in replay.columns.items() if name in Memory._fields},
        pools=replay.pools.numpy(),
        bounds=replay.bounds.numpy(),
        oldest=int(replay.oldest_row),
        tree=np.zeros(0) if priorities is None else priorities.tree.numpy(),
        peak=np.zeros(1, np.float32) if priorities is None else priorities.peak.numpy(),
        shift=shift,
        scale=scale,
    )
