"""Many DQN updates in one call.

`reference.py` is the same algorithm in PyTorch, and the place to read it first.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.compiler import announcing, entry_kernel, stage
from erl.kernels.heads import centre_branches, choose
from erl.kernels.layout import ACTION_START, TeamLayout, own_action, own_features, place
from erl.kernels.mlp import add_backward, backward, forward
from erl.kernels.optimiser import TrainedMlp, descend, polyak
from erl.kernels.products import aligned_zeros
from erl.kernels.sampling import (
    NEXT,
    NEXT_BY_TARGET,
    NOW,
    NOW_BY_TEACHER,
    Memory,
    Minibatch,
    Sampler,
    reprioritise,
    sample,
)
from erl.kernels.trained_encoder import (
    Encoders,
    encode_batch,
    move_target,
    pass_back,
    pass_back_linear_path,
    step_encoders,
)
from erl.learners.dqn.config import DQNConfig, DQNSchedules
from erl.learners.learner import Teacher
from erl.learners.views import actor_and_value, batch_for, layout_of, memory_of, prepare, replay_encoders, sampler_of
from erl.nets.weights import Networks
from erl.replay import Replay


class DQNRule(NamedTuple):
    """The learner's settings as they stand for one burst."""

    sampling: Sampler
    double: bool
    dueling: bool
    lr: float
    actor_lr: float
    imitation: float
    gradient_clip: float
    target_period: int
    tau: float


class DQNWork(NamedTuple):
    teacher: np.ndarray  # the parameters that the actors imitate
    spare: np.ndarray  # as long as those
    best: np.ndarray  # [action, B]: one-hot
    no_noise: np.ndarray  # [action, B]
    grad: np.ndarray  # [action, B]
    pull: np.ndarray  # [action, B]: the outputs less the teacher's
    value_grad: np.ndarray  # [N, B]
    target: np.ndarray  # [N, B]
    error: np.ndarray  # [B]
    loss: np.ndarray  # [1]
    branches: np.ndarray  # [N + 1]: how many each agent has, and all together


class CompiledDQN:
    """The engine that hands the learner's tensors to `burst`. `teacher` gives whom it imitates."""

    name = "numba"

    def __init__(self, nets: Networks, config: DQNConfig, teacher: Callable[[], Teacher]) -> None:
        blueprint, spec, size = nets.team.blueprint, nets.team.spec, config.batch_size
        self._team, self._config, self._teacher = nets.team, config, teacher
        self._actor, self._value = actor_and_value(nets, config, size)
        self._layout = layout_of(blueprint)
        self._encoders = replay_encoders(nets, config, config.n_step, self._actor.tape.how)
        self._batch = batch_for(blueprint, np.full(size, config.n_step))
        self._work = DQNWork(
            teacher=aligned_zeros(len(nets.team.genome)),
            spare=aligned_zeros(len(nets.team.genome)),
            best=aligned_zeros((spec.action, size)),
            no_noise=aligned_zeros((spec.action, size)),
            grad=aligned_zeros((spec.action, size)),
            pull=aligned_zeros((spec.action, size)),
            value_grad=aligned_zeros((len(spec.agents), size)),
            target=aligned_zeros((len(spec.agents), size)),
            error=aligned_zeros(size),
            loss=aligned_zeros(1),
            branches=np.array([*(len(agent.branches) for agent in spec.agents), len(spec.branch_columns)], f32),
        )

    def burst(self, replay: Replay, now: DQNSchedules, plan: np.ndarray) -> Sequence[float]:
        config = self._config
        rule = DQNRule(
            sampling=sampler_of(replay, now, plan.shape[1]),
            double=config.double,
            dueling=config.dueling,
            lr=now.lr,
            actor_lr=now.actor_lr,
            imitation=now.imitation,
            gradient_clip=config.gradient_clip,
            target_period=config.target_period,
            tau=config.tau,
        )
        teacher = self._teacher() if now.imitation else None
        if teacher is not None:
            self._work.teacher[:] = teacher.genome()
        prepare(self._encoders, self._team, teacher)
        inputs = memory_of(replay, self._team), self._layout, rule, self._batch
        with announcing("the learner"):
            burst(self._actor, self._value, self._encoders, *inputs, self._work, plan)
        return self._work.loss.tolist()


@entry_kernel
def burst(
    actor: TrainedMlp,
    value: TrainedMlp,
    encoders: Encoders | None,
    memory: Memory,
    layout: TeamLayout,
    rule: DQNRule,
    batch: Minibatch,
    work: DQNWork,
    uniform: np.ndarray,
) -> None:
    """uniform: [updates, draws]. The actor has a table of layers for each agent."""
    for u in range(len(uniform)):
        sample(memory, layout, rule.sampling, uniform[u], batch)
        for which, is_used in (NOW, True), (NEXT, rule.double), (NEXT_BY_TARGET, True):
            if is_used:
                encode_batch(encoders, memory, layout, batch, which)
        if rule.imitation > 0:
            encode_batch(encoders, memory, layout, batch, np.intp(NOW_BY_TEACHER))
        _target(actor, value, layout, rule, batch, work)
        _gradients(actor, value, encoders, layout, rule, batch, work)
        if len(memory.tree):
            reprioritise(memory.tree, memory.peak, batch.rows, work.error, rule.sampling.alpha, rule.sampling.epsilon)
        for trained, lr in (actor.trained, rule.actor_lr), (value.trained, rule.lr):
            descend(trained, lr, np.float64(0), rule.gradient_clip)
            if trained.steps[0] % rule.target_period == 0:
                polyak(trained.target, trained.params, rule.tau)
        step_encoders(encoders, batch, rule.actor_lr, np.float64(0), rule.gradient_clip)
        if actor.trained.steps[0] % rule.target_period == 0:
            move_target(encoders, rule.tau)


@stage
def _duel(advantages: np.ndarray, worth: np.ndarray, layout: TeamLayout, agent: int) -> None:
    """Make Q of them, on the actor's tape. Its last layer is linear, so the backward pass doesn't read them."""
    centre_branches(advantages, layout.branch_stop, layout.agents[agent, ACTION_START])
    for j in range(len(advantages)):
        for b in range(advantages.shape[1]):
            advantages[j, b] += worth[agent, b]


@stage
def _target(
    actor: TrainedMlp, value: TrainedMlp, layout: TeamLayout, rule: DQNRule, batch: Minibatch, work: DQNWork
) -> None:
    later = batch.features[NEXT_BY_TARGET]
    worth = forward(value.trained.target, value.layers, later, value.tape) if rule.dueling else work.target
    for agent in range(len(layout.agents)):
        allowed = own_action(batch.mask[1], layout, agent)
        layers, start, best = actor.layers[agent], layout.agents[agent, ACTION_START], work.best[: len(allowed)]
        if rule.double:
            ranks = forward(actor.trained.params, layers, own_features(batch.features[NEXT], layout, agent), actor.tape)
            choose(ranks, work.no_noise, allowed, layout.branch_stop, start, best)
        q = forward(actor.trained.target, layers, own_features(later, layout, agent), actor.tape)
        if rule.dueling:
            _duel(q, worth, layout, agent)
        if not rule.double:
            choose(q, work.no_noise, allowed, layout.branch_stop, start, best)
        for b in range(q.shape[1]):
            work.target[agent, b] = batch.reward[agent, b]
        for j in range(len(q)):
            for b in range(q.shape[1]):
                work.target[agent, b] += batch.discount[agent, b] * best[j, b] * q[j, b] / work.branches[agent]


@stage
def _gradients(
    actor: TrainedMlp,
    value: TrainedMlp,
    encoders: Encoders | None,
    layout: TeamLayout,
    rule: DQNRule,
    batch: Minibatch,
    work: DQNWork,
) -> None:
    params, grads, size, branches = actor.trained.params, actor.trained.grads, len(batch.rows), work.branches[-1]
    worth = (
        forward(value.trained.params, value.layers, batch.features[NOW], value.tape) if rule.dueling else work.target
    )
    for sums in grads, work.error, work.value_grad.reshape(-1), work.loss:
        for i in range(len(sums)):
            sums[i] = 0
    for agent in range(len(layout.agents)):
        x, action = own_features(batch.features[NOW], layout, agent), own_action(batch.action, layout, agent)
        layers, acting, grad = actor.layers[agent], batch.acting[0, agent], work.grad[: len(action)]
        if rule.imitation > 0:
            seen = own_features(batch.features[NOW_BY_TEACHER], layout, agent)
            place(forward(work.teacher, layers, seen, actor.tape), work.pull, np.intp(0))
        q = forward(params, layers, x, actor.tape)
        for j in range(len(q)):
            for b in range(size):
                work.pull[j, b] = q[j, b] - work.pull[j, b] if rule.imitation > 0 else f32(0)
        if rule.dueling:
            _duel(q, worth, layout, agent)
        for j in range(len(q)):
            for b in range(size):
                error = (q[j, b] - work.target[agent, b]) * action[j, b] * acting[b]
                grad[j, b] = min(max(error, f32(-1)), f32(1)) * batch.weight[b] / (f32(size) * branches)
                work.value_grad[agent, b] += grad[j, b]
                work.error[b] += abs(error) / branches
                work.loss[0] += error * error / (f32(size) * branches)
        if rule.dueling:
            centre_branches(grad, layout.branch_stop, layout.agents[agent, ACTION_START])
        for j in range(len(q)):
            for b in range(size):
                grad[j, b] += f32(2 * rule.imitation / size) * work.pull[j, b] * acting[b]
        own_grad = own_features(batch.grad, layout, agent)
        pass_back_linear_path(encoders, params, layers, grad, own_grad)
        pass_back(
            encoders, params, layers, add_backward(params, layers, x, actor.tape, grad, grads, work.spare), own_grad
        )
    if rule.dueling:
        params, grads = value.trained.params, value.trained.grads
        grad = backward(params, value.layers, batch.features[NOW], value.tape, work.value_grad, grads)
        pass_back(encoders, params, value.layers, grad, batch.grad)
