"""A learner's tensors and the replay memory as the arrays that kernels take. They share their memory."""

import numpy as np

from erl.kernels.encoder import new_pass
from erl.kernels.layout import TeamLayout, mlp_tables, team_layout
from erl.kernels.mlp import new_tape
from erl.kernels.optimiser import Trained, TrainedMlp
from erl.kernels.products import Arithmetic, aligned_zeros, new_arithmetic
from erl.kernels.sampling import Memory, Minibatch, Sampler, new_batch
from erl.kernels.trained_encoder import Encoders
from erl.learners.config import BatchedConfig, ReplaySchedules, ValuedConfig
from erl.learners.learner import Teacher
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
        pixels=columns["pixels"].numpy(),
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


def sampler_of(replay: Replay, now: ReplaySchedules, draws: int) -> Sampler:
    return Sampler(
        gamma=now.gamma,
        reward_scale=now.reward_scale,
        reward_centre=now.reward_centre,
        own=replay.own_rows(draws),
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
    spec = blueprint.spec
    return new_batch(blueprint.state_width, spec.action, len(spec.agents), horizons, blueprint.has_encoder)


def layout_of(blueprint: Blueprint) -> TeamLayout:
    history = 0 if blueprint.has_encoder else blueprint.config.history
    return team_layout(blueprint.spec, blueprint.feature_columns, history)


def encoders_for(nets: Networks, rows: int, steps: int, before: int, n_step: int, how: Arithmetic) -> Encoders | None:
    """For so many rows in sequences of `steps`, whose runs begin `before` steps earlier. None where there are none."""
    blueprint, weights, sequences = nets.team.blueprint, nets.weights["encoder"], rows // steps
    if not blueprint.has_encoder:
        return None
    ahead = n_step if steps > 1 else 0  # a lone row's successor has a run of its own
    return Encoders(
        trained=trained(weights),
        teacher=aligned_zeros(len(weights.params)),
        scales=aligned_zeros((2, 2, blueprint.spec.vector)),
        sequences=sequences,
        before=before,
        now=new_pass(blueprint.encoder_shapes, before + steps, sequences, rows, how),
        others=new_pass(blueprint.encoder_shapes, before + steps + ahead, sequences, rows, how),
        spare=aligned_zeros(len(weights.params)),
        passed=aligned_zeros((blueprint.state_width + blueprint.spec.action) * rows),
        how=how,
    )


def replay_encoders(nets: Networks, config: BatchedConfig, n_step: int, how: Arithmetic) -> Encoders | None:
    """For a shard of an off-policy learner's batch."""
    steps, window = config.sequence_steps(nets.team.blueprint), nets.team.blueprint.window
    return encoders_for(nets, config.batch_size // config.shards, steps, window - steps, n_step, how)


def prepare(encoders: Encoders | None, team: TeamNetwork, teacher: Teacher | None = None) -> None:
    """Give them the latest observation scales, before a burst."""
    if encoders is None:
        return
    encoders.scales[0] = team.normaliser
    if teacher is not None:
        encoders.scales[1], encoders.teacher[:] = teacher.network.normaliser, teacher.network.encoding.numpy()
