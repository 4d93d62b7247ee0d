"""Draw a batch from the replay memory, as `erl.replay` does in PyTorch."""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.compiler import kernel
from erl.kernels.layout import FEATURE_STOP, VECTOR_START, VECTOR_STOP, TeamLayout
from erl.kernels.products import address, aligned_zeros
from erl.kernels.tiles import prefetch
from erl.numerics import OBSERVATION_CLIP

NOW, NEXT, NOW_BY_TEACHER, NEXT_BY_TARGET = 0, 1, -2, -1
"""A batch's features. Without an encoder there are just two, since every network sees the same."""


class Memory(NamedTuple):
    """Views of the replay memory's columns, which `erl.replay.memory` explains, and how to read them."""

    vector: np.ndarray
    pixels: np.ndarray
    mask: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    remaining: np.ndarray
    terminal: np.ndarray
    age: np.ndarray
    pools: np.ndarray  # [2, rows]: rings of the rows of all transitions, and of the learner's own
    bounds: np.ndarray  # [2, 2]: each ring's head and length
    oldest: int
    tree: np.ndarray  # empty without priorities
    peak: np.ndarray  # [1]: the largest priority so far
    shift: np.ndarray
    scale: np.ndarray


class Minibatch(NamedTuple):
    rows: np.ndarray  # [B]
    next_rows: np.ndarray  # [B]
    horizon: np.ndarray  # [B]: the most steps of reward that each row sums
    weight: np.ndarray  # [B]
    features: np.ndarray  # [2 or 4, features, B]: by `NOW` and the three beside it
    grad: np.ndarray  # [features, B]: that of the features now. It is empty unless an encoder makes them.
    mask: np.ndarray  # [2, action, B]
    acting: np.ndarray  # [2, N, B]
    action: np.ndarray  # [action, B]
    reward: np.ndarray  # [N, B]
    discount: np.ndarray  # [N, B]


class Sampler(NamedTuple):
    """How a learner's batches are drawn, discounted and reprioritised."""

    gamma: float
    reward_scale: float
    reward_centre: float
    own: int
    alpha: float
    beta: float
    epsilon: float


def new_batch(features: int, action: int, agents: int, horizon: np.ndarray, is_encoded: bool = False) -> Minibatch:
    size = len(horizon)
    shapes = (2, agents, size), (action, size), (agents, size), (agents, size)
    return Minibatch(
        np.zeros(size, np.int64),
        np.zeros(size, np.int64),
        horizon,
        np.ones(size, f32),
        aligned_zeros((4 if is_encoded else 2, features, size)),
        aligned_zeros((features if is_encoded else 0, size)),
        np.ones((2, action, size), bool),
        *(aligned_zeros(shape) for shape in shapes),
    )


@kernel
def sample(memory: Memory, layout: TeamLayout, rule: Sampler, uniform: np.ndarray, batch: Minibatch) -> None:
    """Fill the batch from `uniform`, which has a number for each row or for each sequence."""
    draw(memory, rule, uniform, batch.rows, batch.weight)
    gather(memory, layout, rule, batch)


@kernel
def gather_shard(
    memory: Memory,
    layout: TeamLayout,
    rule: Sampler,
    rows: np.ndarray,
    weight: np.ndarray,
    shard: int,
    batch: Minibatch,
) -> None:
    """Fill the batch with one shard of the drawn rows. Row r is in shard r % shards."""
    shards = len(rows) // len(batch.rows)
    for b in range(len(batch.rows)):
        batch.rows[b], batch.weight[b] = rows[shard + b * shards], weight[shard + b * shards]
    gather(memory, layout, rule, batch)


@kernel
def take_shard(whole: np.ndarray, shard: int, out: np.ndarray) -> None:
    """[n, B] -> [n, the rows of a shard]."""
    shards = whole.shape[1] // out.shape[1]
    for j in range(len(out)):
        for b in range(out.shape[1]):
            out[j, b] = whole[j, shard + b * shards]


@kernel
def draw(memory: Memory, rule: Sampler, uniform: np.ndarray, rows: np.ndarray, weight: np.ndarray) -> None:
    """Write the rows [B] and, with priorities, their importance weights. Fewer numbers than rows draw sequences."""
    count = len(uniform)
    if len(memory.tree):
        draw_by_priority(memory.tree, uniform, rule.beta, rows, weight)
    else:
        draw_uniformly(memory, uniform, rule.own, rows)
    steps = len(rows) // count
    for s in range(count if steps > 1 else 0):
        drawn, left = rows[s], 0
        for remaining in memory.remaining[drawn]:
            left = max(left, remaining)
        back = min(behind(memory, drawn), max(steps // 2, steps - left))
        for t in range(steps):
            rows[t * count + s] = wrapped(drawn - back + t % (back + left), len(memory.age))
            weight[t * count + s] = weight[s]


@kernel
def behind(memory: Memory, row: int) -> int:
    """How many of its episode's rows are stored before it."""
    return min(memory.age[row], (row - memory.oldest) % len(memory.age))


@kernel
def draw_uniformly(memory: Memory, uniform: np.ndarray, own: int, rows: np.ndarray) -> None:
    """The first `own` rows come from the learner's own episodes, if there are any."""
    for b in range(len(uniform)):
        pool = 1 if b < own and memory.bounds[1, 1] > 0 else 0
        place = memory.bounds[pool, 0] + int(uniform[b] * memory.bounds[pool, 1])
        rows[b] = memory.pools[pool, place % memory.pools.shape[1]]


@kernel
def draw_by_priority(tree: np.ndarray, uniform: np.ndarray, beta: float, rows: np.ndarray, weight: np.ndarray) -> None:
    """One row from each of B equal strata of the total priority. Overwrites `uniform`."""
    size, leaves, nodes = len(uniform), len(tree) // 2, rows
    for b in range(size):
        nodes[b], uniform[b] = 1, (b + uniform[b]) * (tree[1] / size)
    while nodes[0] < leaves:  # level by level, so that the batch's cache misses overlap
        for b in range(size):
            left = tree[2 * nodes[b]]
            right = (uniform[b] >= left) & (tree[2 * nodes[b] + 1] > 0)
            uniform[b] -= left * right
            nodes[b] = 2 * nodes[b] + right
    least = np.inf
    for b in range(size):
        least = min(least, tree[nodes[b]])
    for b in range(size):
        weight[b] = f32(least / tree[nodes[b]]) ** f32(beta)
        nodes[b] -= leaves


@kernel
def reprioritise(
    tree: np.ndarray, peak: np.ndarray, rows: np.ndarray, errors: np.ndarray, alpha: float, epsilon: float
) -> None:
    """A row drawn twice gets the larger of its errors, and a non-finite error the peak. Overwrites `rows`."""
    fallback = peak[0]
    for b in range(len(rows)):
        rows[b] += len(tree) // 2
        tree[rows[b]] = 0
    for b in range(len(rows)):
        priority = (errors[b] + f32(epsilon)) ** f32(alpha) if np.isfinite(errors[b]) else fallback
        tree[rows[b]] = max(tree[rows[b]], priority)
        peak[0] = max(peak[0], priority)
    while rows[0] > 1:
        for b in range(len(rows)):
            node = rows[b] = rows[b] // 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel
def gather(memory: Memory, layout: TeamLayout, rule: Sampler, batch: Minibatch) -> None:
    """Fill the batch from its rows, with n-step returns that stop where any agent does."""
    size, agents = len(memory.age), len(layout.agents)
    for b in range(len(batch.rows)):  # ask for every row before waiting for any, so that the cache misses overlap
        row = batch.rows[b]
        _fetch(memory.vector, row, layout.history)
        _fetch(memory.vector, row + batch.horizon[b], layout.history)
        _fetch(memory.action, row, 1)
        _fetch(memory.reward, row, 1)
        _fetch(memory.remaining, row, 1)
    for b in range(len(batch.rows)):
        row, n = batch.rows[b], batch.horizon[b]
        for agent in range(agents):
            if memory.remaining[row, agent] > 0:
                n = min(n, memory.remaining[row, agent])
        later = batch.next_rows[b] = wrapped(row + n, size)
        for agent in range(agents):
            total, discount, left = 0.0, 1.0, memory.remaining[row, agent]
            for k in range(n):
                total += discount * (memory.reward[wrapped(row + k, size), agent] - rule.reward_centre)
                discount *= rule.gamma
            goes_on = left > n or (left == n and not memory.terminal[row, agent])
            batch.reward[agent, b] = total * rule.reward_scale
            batch.discount[agent, b] = discount if goes_on else 0
            batch.acting[0, agent, b] = left > 0
            batch.acting[1, agent, b] = goes_on or memory.remaining[later, agent] > 0
        for j in range(len(batch.action)):
            batch.action[j, b] = memory.action[row, j]
        for when in range(2):
            at = later if when else row
            for j in range(memory.mask.shape[1]):
                batch.mask[when, j, b] = memory.mask[at, j]
            reach = behind(memory, at) if layout.history > 1 else 0
            feature = 0
            for agent in range(agents):
                first, stop = layout.agents[agent, VECTOR_START], layout.agents[agent, VECTOR_STOP]
                for lag in range(layout.history - 1, -1, -1):
                    source = wrapped(at - min(lag, reach), size)
                    for i in range(first, stop):
                        batch.features[when, feature, b] = memory.vector[source, i]
                        feature += 1
            feature = layout.agents[-1, FEATURE_STOP]
            for i in range(layout.critic_vector):
                batch.features[when, feature + i, b] = memory.vector[at, layout.agents[-1, VECTOR_STOP] + i]
    for when in range(2):
        _normalise(batch.features[when], layout, memory.shift, memory.scale)


@kernel
def wrapped(row: int, size: int) -> int:
    """It seldom has to divide."""
    return row if 0 <= row < size else row % size


@kernel
def _fetch(column: np.ndarray, last: int, rows: int) -> None:
    stop = address(column) + (last + 1) * column.strides[0]
    for line in range((stop - rows * column.strides[0]) & -64, stop, 64):
        prefetch((line,))


@kernel
def _normalise(features: np.ndarray, layout: TeamLayout, shift: np.ndarray, scale: np.ndarray) -> None:
    feature = 0
    for agent in range(len(layout.agents)):
        for _ in range(layout.history):
            for i in range(layout.agents[agent, VECTOR_START], layout.agents[agent, VECTOR_STOP]):
                _scale(features[feature], shift[i], scale[i])
                feature += 1
    feature = layout.agents[-1, FEATURE_STOP]
    for i in range(len(shift) - layout.critic_vector, len(shift)):
        _scale(features[feature], shift[i], scale[i])
        feature += 1


@kernel
def _scale(row: np.ndarray, shift: np.float32, scale: np.float32) -> None:
    for b in range(len(row)):
        row[b] = normalised(row[b], shift, scale)


@kernel
def normalised(value: np.float32, shift: np.float32, scale: np.float32) -> np.float32:
    return min(max((value - shift) * scale, f32(-OBSERVATION_CLIP)), f32(OBSERVATION_CLIP))
