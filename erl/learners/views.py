"""A learner's tensors and the replay memory as the arrays that kernels take. They share their memory."""

import numpy as np

from erl.kernels.layout import mlp_tables
from erl.kernels.mlp import new_tape
from erl.kernels.optimiser import Trained, TrainedMlp
from erl.kernels.products import aligned_zeros, new_arithmetic
from erl.kernels.sampling import Memory, Minibatch, Sampler, new_batch
from erl.learners.config import ReplaySchedules, ValuedConfig
from erl.nets.blueprint import Blueprint
from erl.nets.team import TeamNetwork
from erl.nets.weights import Networks, Weights
from erl.replay import Replay


def trained(weights: Weights) -> Trained:
    return Trained(
        params=weights.params.numpy(),
        target=weights.target.numpy(),
        moments=weights.moments.numpy(),
        steps=weights.steps.numpy(),
        grads=aligned_zeros(len(weights.params)),
    )


def actor_tables(blueprint: Blueprint) -> np.ndarray:
    """[agents, layers, 6]."""
    config, widths = blueprint.config, [blueprint.widths(agent) for agent in blueprint.actors]
    return mlp_tables(widths, config.activation, config.layer_norm, blueprint.has_linear_path)[blueprint.actor_of]


def memory_of(replay: Replay, team: TeamNetwork) -> Memory:
    """As the team's observation scales show it."""
    columns, priorities = replay.columns, replay.priorities
    return Memory(
        vector=columns["vector"].numpy(),
        mask=columns["mask"].numpy(),
        action=columns["action"].numpy(),
        reward=columns["reward"].numpy(),
        remaining=columns["remaining"].numpy(),
        terminal=columns["terminal"].numpy(),
        age=columns["age"].numpy(),
        pools=replay.pools.numpy(),
        bounds=replay.bounds.numpy(),
        oldest=int(replay.oldest_row),
        tree=np.zeros(0) if priorities is None else priorities.tree.numpy(),
        peak=np.zeros(1, np.float32) if priorities is None else priorities.peak.numpy(),
        shift=team.shift.numpy(),
        scale=team.scale.numpy(),
    )


def sampler_of(replay: Replay, now: ReplaySchedules, batch_size: int) -> Sampler:
    return Sampler(
        gamma=now.gamma,
        reward_scale=now.reward_scale,
        reward_centre=now.reward_centre,
        own=replay.own_rows(batch_size),
        alpha=replay.config.alpha,
        beta=now.beta,
        epsilon=replay.config.epsilon,
    )


def actor_and_value(nets: Networks, config: ValuedConfig, batch: int) -> tuple[TrainedMlp, TrainedMlp]:
    """The agents' actors, and the value network."""
    blueprint, how = nets.team.blueprint, new_arithmetic(blas=config.threads > 1)
    actor = actor_tables(blueprint)
    (value,) = mlp_tables([config.value_widths(blueprint)], blueprint.config.activation, normed=False)
    return (
        TrainedMlp(trained(nets.weights["actor"]), actor, new_tape(actor, batch, how)),
        TrainedMlp(trained(nets.weights["value"]), value, new_tape(value, batch, how)),
    )


def batch_for(blueprint: Blueprint, horizons: np.ndarray) -> Minibatch:
    """horizons: [B], the most steps of reward that each row sums."""
    return new_batch(blueprint.state_width, blueprint.spec.action, len(blueprint.spec.agents), horizons)
