"""The second phase of SAC's update: sum the shards' gradients, and take the optimiser's step.

There are as many parts as shards. Each takes its share of the rows of every weight matrix, since rows are independent.
"""

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.batch_norm import rescale_units
from erl.kernels.compiler import Index, stage
from erl.kernels.mlp import INPUTS, OFFSET, OUTPUTS
from erl.kernels.optimiser import Trained, adamw, clip_factor, polyak
from erl.kernels.products import Arithmetic, as_matrix
from erl.kernels.soap import (
    BASIS,
    COVARIANCE,
    COVARIANCE_PERIOD,
    PLAIN,
    TRANSPOSED_BASIS,
    note_covariance,
    rotated_adamw,
)
from erl.learners.sac.kernel.state import RATE_STEP, Critics, PolicyNetworks, SACRule, Scratch, Shards


@stage
def clip_gradients(shards: Shards, layers: np.ndarray, clip: float) -> None:
    """Bound the norm of each network's summed gradient. layers: the critics', [N, K, layers, 3]."""
    _clip(shards.actor, np.intp(0), shards.actor.shape[1], clip)
    _clip(shards.encoder, np.intp(0), shards.encoder.shape[1], clip)
    _clip(shards.deviation, np.intp(0), shards.deviation.shape[1], clip)
    for agent in range(len(layers)):
        for own in layers[agent]:
            _clip(shards.critic, own[0, OFFSET], own[-1, OFFSET] + own[-1, OUTPUTS] * (own[-1, INPUTS] + 1), clip)


@stage
def _clip(grads: np.ndarray, start: Index, stop: int, clip: float) -> None:
    squares = f32(0)
    for i in range(start, stop):
        total = f32(0)
        for shard in range(len(grads)):
            total += grads[shard, i]
        squares += total * total
    factor = clip_factor(squares, clip)
    for shard in range(len(grads)):
        for i in range(start, stop):
            grads[shard, i] *= factor


@stage
def step_actors(policy: PolicyNetworks, shards: Shards, part: int, rule: SACRule, actor_only: bool) -> None:
    start, stop = _share(len(policy.actor.params), part, len(shards.actor))
    _descend(policy.actor, shards.actor, start, stop, rule.actor_lr, rule.weight_decay)
    if actor_only:
        return
    polyak(policy.actor.target[start:stop], policy.actor.params[start:stop], rule.averaging)
    start, stop = _share(len(policy.deviation.params), part, len(shards.actor))
    _descend(policy.deviation, shards.deviation, start, stop, rule.actor_lr, rule.weight_decay)
    start, stop = _share(len(policy.temperature.params), part, len(shards.actor))
    _descend(policy.temperature, shards.temperature, start, stop, rule.temperature_lr, np.float64(0))


@stage
def step_encoder(encoder: Trained, shards: Shards, part: int, rule: SACRule, with_actors: bool) -> None:
    """Its average moves when the actors' does."""
    start, stop = _share(len(encoder.params), part, len(shards.encoder))
    if with_actors:
        polyak(encoder.target[start:stop], encoder.params[start:stop], rule.averaging)
    _descend(encoder, shards.encoder, start, stop, rule.encoder_lr, rule.weight_decay)


@stage
def step_critics(critics: Critics, shards: Shards, part: int, scratch: Scratch, rule: SACRule) -> None:
    """The target networks, batch norm's running statistics and the reward rate then follow."""
    trained, parts, depth = critics.trained, len(shards.critic), critics.layers.shape[2]
    layers = critics.layers.reshape(-1, 3)
    in_float32 = Arithmetic(scratch.critics.how.blas, scratch.critics.how.pairs[:0])
    for k in range(len(layers)):
        inputs, outputs, offset = layers[k, INPUTS], layers[k, OUTPUTS], layers[k, OFFSET]
        is_hidden, place = k % depth < depth - 1, critics.soap.places[k]
        first_row, end_row = _share(outputs, part, parts)
        start, stop = offset + first_row * inputs, offset + end_row * inputs
        if place == PLAIN:
            _descend(trained, shards.critic, start, stop, rule.critic_lr, rule.weight_decay)
        elif start < stop:
            _descend_rotated(critics, shards.critic, start, stop, inputs, place, scratch.matrices, rule, in_float32)
        if place != PLAIN and k % parts == part and trained.steps[0] % COVARIANCE_PERIOD == 0:
            _sum_shards(shards.critic, offset, offset + outputs * inputs, scratch.matrices[0])
            grad = as_matrix(scratch.matrices[0], outputs, inputs)
            note_covariance(grad, critics.soap.squares[COVARIANCE, place:], scratch.matrices[1], in_float32)
        if is_hidden:
            rescale_units(as_matrix(trained.params[start:], end_row - first_row, inputs))
        polyak(trained.target[start:stop], trained.params[start:stop], rule.tau)

        vectors = offset + outputs * inputs  # a gain and a shift, or a bias
        start, stop = _share(outputs * (2 if is_hidden else 1), part, parts)
        start, stop = vectors + start, vectors + stop
        _descend(trained, shards.critic, start, stop, rule.critic_lr, rule.weight_decay)
        polyak(trained.target[start:stop], trained.params[start:stop], rule.tau)
    if part == 0:
        _follow_statistics(critics.running.reshape(-1), shards.statistics.reshape(parts, -1), rule.tau)
        _follow_reward_rate(critics.reward_rate, shards.targets, rule)


@stage
def _share(count: int, part: int, parts: int) -> tuple[int, int]:
    return count * part // parts, count * (part + 1) // parts


@stage
def _sum_shards(grads: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """grads: [S, D]. The sum of those columns goes to the beginning of `out`."""
    own = grads[0, start:stop]
    for i in range(len(own)):
        out[i] = own[i]
    for shard in range(1, len(grads)):
        own = grads[shard, start:stop]
        for i in range(len(own)):
            out[i] += own[i]


@stage
def _descend(trained: Trained, grads: np.ndarray, start: int, stop: int, lr: float, decay: float) -> None:
    total, first, second = trained.grads[start:stop], trained.moments[0, start:stop], trained.moments[1, start:stop]
    _sum_shards(grads, start, stop, total)
    adamw(trained.params[start:stop], total, first, second, trained.steps[0], lr, decay)


@stage
def _descend_rotated(
    critics: Critics,
    grads: np.ndarray,
    start: int,
    stop: int,
    inputs: int,
    place: int,
    spare: np.ndarray,
    rule: SACRule,
    how: Arithmetic,
) -> None:
    trained, squares = critics.trained, critics.soap.squares
    _sum_shards(grads, start, stop, spare[0])
    rotated_adamw(
        trained.params[start:stop],
        as_matrix(spare[0], (stop - start) // inputs, inputs),
        trained.moments[0, start:stop],
        trained.moments[1, start:stop],
        trained.steps[0],
        rule.critic_lr,
        rule.weight_decay,
        squares[BASIS, place:],
        squares[TRANSPOSED_BASIS, place:],
        spare[1],
        how,
    )


@stage
def _follow_statistics(running: np.ndarray, of_shards: np.ndarray, tau: float) -> None:
    """Towards the shards' mean. running: [D]; of_shards: [S, D]."""
    for i in range(len(running)):
        running[i] *= f32(1 - tau)
    for own in of_shards:
        for i in range(len(running)):
            running[i] += f32(tau / len(of_shards)) * own[i]


@stage
def _follow_reward_rate(rate: np.ndarray, targets: np.ndarray, rule: SACRule) -> None:
    for agent in range(len(rate)):
        total, count = f32(0), f32(0)
        for shard in range(len(targets)):
            total += targets[shard, agent, 0]
            count += targets[shard, agent, 1]
        aim = rule.rate_gain * total / max(count, f32(1)) / rule.sampling.reward_scale
        rate[agent] += RATE_STEP * (aim - rate[agent])
