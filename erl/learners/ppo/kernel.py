"""Many minibatch steps of one agent's policy and value function in one call.

`reference.py` is the same loss in PyTorch, and the place to read it first.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from erl.kernels.activations import exp, f32, tanh
from erl.kernels.compiler import announcing, entry_kernel, stage
from erl.kernels.layout import TeamLayout
from erl.kernels.mlp import INPUTS, backward, forward
from erl.kernels.optimiser import Trained, TrainedMlp, descend
from erl.kernels.products import aligned_zeros
from erl.kernels.sampling import NOW, Memory, Minibatch
from erl.kernels.trained_encoder import (
    Encoders,
    encode_batch,
    pass_back,
    pass_back_linear_path,
    step_encoders,
)
from erl.learners.ppo.batch import Minibatches
from erl.learners.ppo.config import PolicyGradientConfig, PolicyGradientSchedules
from erl.learners.views import actor_and_value, batch_for, encoders_for, layout_of, memory_of, prepare, trained
from erl.nets.weights import Networks
from erl.numerics import FARTHEST_TAIL, LOG_ROOT_TWO_PI
from erl.replay import Replay


class PPORule(NamedTuple):
    """The learner's settings as they stand for one batch."""

    lr: float
    clip: float
    entropy: float
    value_weight: float
    standardise: bool
    gradient_clip: float


class Steps(NamedTuple):
    """T steps to learn from, of the only agent."""

    rows: np.ndarray  # [T]
    features: np.ndarray  # [T, features]
    mask: np.ndarray  # [T, action]
    action: np.ndarray  # [T, action]
    old_log_chance: np.ndarray  # [T]
    advantage: np.ndarray  # [T]
    value_target: np.ndarray  # [T]


class PPOWork(NamedTuple):
    batch: Minibatch  # only its rows, features and their gradient
    grad: np.ndarray  # [action, B]
    slopes: np.ndarray  # [3, action]: of one step's log probability by outputs and log deviations, and of its entropy
    losses: np.ndarray  # [3]: the latest minibatch's policy loss, value loss and entropy


class CompiledPolicyGradient:
    """The engine that hands the learner's tensors to `fit`."""

    name = "numba"

    def __init__(self, nets: Networks, config: PolicyGradientConfig) -> None:
        self._nets, self._config = nets, config
        self._log_std = trained(nets.weights["log_std"])
        self._layout = layout_of(nets.team.blueprint)
        self._size = 0

    def burst(self, replay: Replay, now: PolicyGradientSchedules, plan: Minibatches) -> Sequence[float]:
        config, batch = self._config, plan.batch
        rule = PPORule(
            now.lr, now.clip, config.entropy_bonus, config.value_weight, config.standardise, config.gradient_clip
        )
        self._make_room(plan.places.shape[1])
        columns = (column[:, 0] for column in (batch.old_log_prob, batch.advantage, batch.value_target))
        steps = Steps(
            *(part.contiguous().numpy() for part in (batch.rows, batch.features, batch.mask, batch.action, *columns))
        )
        memory = memory_of(replay, self._nets.team)
        prepare(self._encoders, self._nets.team)
        with announcing("the learner"):
            fit(
                *self._networks,
                self._encoders,
                self._log_std,
                memory,
                self._layout,
                rule,
                steps,
                self._work,
                plan.places,
            )
        return self._work.losses.tolist()

    def _make_room(self, size: int) -> None:
        if size == self._size:
            return
        self._size, team = size, self._nets.team
        actor, value = actor_and_value(self._nets, self._config, size)
        self._networks = actor._replace(layers=actor.layers[0]), value
        steps, before = self._config.sequence_steps(team.blueprint), team.blueprint.window - 1
        self._encoders = encoders_for(self._nets, size, steps, before, 0, actor.tape.how)
        self._work = PPOWork(
            batch=batch_for(team.blueprint, np.ones(size, np.int64)),
            grad=aligned_zeros((team.spec.action, size)),
            slopes=aligned_zeros((3, team.spec.action)),
            losses=aligned_zeros(3),
        )


@entry_kernel
def backward_sums(terms: np.ndarray, carry: np.ndarray) -> None:
    """In place, from the end: terms[t] += carry[t] * terms[t + 1]. Both are [T, N]."""
    for t in range(len(terms) - 2, -1, -1):
        for agent in range(terms.shape[1]):
            terms[t, agent] += carry[t, agent] * terms[t + 1, agent]


@entry_kernel
def fit(
    actor: TrainedMlp,
    value: TrainedMlp,
    encoders: Encoders | None,
    log_std: Trained,
    memory: Memory,
    layout: TeamLayout,
    rule: PPORule,
    steps: Steps,
    work: PPOWork,
    minibatches: np.ndarray,
) -> None:
    """minibatches: [updates, B], rows of `steps`."""
    batch, features, params = work.batch, work.batch.features[NOW], actor.trained.params
    for u in range(len(minibatches)):
        rows = minibatches[u]
        for b in range(len(rows)):
            batch.rows[b] = steps.rows[rows[b]]
            for j in range(len(features)):
                features[j, b] = steps.features[rows[b], j]
        encode_batch(encoders, memory, layout, batch, np.intp(NOW))
        inputs = actor.layers[0, INPUTS]  # what only the value network sees comes last
        seen, seen_grad = features[:inputs], batch.grad[:inputs]
        raw = forward(params, actor.layers, seen, actor.tape)
        _policy_gradient(raw, log_std, layout.branch_stop, rule, steps, work, rows)
        pass_back_linear_path(encoders, params, actor.layers, work.grad, seen_grad)
        grad = backward(params, actor.layers, seen, actor.tape, work.grad, actor.trained.grads)
        pass_back(encoders, params, actor.layers, grad, seen_grad)

        predicted, grad = forward(value.trained.params, value.layers, features, value.tape), work.grad[:1]
        work.losses[1] = 0
        for b in range(len(rows)):
            error = predicted[0, b] - steps.value_target[rows[b]]
            work.losses[1] += error * error / len(rows)
            grad[0, b] = 2 * rule.value_weight * error / len(rows)
        grad = backward(value.trained.params, value.layers, features, value.tape, grad, value.trained.grads)
        pass_back(encoders, value.trained.params, value.layers, grad, batch.grad)
        step_encoders(encoders, batch, rule.lr, np.float64(0), rule.gradient_clip)
        for part in actor.trained, value.trained, log_std:
            descend(part, rule.lr, np.float64(0), rule.gradient_clip)


@stage
def _policy_gradient(
    raw: np.ndarray,
    log_std: Trained,
    branch_stop: np.ndarray,
    rule: PPORule,
    steps: Steps,
    work: PPOWork,
    rows: np.ndarray,
) -> None:
    """Write the loss's gradient by the actor's outputs [action, B], and by the log deviations."""
    size, continuous = len(rows), len(log_std.params)
    centre, spread = _moments(steps.advantage, rows) if rule.standardise and size > 1 else (0.0, 1.0)
    work.losses[0] = work.losses[2] = 0
    for j in range(continuous):
        log_std.grads[j] = -rule.entropy
        work.losses[2] += log_std.params[j] + 0.5 + LOG_ROOT_TWO_PI
    for b in range(size):
        row = rows[b]
        log_prob = _clipped_gaussian(raw, b, log_std.params, steps.action[row], work.slopes)
        j = continuous
        while j < len(raw):
            chosen, entropy = _choice(raw, b, j, branch_stop[j], steps.mask[row], steps.action[row], work.slopes)
            log_prob += chosen
            work.losses[2] += entropy / size
            j = branch_stop[j]
        ratio = np.float64(exp(f32(log_prob - steps.old_log_chance[row])))
        advantage = (steps.advantage[row] - centre) / spread
        clipped = min(max(ratio, 1 - rule.clip), 1 + rule.clip)
        work.losses[0] -= min(ratio * advantage, clipped * advantage) / size
        pull = ratio * advantage if ratio * advantage <= clipped * advantage else 0.0
        for j in range(len(raw)):
            work.grad[j, b] = -(pull * work.slopes[0, j] + rule.entropy * work.slopes[2, j]) / size
        for j in range(continuous):
            log_std.grads[j] -= pull * work.slopes[1, j] / size


@stage
def _moments(values: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    mean, squares = 0.0, 0.0
    for b in range(len(rows)):
        mean += values[rows[b]] / len(rows)
    for b in range(len(rows)):
        squares += (values[rows[b]] - mean) ** 2
    return mean, math.sqrt(squares / (len(rows) - 1)) + 1e-8


@stage
def _clipped_gaussian(raw: np.ndarray, b: int, log_std: np.ndarray, action: np.ndarray, slopes: np.ndarray) -> float:
    """The log probability of a step's continuous values. Writes their slopes."""
    total = 0.0
    for j in range(len(log_std)):
        mean, inverse_std = tanh(raw[j, b]), exp(-log_std[j])
        z = np.float64((action[j] - mean) * inverse_std)
        if abs(action[j]) < 1:
            total -= 0.5 * z * z + log_std[j] + LOG_ROOT_TWO_PI
            by_z, slopes[1, j] = -z, z * z - 1
        else:
            beyond = min(z * action[j], FARTHEST_TAIL)
            tail = 0.5 * math.erfc(beyond / math.sqrt(2))
            total += math.log(tail)
            by_z = -action[j] * math.exp(-0.5 * beyond * beyond - LOG_ROOT_TWO_PI) / tail * (beyond < FARTHEST_TAIL)
            slopes[1, j] = -by_z * z
        slopes[0, j] = -by_z * inverse_std * (1 - mean * mean)
    return total


@stage
def _choice(
    raw: np.ndarray, b: int, start: int, stop: int, mask: np.ndarray, action: np.ndarray, slopes: np.ndarray
) -> tuple[float, float]:
    """A branch's log probability and entropy. Writes their slopes."""
    top, total, chosen, entropy = f32(-np.inf), 0.0, 0.0, 0.0
    for j in range(start, stop):
        top = max(top, raw[j, b]) if mask[j] else top
    for j in range(start, stop):
        slopes[0, j] = exp(raw[j, b] - top) if mask[j] else 0
        total += slopes[0, j]
    log_total = top + math.log(total)
    for j in range(start, stop):
        if mask[j]:
            chosen += action[j] * (raw[j, b] - log_total)
            entropy -= slopes[0, j] / total * (raw[j, b] - log_total)
    for j in range(start, stop):
        prob = slopes[0, j] / total
        slopes[0, j] = action[j] - prob if mask[j] else 0
        slopes[2, j] = -prob * (raw[j, b] - log_total + entropy) if mask[j] else 0
    return chosen, entropy
