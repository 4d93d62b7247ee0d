"""The Numba engine: hands the learner's own tensors, as arrays, to `erl.kernels.burst`."""

import numpy as np

from erl.kernels.burst import Net, Work, burst
from erl.kernels.compiler import announcing
from erl.kernels.layout import mlp_tables, team_layout
from erl.kernels.mlp import new_tape
from erl.kernels.products import aligned_zeros
from erl.kernels.sampling import Memory, new_batch
from erl.learners.td3.config import TD3Config
from erl.learners.td3.engine import Draws, Rule
from erl.learners.td3.networks import Networks, Weights
from erl.replay import Replay


class NumbaEngine:
    name = "numba"

    def __init__(self, nets: Networks, config: TD3Config) -> None:
        blueprint, spec, size = nets.team.blueprint, nets.team.spec, config.batch_size
        actor = blueprint.config
        actors = mlp_tables([blueprint.widths(agent) for agent in blueprint.actors], actor.activation, actor.layer_norm)
        widths = [own for own in config.critic_widths(blueprint) for _ in range(config.critics)]
        critics = mlp_tables(widths, config.activation, config.critic_layer_norm)
        self._actor = _net(nets.weights["actor"], actors[blueprint.actor_of], config)
        self._critic = _net(nets.weights["critic"], critics, config)
        self._normaliser = nets.team.shift.numpy(), nets.team.scale.numpy()
        self._layout = team_layout(spec, actor.history)
        features = blueprint.feature_columns[-1].stop
        self._batch = new_batch(features, spec.action, len(spec.agents), size)
        action = spec.action, size
        shapes = action, (features + spec.action, size), (size,), (size,), action, self._actor.params.shape, (1,)
        self._work = Work(*map(aligned_zeros, shapes))

    def burst(self, replay: Replay, rule: Rule, draws: Draws, actor_only: bool, master_lr: float) -> float:
        memory = view_of(replay, *self._normaliser)
        with announcing("the learner"):
            burst(self._actor, self._critic, memory, self._layout, rule, self._batch, self._work, *draws, actor_only)
        return float(self._work.loss[0])


def _net(weights: Weights, layers: np.ndarray, config: TD3Config) -> Net:
    params, target, moments, steps = (tensor.numpy() for tensor in vars(weights).values())
    tape = new_tape(layers, config.batch_size, blas=config.threads > 1)
    return Net(params, target, moments, steps, aligned_zeros(len(params)), layers, tape)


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
