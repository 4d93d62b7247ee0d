"""Many SAC updates in one call, which releases the GIL and allocates nothing.

`erl.learners.sac` is the same algorithm in PyTorch, and the place to read it first. The functions that
take a `twin` write only that critic's parameters and its own row of each of the `Twins` arrays, so a second thread
may take a twin, and the result is the same.
"""

from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.batch_norm import input_gradient, normed_backward, normed_forward, rescale_units
from erl.kernels.board import NOTES, claim, finish, is_done, is_open, post
from erl.kernels.categorical import critic_weights, cross_entropy_backward, distribution, mean_backward, project
from erl.kernels.compiler import entry_kernel, stage
from erl.kernels.heads import choose, choose_backward
from erl.kernels.layout import ACTION_START, Layout, action_input, critic_input, own_action, own_features, place
from erl.kernels.mlp import INPUTS, OFFSET, OUTPUTS, Tape, add_backward, forward
from erl.kernels.optimiser import Trained, adamw, descend, polyak
from erl.kernels.products import Arithmetic
from erl.kernels.sampling import Batch, Memory, reprioritise, sample
from erl.kernels.stochastic import CONTINUOUS, DISCRETE, choice_entropy, gaussian_backward, gaussian_noise

MOMENTUM = 0.01
"""How far each batch moves the critics' running statistics."""


class Rule(NamedTuple):
    """The learner's settings as they stand for one burst."""

    gamma: float
    reward_scale: float
    own: int
    alpha: float
    beta: float
    epsilon: float
    central: bool
    pessimism: float
    actor_pessimism: float
    entropy: float
    choice_entropy: float
    penalty: float
    actor_lr: float
    critic_lr: float
    master_lr: float
    encoder_lr: float
    temperature_lr: float
    weight_decay: float
    gradient_clip: float
    actor_period: int
    tau: float
    averaging: float


class Policy(NamedTuple):
    """The team's actors and deviation heads, and what a draw from them leaves behind."""

    actor: Trained
    actor_layers: np.ndarray  # [N, layers, 6]
    actor_tape: Tape
    deviation: Trained
    deviation_layers: np.ndarray
    deviation_tape: Tape
    temperature: Trained  # [N * 2]: the log of each agent's, for continuous values and for choices
    action: np.ndarray  # [action, B]
    excess: np.ndarray  # [N, 2, B]: entropy beyond its target
    room: np.ndarray  # [4, action, B]
    spare: np.ndarray  # as long as either network's parameters


class Twins(NamedTuple):
    """The team's critics, and room for one agent's K twins to work in."""

    critic: Trained
    layers: np.ndarray  # [N, K, layers, 3]
    running: np.ndarray  # [N, K, hidden layers, 2, width]
    statistics: np.ndarray  # [K, hidden layers, 2, width]: the batch's
    tape: np.ndarray  # [K, layers, 2, room]
    probs: np.ndarray  # [4, K, atoms, B]: now, n steps on, the twins' blend of that, and the target
    mean: np.ndarray  # [2, K, B]: now, and n steps on
    error: np.ndarray  # [K, B]
    slope: np.ndarray  # [K, action, B]
    room: np.ndarray  # [K, B]
    joint: np.ndarray  # [features + action, 2 B]: their input now, beside that n steps on
    single: np.ndarray  # [features + action, B]
    priority: np.ndarray  # [B]
    loss: np.ndarray  # [1]
    board: np.ndarray  # with two notes: the task and the agent
    how: Arithmetic  # each thread has its own


_NOW, _LATER, _BLEND, _TARGET = range(4)
_PREDICT, _FIT, _JUDGE, _SLOPE = range(4)


@entry_kernel
def burst(
    policy: Policy,
    twins: Twins,
    memory: Memory,
    layout: Layout,
    rule: Rule,
    batch: Batch,
    uniform: np.ndarray,
    target_noise: np.ndarray,
    actor_noise: np.ndarray,
    actor_only: bool,
    assists: bool,
) -> None:
    """uniform: [updates, B]; target_noise, actor_noise: [updates, action, B].

    The call that `assists` is the second thread's. Being the same machine code, it rounds as the first does.
    """
    if assists:
        while is_open(twins.board):
            _take_a_twin(twins, layout, rule, batch)
        return
    for u in range(len(uniform)):
        sample(memory, layout, rule, uniform[u], batch)
        if not actor_only:
            _update_critics(policy, twins, layout, rule, batch, target_noise[u])
            if len(memory.tree):
                reprioritise(memory.tree, memory.peak, batch.rows, twins.priority, rule.alpha, rule.epsilon)
        if actor_only or twins.critic.steps[0] % rule.actor_period == 0:
            _update_actors(policy, twins, layout, rule, batch, actor_noise[u])
            descend(policy.actor, rule.actor_lr, rule.weight_decay, rule.gradient_clip)
            if not actor_only:
                descend(policy.deviation, rule.actor_lr, rule.weight_decay, rule.gradient_clip)
                descend(policy.temperature, rule.temperature_lr, np.float64(0), np.float64(0))
                polyak(policy.actor.target, policy.actor.params, rule.averaging)


@stage
def _for_each_twin(task: int, agent: int, twins: Twins, layout: Layout, rule: Rule, batch: Batch) -> None:
    twins.board[NOTES], twins.board[NOTES + 1] = task, agent
    post(twins.board, len(twins.tape))
    while not is_done(twins.board):
        _take_a_twin(twins, layout, rule, batch)


@stage
def _take_a_twin(twins: Twins, layout: Layout, rule: Rule, batch: Batch) -> None:
    twin = claim(twins.board)
    if twin < 0:
        return
    task, agent = twins.board[NOTES], twins.board[NOTES + 1]
    if task == _PREDICT:
        _predict(twins, agent, twin)
    elif task == _FIT:
        _fit(twins, agent, twin, rule, batch)
    elif task == _JUDGE:
        _judge(twins, agent, twin)
    else:
        width = len(own_action(batch.action, layout, agent))
        _slope(twins, agent, twin, rule, action_input(layout, agent, rule.central), width)
    finish(twins.board)


@stage
def _continuous(layout: Layout, agent: int) -> int:
    count = 0
    for stop in own_action(layout.branch_stop, layout, agent):
        count += stop == 0
    return count


@stage
def _draw(
    policy: Policy, layout: Layout, rule: Rule, agent: int, features: np.ndarray, mask: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Write an agent's action and excess entropy. Returns its noisy outputs and its deviation head's."""
    features = own_features(features, layout, agent)
    mask, noise = own_action(mask, layout, agent), own_action(noise, layout, agent)
    start, n = layout.agents[agent, ACTION_START], _continuous(layout, agent)
    raw = forward(policy.actor.params, policy.actor_layers[agent], features, policy.actor_tape)
    spread = forward(policy.deviation.params, policy.deviation_layers[agent], features, policy.deviation_tape)
    drawn, slope, excess = policy.room[0, : len(raw)], policy.room[1], policy.excess[agent]
    place(raw, drawn, np.intp(0))
    gaussian_noise(drawn[:n], spread, noise, rule.entropy, excess[CONTINUOUS])
    for b in range(raw.shape[1]):
        excess[DISCRETE, b] = 0
    j = n
    while j < len(raw):
        stop = layout.branch_stop[start + j] - start
        choice_entropy(raw[j:stop], mask[j:stop], rule.choice_entropy, excess[DISCRETE], slope[j:stop])
        j = stop
    gumbel = policy.room[2, : len(raw)]
    for j in range(len(raw)):
        for b in range(raw.shape[1]):
            gumbel[j, b] = noise[j, b] * f32(j >= n)
    choose(drawn, gumbel, mask, layout.branch_stop, start, own_action(policy.action, layout, agent))
    return raw, spread


@stage
def _update_critics(policy: Policy, twins: Twins, layout: Layout, rule: Rule, batch: Batch, noise: np.ndarray) -> None:
    agents, count, size = len(layout.agents), len(twins.tape), len(batch.rows)
    for agent in range(agents):
        _draw(policy, layout, rule, agent, batch.features[1], batch.mask[1], noise)
        action = own_action(policy.action, layout, agent)
        for j in range(len(action)):
            for b in range(size):
                action[j, b] *= batch.acting[1, agent, b]
        for kind in range(2):
            temperature = np.exp(policy.temperature.params[2 * agent + kind])
            for b in range(size):
                batch.reward[agent, b] += batch.discount[agent, b] * temperature * policy.excess[agent, kind, b]
    twins.critic.steps[0] += 1
    twins.loss[0] = 0
    for b in range(size):
        twins.priority[b] = 0
    for agent in range(agents):
        critic_input(batch.features[0], batch.action, layout, agent, rule.central, twins.joint, np.intp(0))
        critic_input(batch.features[1], policy.action, layout, agent, rule.central, twins.joint, size)
        for task in _PREDICT, _FIT:
            _for_each_twin(task, agent, twins, layout, rule, batch)
        for twin in range(count):
            for b in range(size):
                error = twins.error[twin, b] * batch.acting[0, agent, b]
                twins.priority[b] += abs(error) / f32(agents * count)
                twins.loss[0] += error * error / f32(agents * count * size)


@stage
def _predict(twins: Twins, agent: int, twin: int) -> None:
    """The target's distribution n steps on, and the critic's now, each normalised by the joint batch."""
    layers, size = twins.layers[agent, twin], len(twins.priority)
    x, tape, statistics = twins.joint[: layers[0, INPUTS]], twins.tape[twin], twins.statistics[twin]
    for when in _LATER, _NOW:
        params = twins.critic.target if when == _LATER else twins.critic.params
        logits = normed_forward(params, layers, x, tape, statistics, np.bool_(True), when * size, size, twins.how)
        distribution(logits, twins.probs[when, twin], twins.mean[when, twin], twins.room[twin])
    polyak(twins.running[agent, twin].reshape(-1), statistics.reshape(-1), np.float64(MOMENTUM))


@stage
def _fit(twins: Twins, agent: int, twin: int, rule: Rule, batch: Batch) -> None:
    """One step of a critic towards the projected target, which its own target network then follows."""
    critic, layers, weight = twins.critic, twins.layers[agent, twin], twins.room[twin]
    grad, blend, target = twins.probs[_NOW, twin], twins.probs[_BLEND, twin], twins.probs[_TARGET, twin]
    atoms, size = grad.shape
    for other in range(len(twins.tape)):
        critic_weights(twins.mean[_LATER], other, rule.pessimism, weight)
        later = twins.probs[_LATER, other]
        for j in range(atoms):
            for b in range(size):
                blend[j, b] = (blend[j, b] if other else f32(0)) + later[j, b] * weight[b]
    project(blend, batch.reward[agent], batch.discount[agent], target)
    for b in range(size):
        weight[b] = batch.weight[b] * batch.acting[0, agent, b] / f32(size)
    cross_entropy_backward(grad, target, weight, twins.error[twin])
    x = twins.joint[: layers[0, INPUTS]]
    normed_backward(critic.params, layers, x, twins.tape[twin], twins.statistics[twin], grad, critic.grads, twins.how)

    start, stop = layers[0, OFFSET], layers[-1, OFFSET] + layers[-1, OUTPUTS] * (layers[-1, INPUTS] + 1)
    params, first, second = critic.params[start:stop], critic.moments[0, start:stop], critic.moments[1, start:stop]
    grads = critic.grads[start:stop]
    adamw(params, grads, first, second, critic.steps[0], rule.critic_lr, rule.weight_decay, rule.gradient_clip)
    rescale_units(critic.params, layers)
    polyak(critic.target[start:stop], params, rule.tau)


@stage
def _update_actors(policy: Policy, twins: Twins, layout: Layout, rule: Rule, batch: Batch, noise: np.ndarray) -> None:
    """The gradients of the actors, their deviation heads and their temperatures."""
    count, size = len(twins.tape), len(batch.rows)
    for grads in policy.actor.grads, policy.deviation.grads:
        for i in range(len(grads)):
            grads[i] = 0
    for agent in range(len(layout.agents)):
        acting = batch.acting[0, agent]
        place(batch.action, policy.action, np.intp(0))
        raw, spread = _draw(policy, layout, rule, agent, batch.features[0], batch.mask[0], noise)
        critic_input(batch.features[0], policy.action, layout, agent, rule.central, twins.single, np.intp(0))
        for task in _JUDGE, _SLOPE:
            _for_each_twin(task, agent, twins, layout, rule, batch)

        start, n = layout.agents[agent, ACTION_START], _continuous(layout, agent)
        drawn, slope, gumbel = policy.room[0, : len(raw)], policy.room[1], policy.room[2, : len(raw)]
        grad, grad_spread, bonus = policy.room[3, : len(raw)], slope[: len(raw)], twins.room[0]
        for j in range(len(raw)):
            for b in range(size):
                grad[j, b] = 0
            for twin in range(count):
                for b in range(size):
                    grad[j, b] -= twins.slope[twin, j, b] * acting[b] / f32(size)
        choose_backward(drawn, gumbel, own_action(batch.mask[0], layout, agent), layout.branch_stop, start, grad)
        temperature = np.exp(policy.temperature.params[2 * agent + DISCRETE])
        for j in range(n, len(raw)):
            for b in range(size):
                pull = f32(2 * rule.penalty) * raw[j, b] - slope[j, b]
                grad[j, b] += temperature * pull * acting[b] / f32(size)
                grad_spread[j, b] = 0
        temperature = np.exp(policy.temperature.params[2 * agent + CONTINUOUS])
        for b in range(size):
            bonus[b] = temperature * acting[b] / f32(size)
        gaussian_backward(drawn[:n], spread, own_action(noise, layout, agent), bonus, grad, grad_spread)

        x = own_features(batch.features[0], layout, agent)
        actor, head = policy.actor, policy.deviation
        add_backward(actor.params, policy.actor_layers[agent], x, policy.actor_tape, grad, actor.grads, policy.spare)
        add_backward(
            head.params, policy.deviation_layers[agent], x, policy.deviation_tape, grad_spread, head.grads, policy.spare
        )
        for kind in range(2):
            total = f32(0)
            for b in range(size):
                total += policy.excess[agent, kind, b] * acting[b]
            policy.temperature.grads[2 * agent + kind] = total / f32(size)


@stage
def _judge(twins: Twins, agent: int, twin: int) -> None:
    """A critic's distribution for the actor's action, on its running statistics."""
    layers, running, size = twins.layers[agent, twin], twins.running[agent, twin], len(twins.priority)
    x = twins.single[: layers[0, INPUTS]]
    logits = normed_forward(
        twins.critic.params, layers, x, twins.tape[twin], running, np.bool_(False), np.intp(0), size, twins.how
    )
    distribution(logits, twins.probs[_NOW, twin], twins.mean[_NOW, twin], twins.room[twin])


@stage
def _slope(twins: Twins, agent: int, twin: int, rule: Rule, first: int, width: int) -> None:
    """A critic's part in the value's gradient at the agent's action, which is `width` inputs from `first` on."""
    critic, layers, grad = twins.critic, twins.layers[agent, twin], twins.probs[_NOW, twin]
    critic_weights(twins.mean[_NOW], twin, rule.actor_pessimism, twins.room[twin])
    mean_backward(grad, twins.mean[_NOW, twin], twins.room[twin])
    x, running = twins.single[: layers[0, INPUTS]], twins.running[agent, twin]
    grad = normed_backward(critic.params, layers, x, twins.tape[twin], running, grad, critic.grads[:0], twins.how)
    spare = critic.grads[layers[0, OFFSET] :]
    input_gradient(critic.params, layers, grad, first, twins.slope[twin, :width], spare, twins.how)
