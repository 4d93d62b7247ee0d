"""The first phase of SAC's update: one shard's gradients. Its rows and its noise are in `scratch`."""

import numpy as np

from erl.kernels.activations import f32, tanh
from erl.kernels.batch_norm import input_gradient, normed_backward, normed_forward, normed_hidden
from erl.kernels.categorical import (
    critic_weights,
    cross_entropy_backward,
    distribution,
    expectation,
    mean_backward,
    project,
)
from erl.kernels.compiler import stage
from erl.kernels.heads import (
    CONTINUOUS,
    DISCRETE,
    choice_entropy,
    choose,
    choose_backward,
    gaussian_backward,
    gaussian_noise,
)
from erl.kernels.layout import ACTION_START, TeamLayout, action_input, critic_input, own_action, own_features, place
from erl.kernels.mlp import add_backward, forward
from erl.kernels.sampling import NEXT, NOW, NOW_BY_TEACHER
from erl.kernels.trained_encoder import Encoders, encoder_gradient, pass_back
from erl.learners.sac.kernel.state import (
    LEAST_DECAY,
    CriticPass,
    Critics,
    PolicyNetworks,
    PolicyPass,
    SACRule,
    Scratch,
    Shared,
)

_DRAWN, _SLOPE, _GUMBEL, _GRAD, _TAUGHT, _SPARE = range(6)


@stage
def critic_gradients(
    shared: Shared, shard: int, scratch: Scratch, encoders: Encoders | None, layout: TeamLayout, rule: SACRule
) -> None:
    """Of the cross-entropy to the soft Bellman target, for every critic and the encoders."""
    critics, out, batch, room = shared.critics, shared.shards, scratch.batch, scratch.critics
    params, size, whole = critics.trained.params, len(batch.rows), f32(len(shared.drawn.rows))
    _draw_next_actions(shared, scratch, layout, rule)
    for agent in range(len(layout.agents)):
        acting = batch.acting[0, agent]
        _target(critics, agent, scratch, layout, rule)
        expectation(room.target, room.mean[0])
        total, count = f32(0), f32(0)
        for b in range(size):
            total += room.mean[0, b] * acting[b]
            count += acting[b]
        out.targets[shard, agent, 0], out.targets[shard, agent, 1] = total, count

        x = critic_input(batch.features[NOW], batch.action, layout, agent, rule.central, room.x, np.intp(0))
        tape, grad, weight = room.tape[0], room.probs[0], room.weight[0]
        for twin in range(critics.layers.shape[1]):
            layers, statistics = critics.layers[agent, twin], out.statistics[shard, agent, twin]
            error = out.error[shard, agent, twin]
            logits = normed_forward(params, layers, x, tape, statistics, np.bool_(True), room.how)
            distribution(logits, grad, room.mean[0], weight)
            for b in range(size):
                weight[b] = batch.weight[b] * acting[b] / whole
            cross_entropy_backward(grad, room.target, weight, error)
            for b in range(size):
                error[b] *= acting[b]
            first = normed_backward(params, layers, x, tape, statistics, grad, out.critic[shard], room.how)
            seen = batch.grad if rule.central else own_features(batch.grad, layout, agent)
            pass_back(encoders, params, layers, first, seen)
    encoder_gradient(encoders, batch, out.encoder[shard])


@stage
def _draw_next_actions(shared: Shared, scratch: Scratch, layout: TeamLayout, rule: SACRule) -> None:
    """Each agent's rewards gain its entropy bonus, and lose its reward rate."""
    policy, batch, drawn = shared.policy, scratch.batch, scratch.policy
    for agent in range(len(layout.agents)):
        _draw(policy, drawn, layout, rule, agent, batch.features[NEXT], batch.mask[1])
        action, reward, discount = own_action(drawn.action, layout, agent), batch.reward[agent], batch.discount[agent]
        for j in range(len(action)):
            for b in range(len(reward)):
                action[j, b] *= batch.acting[1, agent, b]
        for kind in range(2):
            temperature = np.exp(policy.temperature.params[2 * agent + kind])
            for b in range(len(reward)):
                reward[b] += discount[b] * temperature * drawn.excess[agent, kind, b]
        rate = shared.critics.reward_rate[agent] * rule.sampling.reward_scale
        offset = f32(rate / max(1 - rule.sampling.gamma, LEAST_DECAY))
        for b in range(len(reward)):
            reward[b] -= (f32(1) - discount[b]) * offset


@stage
def _target(critics: Critics, agent: int, scratch: Scratch, layout: TeamLayout, rule: SACRule) -> None:
    """Write the distribution that the agent's critics should give."""
    batch, room, params, layers = scratch.batch, scratch.critics, critics.trained.target, critics.layers[agent]
    x = critic_input(batch.features[NOW], batch.action, layout, agent, rule.central, room.x, np.intp(0))
    for twin in range(len(layers)):
        normed_hidden(params, layers[twin], x, room.tape[twin], room.statistics[twin], np.bool_(True), room.how)
    x = critic_input(batch.features[NEXT], scratch.policy.action, layout, agent, rule.central, room.x, np.intp(0))
    _judge(params, layers, room.statistics, x, rule.pessimism, room)
    blend = room.probs[0]
    for twin in range(1, len(layers)):
        for j in range(len(blend)):
            for b in range(blend.shape[1]):
                so_far = blend[j, b] * (room.weight[0, b] if twin == 1 else f32(1))
                blend[j, b] = so_far + room.probs[twin, j, b] * room.weight[twin, b]
    project(blend, batch.reward[agent], batch.discount[agent], room.target)


@stage
def _continuous(layout: TeamLayout, agent: int) -> int:
    count = 0
    for stop in own_action(layout.branch_stop, layout, agent):
        count += stop == 0
    return count


@stage
def _draw(
    policy: PolicyNetworks,
    out: PolicyPass,
    layout: TeamLayout,
    rule: SACRule,
    agent: int,
    features: np.ndarray,
    mask: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Write an agent's action and excess entropy. Returns its actor's outputs and its deviation network's."""
    features = own_features(features, layout, agent)
    mask, noise = own_action(mask, layout, agent), own_action(out.noise, layout, agent)
    start, n = layout.agents[agent, ACTION_START], _continuous(layout, agent)
    raw = forward(policy.actor.params, policy.actor_layers[agent], features, out.actor_tape)
    spread = forward(policy.deviation.params, policy.deviation_layers[agent], features, out.deviation_tape)
    drawn, slope, excess = out.room[_DRAWN, : len(raw)], out.room[_SLOPE], out.excess[agent]
    place(raw, drawn, np.intp(0))
    gaussian_noise(drawn[:n], spread, noise, rule.entropy, excess[CONTINUOUS])
    for b in range(raw.shape[1]):
        excess[DISCRETE, b] = 0
    j = n
    while j < len(raw):
        stop = layout.branch_stop[start + j] - start
        choice_entropy(raw[j:stop], mask[j:stop], rule.choice_entropy, excess[DISCRETE], slope[j:stop])
        j = stop
    gumbel = out.room[_GUMBEL, : len(raw)]
    for j in range(len(raw)):
        for b in range(raw.shape[1]):
            gumbel[j, b] = noise[j, b] * f32(j >= n)
    choose(drawn, gumbel, mask, layout.branch_stop, start, own_action(out.action, layout, agent))
    return raw, spread


@stage
def _judge(
    params: np.ndarray, layers: np.ndarray, statistics: np.ndarray, x: np.ndarray, pessimism: float, room: CriticPass
) -> None:
    """Each twin's distribution on its given `statistics`, its mean, and its weight among the twins."""
    for twin in range(len(layers)):
        logits = normed_forward(params, layers[twin], x, room.tape[twin], statistics[twin], np.bool_(False), room.how)
        distribution(logits, room.probs[twin], room.mean[twin], room.weight[twin])
    for twin in range(len(layers)):
        critic_weights(room.mean, twin, pessimism, room.weight[twin])


@stage
def actor_gradients(shared: Shared, shard: int, scratch: Scratch, layout: TeamLayout, rule: SACRule) -> None:
    """Of the actors, their deviation networks and their temperatures."""
    policy, out, batch, own, room = shared.policy, shared.shards, scratch.batch, scratch.policy, scratch.critics
    size, whole = len(batch.rows), f32(len(shared.drawn.rows))
    for grads in out.actor[shard], out.deviation[shard]:
        for i in range(len(grads)):
            grads[i] = 0
    for agent in range(len(layout.agents)):
        features, acting = own_features(batch.features[NOW], layout, agent), batch.acting[0, agent]
        layers, taught = policy.actor_layers[agent], own.room[_TAUGHT]
        if rule.imitation > 0:
            seen = own_features(batch.features[NOW_BY_TEACHER], layout, agent)
            place(forward(policy.teacher, layers, seen, own.actor_tape), taught, np.intp(0))
        place(batch.action, own.action, np.intp(0))
        raw, spread = _draw(policy, own, layout, rule, agent, batch.features[NOW], batch.mask[0])
        x = critic_input(batch.features[NOW], own.action, layout, agent, rule.central, room.x, np.intp(0))

        start, n = layout.agents[agent, ACTION_START], _continuous(layout, agent)
        drawn, grad = own.room[_DRAWN, : len(raw)], own.room[_GRAD, : len(raw)]
        slope, no_noise = own.room[_SLOPE, : len(raw)], own.room[_GUMBEL, : len(raw)]
        if n:
            first = action_input(layout, agent, rule.central)
            _value_slopes(shared.critics, room, agent, x, first, rule, grad[:n], own.room[_SPARE, :n])
        _option_values(shared.critics, room, agent, x, layout, rule, own_action(own.action, layout, agent), grad)
        for j in range(len(raw)):
            for b in range(size):
                grad[j, b] *= -acting[b] / whole
                no_noise[j, b] = 0
        choose_backward(drawn, no_noise, own_action(batch.mask[0], layout, agent), layout.branch_stop, start, grad)

        grad_spread, bonus = slope, room.weight[0]
        temperature = np.exp(policy.temperature.params[2 * agent + DISCRETE])
        for j in range(n, len(raw)):
            for b in range(size):
                pull = f32(2 * rule.logit_penalty) * raw[j, b] - slope[j, b]
                grad[j, b] += temperature * pull * acting[b] / whole
                grad_spread[j, b] = 0
        temperature = np.exp(policy.temperature.params[2 * agent + CONTINUOUS])
        for b in range(size):
            bonus[b] = temperature * acting[b] / whole
        gaussian_backward(drawn[:n], spread, own_action(own.noise, layout, agent), bonus, grad, grad_spread)
        for j in range(len(raw) if rule.imitation > 0 else 0):
            for b in range(size):
                pull = raw[j, b] - taught[j, b]
                if j < n:
                    value = tanh(raw[j, b])
                    pull = (value - tanh(taught[j, b])) * (f32(1) - value * value)
                grad[j, b] += f32(2 * rule.imitation) / whole * pull * acting[b]

        add_backward(policy.actor.params, layers, features, own.actor_tape, grad, out.actor[shard], own.spare)
        layers, grads = policy.deviation_layers[agent], out.deviation[shard]
        add_backward(policy.deviation.params, layers, features, own.deviation_tape, grad_spread, grads, own.spare)
        for kind in range(2):
            total = f32(0)
            for b in range(size):
                total += own.excess[agent, kind, b] * acting[b]
            out.temperature[shard, 2 * agent + kind] = total / whole


@stage
def _value_slopes(
    critics: Critics,
    room: CriticPass,
    agent: int,
    x: np.ndarray,
    first: int,
    rule: SACRule,
    out: np.ndarray,
    spare: np.ndarray,
) -> None:
    """The value's gradient [inputs, b] at the inputs from `first` on. `spare` is room like `out`."""
    params, no_grads = critics.trained.params, critics.trained.grads[:0]
    _judge(params, critics.layers[agent], critics.running[agent], x, rule.actor_pessimism, room)
    for twin in range(len(room.tape)):
        layers, running, grad = critics.layers[agent, twin], critics.running[agent, twin], room.probs[twin]
        mean_backward(grad, room.mean[twin], room.weight[twin])
        grad = normed_backward(params, layers, x, room.tape[twin], running, grad, no_grads, room.how)
        input_gradient(params, layers, grad, first, spare, room.spare, room.how)
        for j in range(len(out)):
            for b in range(out.shape[1]):
                out[j, b] = (out[j, b] if twin else f32(0)) + spare[j, b]


@stage
def _option_values(
    critics: Critics,
    room: CriticPass,
    agent: int,
    x: np.ndarray,
    layout: TeamLayout,
    rule: SACRule,
    action: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each option's row of `out` [action, b]: the value of the agent's `action` with that option chosen."""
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
