"""Many SAC updates in one call, which releases the GIL and allocates nothing.

`erl.learners.sac` is the same algorithm in PyTorch, and the place to read it first. An update has two halves: all the
gradients, and then all the steps. Each half is a list of tasks that write to no common array, so a second thread may
take any of them, and the result is the same.
"""

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.batch_norm import input_gradient, normed_backward, normed_forward, rescale_units
from erl.kernels.board import NOTES, announce, await_news, claim, finish, is_done, is_open, post
from erl.kernels.categorical import critic_weights, cross_entropy_backward, distribution, mean_backward, project
from erl.kernels.compiler import entry_kernel, stage
from erl.kernels.heads import (
    CONTINUOUS,
    DISCRETE,
    choice_entropy,
    choose,
    choose_backward,
    gaussian_backward,
    gaussian_noise,
)
from erl.kernels.layout import ACTION_START, Layout, action_input, critic_input, own_action, own_features, place
from erl.kernels.mlp import INPUTS, OFFSET, OUTPUTS, add_backward, forward
from erl.kernels.optimiser import adamw, descend, polyak
from erl.kernels.products import Arithmetic
from erl.kernels.sac_state import Critics, Policy, Room, Rule, Work
from erl.kernels.sampling import Batch, Memory, reprioritise, sample

_GRADIENTS, _STEPS = range(2)
_DRAWN, _SLOPE, _NOISE, _GRAD, _TAUGHT = range(5)


@entry_kernel
def burst(
    work: Work,
    memory: Memory,
    layout: Layout,
    rule: Rule,
    batch: Batch,
    draws: tuple[np.ndarray, ...],
    actor_only: bool,
    assists: bool,
) -> None:
    """draws: uniform numbers [updates, B], and the noise of the targets and of the actors [updates, action, B].

    The call that `assists` is the second thread's. Being the same machine code, it rounds as the first does.
    """
    if assists:
        while is_open(work.board):
            _take_a_task(work, memory, layout, rule, batch, draws)
        return
    for u in range(len(draws[0])):
        if actor_only or u == 0:
            sample(memory, layout, rule.sampling, draws[0][u], batch)
        if actor_only:
            _actor_gradients(work.policy, work.critics, work.for_actors, layout, rule, batch, draws[2][u])
            descend(work.policy.actor, rule.actor_lr, rule.weight_decay, rule.gradient_clip)
            continue
        work.critics.trained.steps[0] += 1
        for half in _GRADIENTS, _STEPS:
            work.board[NOTES], work.board[NOTES + 1] = half, u
            post(work.board, 2 + work.critics.layers.shape[1])
            while not is_done(work.board):
                _take_a_task(work, memory, layout, rule, batch, draws)


@stage
def _take_a_task(
    work: Work, memory: Memory, layout: Layout, rule: Rule, batch: Batch, draws: tuple[np.ndarray, ...]
) -> None:
    """Tasks are claimed in order. The first is the batch's, the second the actors', and each other one twin's."""
    task = claim(work.board)
    if task < 0:
        return
    critics, half, u = work.critics, work.board[NOTES], work.board[NOTES + 1]
    trains_actors = critics.trained.steps[0] % rule.actor_period == 0
    if half == _GRADIENTS:
        if task == 0:
            _targets(work.next_policy, critics, work.for_targets, layout, rule, batch, draws[1][u])
            announce(work.board)
        elif task == 1 and trains_actors:
            _actor_gradients(work.policy, critics, work.for_actors, layout, rule, batch, draws[2][u])
        elif task > 1:
            _critic_gradients(critics, work.for_critics, task - 2, layout, rule, batch, work.board)
    elif task == 0:
        if len(memory.tree):
            _reprioritise(critics, memory, rule, batch)
        if u + 1 < len(draws[0]):
            sample(memory, layout, rule.sampling, draws[0][u + 1], batch)
    elif task == 1 and trains_actors:
        _step_actors(work.policy, rule)
    elif task > 1:
        _step_critics(critics, task - 2, rule)
    finish(work.board)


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
    """Write an agent's action and excess entropy. Returns its actor's outputs and its deviation head's."""
    features = own_features(features, layout, agent)
    mask, noise = own_action(mask, layout, agent), own_action(noise, layout, agent)
    start, n = layout.agents[agent, ACTION_START], _continuous(layout, agent)
    raw = forward(policy.actor.params, policy.actor_layers[agent], features, policy.actor_tape)
    spread = forward(policy.deviation.params, policy.deviation_layers[agent], features, policy.deviation_tape)
    drawn, slope, excess = policy.room[_DRAWN, : len(raw)], policy.room[_SLOPE], policy.excess[agent]
    place(raw, drawn, np.intp(0))
    gaussian_noise(drawn[:n], spread, noise, rule.entropy, excess[CONTINUOUS])
    for b in range(raw.shape[1]):
        excess[DISCRETE, b] = 0
    j = n
    while j < len(raw):
        stop = layout.branch_stop[start + j] - start
        choice_entropy(raw[j:stop], mask[j:stop], rule.choice_entropy, excess[DISCRETE], slope[j:stop])
        j = stop
    gumbel = policy.room[_NOISE, : len(raw)]
    for j in range(len(raw)):
        for b in range(raw.shape[1]):
            gumbel[j, b] = noise[j, b] * f32(j >= n)
    choose(drawn, gumbel, mask, layout.branch_stop, start, own_action(policy.action, layout, agent))
    return raw, spread


@stage
def _judge(
    params: np.ndarray, layers: np.ndarray, statistics: np.ndarray, x: np.ndarray, pessimism: float, room: Room
) -> None:
    """Each twin's distribution on its given `statistics`, its mean, and its weight among the twins."""
    for twin in range(len(room.tape)):
        how = Arithmetic(room.blas, room.pairs[twin])
        logits = normed_forward(params, layers[twin], x, room.tape[twin], statistics[twin], np.bool_(False), how)
        distribution(logits, room.probs[twin], room.mean[twin], room.weight[twin])
    for twin in range(len(room.tape)):
        critic_weights(room.mean, twin, pessimism, room.weight[twin])


@stage
def _targets(
    policy: Policy, critics: Critics, room: Room, layout: Layout, rule: Rule, batch: Batch, noise: np.ndarray
) -> None:
    """The soft Bellman target of each agent's critics."""
    agents, size = len(layout.agents), len(batch.rows)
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
    for agent in range(agents):
        target, layers = critics.trained.target, critics.layers[agent]
        x = critic_input(batch.features[0], batch.action, layout, agent, rule.central, room.x[0], np.intp(0))
        for twin in range(len(room.tape)):
            how = Arithmetic(room.blas, room.pairs[twin])
            normed_forward(target, layers[twin], x, room.tape[twin], room.statistics[twin], np.bool_(True), how)
        x = critic_input(batch.features[1], policy.action, layout, agent, rule.central, room.x[0], np.intp(0))
        _judge(target, layers, room.statistics, x, rule.pessimism, room)
        blend = room.probs[0]
        for twin in range(1, len(room.tape)):
            for j in range(len(blend)):
                for b in range(size):
                    so_far = blend[j, b] * (room.weight[0, b] if twin == 1 else f32(1))
                    blend[j, b] = so_far + room.probs[twin, j, b] * room.weight[twin, b]
        project(blend, batch.reward[agent], batch.discount[agent], critics.target[agent])


@stage
def _critic_gradients(
    critics: Critics, room: Room, twin: int, layout: Layout, rule: Rule, batch: Batch, board: np.ndarray
) -> None:
    """Of the cross-entropy to the targets, for that twin of each agent."""
    params, tape, grad, weight = critics.trained.params, room.tape[twin], room.probs[twin], room.weight[twin]
    how = Arithmetic(room.blas, room.pairs[twin])
    for agent in range(len(layout.agents)):
        layers, statistics = critics.layers[agent, twin], critics.statistics[agent, twin]
        x = critic_input(batch.features[0], batch.action, layout, agent, rule.central, room.x[twin], np.intp(0))
        distribution(
            normed_forward(params, layers, x, tape, statistics, np.bool_(True), how), grad, room.mean[twin], weight
        )
        await_news(board)  # the targets
        for b in range(len(weight)):
            weight[b] = batch.weight[b] * batch.acting[0, agent, b] / f32(len(weight))
        cross_entropy_backward(grad, critics.target[agent], weight, critics.error[agent, twin])
        for b in range(len(weight)):
            critics.error[agent, twin, b] *= batch.acting[0, agent, b]
        normed_backward(params, layers, x, tape, statistics, grad, critics.trained.grads, how)


@stage
def _actor_gradients(
    policy: Policy, critics: Critics, room: Room, layout: Layout, rule: Rule, batch: Batch, noise: np.ndarray
) -> None:
    """Of the actors, their deviation heads and their temperatures."""
    actor, head, size = policy.actor, policy.deviation, len(batch.rows)
    for grads in actor.grads, head.grads:
        for i in range(len(grads)):
            grads[i] = 0
    for agent in range(len(layout.agents)):
        features, acting = own_features(batch.features[0], layout, agent), batch.acting[0, agent]
        layers, taught = policy.actor_layers[agent], policy.room[_TAUGHT]
        if rule.imitation > 0:
            place(forward(policy.teacher, layers, features, policy.actor_tape), taught, np.intp(0))
        place(batch.action, policy.action, np.intp(0))
        raw, spread = _draw(policy, layout, rule, agent, batch.features[0], batch.mask[0], noise)
        x = critic_input(batch.features[0], policy.action, layout, agent, rule.central, room.x[0], np.intp(0))

        start, n = layout.agents[agent, ACTION_START], _continuous(layout, agent)
        drawn, grad = policy.room[_DRAWN, : len(raw)], policy.room[_GRAD, : len(raw)]
        slope, no_noise = policy.room[_SLOPE, : len(raw)], policy.room[_NOISE, : len(raw)]
        if n:
            _value_slopes(
                critics, room, agent, x, action_input(layout, agent, rule.central), rule, grad[:n], no_noise[:n]
            )
        _option_values(critics, room, agent, x, layout, rule, own_action(policy.action, layout, agent), grad)
        for j in range(len(raw)):
            for b in range(size):
                grad[j, b] *= -acting[b] / f32(size)
                no_noise[j, b] = 0
        choose_backward(drawn, no_noise, own_action(batch.mask[0], layout, agent), layout.branch_stop, start, grad)

        grad_spread, bonus = slope, room.weight[0]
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
        for j in range(len(raw) if rule.imitation > 0 else 0):
            for b in range(size):
                grad[j, b] += f32(2 * rule.imitation / size) * (raw[j, b] - taught[j, b]) * acting[b]

        add_backward(actor.params, layers, features, policy.actor_tape, grad, actor.grads, policy.spare)
        layers = policy.deviation_layers[agent]
        add_backward(head.params, layers, features, policy.deviation_tape, grad_spread, head.grads, policy.spare)
        for kind in range(2):
            total = f32(0)
            for b in range(size):
                total += policy.excess[agent, kind, b] * acting[b]
            policy.temperature.grads[2 * agent + kind] = total / f32(size)


@stage
def _value_slopes(
    critics: Critics, room: Room, agent: int, x: np.ndarray, first: int, rule: Rule, out: np.ndarray, spare: np.ndarray
) -> None:
    """The value's gradient [inputs, B] at the inputs from `first` on. `spare` is room like `out`."""
    params, no_grads = critics.trained.params, critics.trained.grads[:0]
    _judge(params, critics.layers[agent], critics.running[agent], x, rule.actor_pessimism, room)
    for twin in range(len(room.tape)):
        layers, running, grad = critics.layers[agent, twin], critics.running[agent, twin], room.probs[twin]
        how = Arithmetic(room.blas, room.pairs[twin])
        mean_backward(grad, room.mean[twin], room.weight[twin])
        grad = normed_backward(params, layers, x, room.tape[twin], running, grad, no_grads, how)
        input_gradient(params, layers, grad, first, spare, room.spare, how)
        for j in range(len(out)):
            for b in range(out.shape[1]):
                out[j, b] = (out[j, b] if twin else f32(0)) + spare[j, b]


@stage
def _option_values(
    critics: Critics,
    room: Room,
    agent: int,
    x: np.ndarray,
    layout: Layout,
    rule: Rule,
    action: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each option's row of `out` [action, B]: the value of the agent's `action` with that option chosen."""
    start, inputs = layout.agents[agent, ACTION_START], x[action_input(layout, agent, rule.central) :]
    for j in range(_continuous(layout, agent), len(action)):
        for k in range(len(action)):
            is_rival = layout.branch_stop[start + k] == layout.branch_stop[start + j]
            for b in range(action.shape[1]):
                inputs[k, b] = f32(k == j) if is_rival else action[k, b]
        _judge(critics.trained.params, critics.layers[agent], critics.running[agent], x, rule.actor_pessimism, room)
        for twin in range(len(room.tape)):
            for b in range(action.shape[1]):
                out[j, b] = (out[j, b] if twin else f32(0)) + room.mean[twin, b] * room.weight[twin, b]


@stage
def _reprioritise(critics: Critics, memory: Memory, rule: Rule, batch: Batch) -> None:
    errors = critics.error.reshape(-1, len(batch.rows))
    for b in range(len(batch.rows)):
        critics.priority[b] = 0
        for k in range(len(errors)):
            critics.priority[b] += abs(errors[k, b]) / f32(len(errors))
    reprioritise(memory.tree, memory.peak, batch.rows, critics.priority, rule.sampling.alpha, rule.sampling.epsilon)


@stage
def _step_actors(policy: Policy, rule: Rule) -> None:
    descend(policy.actor, rule.actor_lr, rule.weight_decay, rule.gradient_clip)
    descend(policy.deviation, rule.actor_lr, rule.weight_decay, rule.gradient_clip)
    descend(policy.temperature, rule.temperature_lr, np.float64(0), np.float64(0))
    polyak(policy.actor.target, policy.actor.params, rule.averaging)


@stage
def _step_critics(critics: Critics, twin: int, rule: Rule) -> None:
    """That twin of each agent. Its target network and its running statistics then follow it."""
    trained = critics.trained
    for agent in range(len(critics.layers)):
        layers = critics.layers[agent, twin]
        start, stop = layers[0, OFFSET], layers[-1, OFFSET] + layers[-1, OUTPUTS] * (layers[-1, INPUTS] + 1)
        params, grads = trained.params[start:stop], trained.grads[start:stop]
        first, second = trained.moments[0, start:stop], trained.moments[1, start:stop]
        adamw(params, grads, first, second, trained.steps[0], rule.critic_lr, rule.weight_decay, rule.gradient_clip)
        rescale_units(trained.params, layers)
        polyak(trained.target[start:stop], params, rule.tau)
        polyak(critics.running[agent, twin].reshape(-1), critics.statistics[agent, twin].reshape(-1), rule.tau)
