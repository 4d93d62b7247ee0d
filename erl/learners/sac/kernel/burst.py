"""Many SAC updates in one call, which releases the GIL and allocates nothing.

`../reference.py` is the same algorithm in PyTorch, and the place to read it first. An update has two phases: the
gradients of each shard of the batch, and then the optimiser's step in as many parts. The pieces of a phase write to no
common place, so any thread may take any of them, and the result is the same.
"""

import numpy as np

from erl.kernels.activations import f32
from erl.kernels.board import NOTES, claim, finish, is_done, is_open, post
from erl.kernels.compiler import entry_kernel, stage
from erl.kernels.layout import TeamLayout
from erl.kernels.sampling import NEXT, NOW, NOW_BY_TEACHER, Memory, draw, gather_shard, reprioritise, take_shard
from erl.kernels.trained_encoder import Encoders, encode_batch
from erl.learners.sac.kernel.gradients import actor_gradients, critic_gradients
from erl.learners.sac.kernel.state import SACRule, Scratch, Shared
from erl.learners.sac.kernel.steps import clip_gradients, step_actors, step_critics, step_encoder

_GRADIENTS, _STEPS = range(2)
_PHASE, _UPDATE = NOTES, NOTES + 1


@entry_kernel
def burst(
    shared: Shared,
    scratch: Scratch,
    encoders: Encoders | None,
    memory: Memory,
    layout: TeamLayout,
    rule: SACRule,
    draws: tuple[np.ndarray, ...],
    actor_only: bool,
    assists: bool,
) -> None:
    """draws: uniform numbers [updates, draws], and the noise of the targets and of the actors [updates, action, B].

    A call that `assists` is another thread's. Being the same machine code, it rounds as the first does.
    """
    board, policy, critics = shared.board, shared.policy, shared.critics
    if assists:
        while is_open(board):
            _take_a_piece(shared, scratch, encoders, memory, layout, rule, draws, actor_only)
        return
    for update in range(len(draws[0])):
        draw(memory, rule.sampling, draws[0][update], shared.drawn.rows, shared.drawn.weight)
        critics.trained.steps[0] += not actor_only
        policy.encoder.steps[0] += len(policy.encoder.params) > 0 and not actor_only
        trains_actors = _trains_actors(shared, rule, actor_only)
        policy.actor.steps[0] += trains_actors
        policy.deviation.steps[0] += trains_actors and not actor_only
        policy.temperature.steps[0] += trains_actors and not actor_only
        for phase in _GRADIENTS, _STEPS:
            if phase == _STEPS and rule.gradient_clip > 0:
                clip_gradients(shared.shards, critics.layers, rule.gradient_clip)
            board[_PHASE], board[_UPDATE] = phase, update
            post(board, len(shared.shards.critic))
            while not is_done(board):
                _take_a_piece(shared, scratch, encoders, memory, layout, rule, draws, actor_only)
        if len(memory.tree) and not actor_only:
            _reprioritise(shared, memory, rule)


@stage
def _trains_actors(shared: Shared, rule: SACRule, actor_only: bool) -> bool:
    return actor_only or shared.critics.trained.steps[0] % rule.actor_period == 0


@stage
def _take_a_piece(
    shared: Shared,
    scratch: Scratch,
    encoders: Encoders | None,
    memory: Memory,
    layout: TeamLayout,
    rule: SACRule,
    draws: tuple[np.ndarray, ...],
    actor_only: bool,
) -> None:
    piece = claim(shared.board)
    if piece < 0:
        return
    trains_actors, update = _trains_actors(shared, rule, actor_only), shared.board[_UPDATE]
    if shared.board[_PHASE] == _GRADIENTS:
        batch = scratch.batch
        gather_shard(memory, layout, rule.sampling, shared.drawn.rows, shared.drawn.weight, piece, batch)
        encode_batch(encoders, memory, layout, batch, np.intp(NOW))
        if not actor_only:
            encode_batch(encoders, memory, layout, batch, np.intp(NEXT))
            take_shard(draws[1][update], piece, scratch.policy.noise)
            critic_gradients(shared, piece, scratch, encoders, layout, rule)
        if trains_actors and rule.imitation > 0:
            encode_batch(encoders, memory, layout, batch, np.intp(NOW_BY_TEACHER))
        if trains_actors:
            take_shard(draws[2][update], piece, scratch.policy.noise)
            actor_gradients(shared, piece, scratch, layout, rule)
    else:
        if not actor_only:
            step_critics(shared.critics, shared.shards, piece, scratch, rule)
            step_encoder(shared.policy.encoder, shared.shards, piece, rule, trains_actors)
        if trains_actors:
            step_actors(shared.policy, shared.shards, piece, rule, actor_only)
    finish(shared.board)


@stage
def _reprioritise(shared: Shared, memory: Memory, rule: SACRule) -> None:
    """By each row's mean absolute TD error."""
    drawn, (shards, agents, twins, size) = shared.drawn, shared.shards.error.shape
    errors = shared.shards.error.reshape(shards, agents * twins, size)
    for row in range(len(drawn.rows)):
        drawn.priority[row] = 0
        for critic in range(agents * twins):
            drawn.priority[row] += abs(errors[row % shards, critic, row // shards]) / f32(agents * twins)
    reprioritise(memory.tree, memory.peak, drawn.rows, drawn.priority, rule.sampling.alpha, rule.sampling.epsilon)
