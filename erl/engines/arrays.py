"""The learner's own tensors as the arrays that kernels take."""

from typing import Any

import numpy as np

from erl.kernels.layout import mlp_tables
from erl.kernels.mlp import new_tape
from erl.kernels.optimiser import Trained
from erl.kernels.products import aligned_zeros, new_arithmetic
from erl.kernels.sampling import Memory
from erl.kernels.trained_mlp import TrainedMlp
from erl.nets.blueprint import Blueprint
from erl.nets.weights import Networks, Weights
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


def actor_and_value(nets: Networks, config: Any, batch: int) -> tuple[TrainedMlp, TrainedMlp]:
    """The only agent's actor, and the value network."""
    blueprint, how = nets.team.blueprint, new_arithmetic(blas=config.threads > 1)
    (actor,) = actor_tables(blueprint)
    (value,) = mlp_tables([config.value_widths(blueprint)], blueprint.config.activation, normed=False)
    return (
        TrainedMlp(trained(nets.weights["actor"]), actor, new_tape(actor, batch, how)),
        TrainedMlp(trained(nets.weights["value"]), value, new_tape(value, batch, how)),
    )


def rule_of(kind: Any, config: Any, replay: Replay, **given: Any) -> Any:
    """A kernel's `Rule`. A field that is not `given` is the setting of its name."""
    sampling = replay.config
    values = dict(config) | {
        "alpha": sampling.alpha,
        "epsilon": sampling.epsilon,
        "own": replay.own_rows(config.batch_size),
    }
    values |= {"central": values.get("critic_view") == "central"} | given
    return kind(*(values[name] for name in kind._fields))
