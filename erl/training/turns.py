"""An episode as each of its agents meets it: no reward is lost between its turns, or after it has fallen."""

from dataclasses import replace

import numpy as np

from erl.play import Segment


def turn_to_turn(game: Segment, has_ended: bool) -> Segment:
    """Each agent's own moves, one agent after another. A step runs to its next turn, and has the rewards in between.

    An agent sees nothing after its last move. If the game `has_ended`, even by its move limit, that move is terminal.
    Else it has nothing to bootstrap from, and only shows where the move before it led.
    """
    rows: list[int] = []
    steps = np.zeros((len(game) + game.acting.shape[1], *game.acting.shape[1:]))
    reward, acting, terminated = steps, steps.astype(bool), steps.astype(bool)
    for agent, moves in enumerate(game.acting.T):
        if not len(turns := np.flatnonzero(moves)):
            continue
        is_terminal = has_ended or game.terminated[turns[-1] :, agent].any()
        own = slice(len(rows), len(rows) + len(turns) - (not is_terminal))
        reward[own, agent] = np.add.reduceat(game.reward[:, agent], turns)[: own.stop - own.start]
        acting[own, agent] = True
        terminated[own.stop - 1, agent] = is_terminal
        rows += [*turns, *[turns[-1]] * int(is_terminal)]
    count = max(0, len(rows) - 1)
    vector, pixels, mask = (part[rows or [0]] for part in (game.vector, game.pixels, game.mask))
    action = game.action[rows[:count]] * acting[:count].any(axis=1, keepdims=True)
    return Segment(vector, pixels, mask, action, reward[:count], acting[:count], terminated[:count])


def with_later_rewards(segment: Segment) -> Segment:
    """What an agent is paid while it doesn't act, as a fallen one is by its group, is added to its last step."""
    is_idle = ~segment.acting
    if not segment.reward[is_idle].any():
        return segment
    time = np.arange(len(segment))[:, None]
    episode_start = np.maximum.accumulate(time * is_idle.all(axis=1, keepdims=True))
    last_step = np.maximum.accumulate(np.where(is_idle, -1, time))
    steps, agents = np.nonzero(is_idle & (last_step >= episode_start))
    reward = segment.reward * segment.acting
    np.add.at(reward, (last_step[steps, agents], agents), segment.reward[steps, agents])
    return replace(segment, reward=reward)
