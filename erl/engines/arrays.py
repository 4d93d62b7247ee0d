"""The learner's own tensors as the arrays that kernels take."""

from typing import Any

import numpy as np

from erl.kernels.layout import mlp_tables, team_layout
from erl.kernels.mlp import new_tape
from erl.kernels.optimiser import Trained
from erl.kernels.products import aligned_zeros, new_arithmetic
from erl.kernels.sampling import Memory, Sampler, new_batch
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
    """The agents' actors, and the value network."""
    blueprint, how = nets.team.blueprint, new_arithmetic(blas=config.threads > 1)
    actor = actor_tables(blueprint)
    (value,) = mlp_tables([config.value_widths(blueprint)], blueprint.config.activation, normed=False)
    return (
        TrainedMlp(trained(nets.weights["actor"]), actor, new_tape(actor, batch, how)),
        TrainedMlp(trained(nets.weights["value"]), value, new_tape(value, batch, how)),
    )


class Inputs:
    """What every off-policy kernel takes: the replay memory, the team's layout, its rule, and room for a batch."""

    def __init__(self, learner: Any, horizons: np.ndarray) -> None:
        """horizons: [B], the most steps of reward that each row of a batch sums."""
        team, blueprint, spec = learner.network, learner.blueprint, learner.spec
        self.normaliser = team.shift.numpy(), team.scale.numpy()
        self.layout = team_layout(spec, blueprint.config.history)
        self.batch = new_batch(blueprint.state_width, spec.action, len(spec.agents), horizons)
        self._settings = dict(learner.config) | {"central": getattr(learner.config, "critic_view", "") == "central"}

    def of(self, replay: Replay, rule: Any, now: Any, **given: Any) -> tuple[Memory, Any, Any, Any]:
        """A field of the kernel's `rule` that is neither in `now` nor `given` is the setting of its name."""
        sampling = {"alpha": replay.config.alpha, "epsilon": replay.config.epsilon}
        values = self._settings | sampling | {"own": replay.own_rows(self._settings["batch_size"])} | vars(now) | given
        values["sampling"] = Sampler(*map(values.__getitem__, Sampler._fields))
        return view_of(replay, *self.normaliser), self.layout, rule(*map(values.__getitem__, rule._fields)), self.batch
