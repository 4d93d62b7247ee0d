"""Hindsight relabelling (Andrychowicz et al., 2017): store each step again, as if its goal were one reached later.

A copy must hold what the env would have given. So every real step is recomputed too, all through the run, and the first
that comes out otherwise than it happened ends the run.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from erl import seeds
from erl.envs.goals import NO_HER, Verdicts, goal_columns
from erl.errors import ErlError
from erl.nets.blueprint import Blueprint
from erl.play import Played
from erl.replay import ranges
from erl.replay.memory import Replay, Rows
from erl.state import Saved, Stateful

Judge = Callable[[np.ndarray, np.ndarray], Verdicts]
"""What the env makes of achieved and desired goals [B, goal]."""
_ROUNDING = 4 * np.finfo(np.float32).eps
_ADD_METHOD = (
    f"{NO_HER}, or give the env a compute_terminated(achieved_goal, desired_goal, info) that agrees with step."
)


class Hindsight(Stateful):
    """Makes `copies` copies of each step. A copy is one step long, since longer returns are biased under a new goal."""

    _goal_ends_episode: Saved[bool | None]
    _goal_reward: Saved[float]

    def __init__(self, blueprint: Blueprint, judge: Judge, copies: int, seed: int, replay: Replay) -> None:
        self._achieved, self._desired = goal_columns(blueprint.spec)
        self._window = blueprint.window
        self._judge = judge
        self._copies = copies
        self._seed = seed
        self._replay = replay
        self._goal_ends_episode = None
        """For an env with no `compute_terminated`. None until a real step has reached its goal."""
        self._goal_reward = 0.0

    def __call__(self, rows: Rows, first_id: int) -> Rows:
        """The copies of whole episodes' `rows`. Their draws depend on the seed and on `first_id` alone."""
        remaining = rows["remaining"][:, 0]
        steps = np.flatnonzero(remaining).repeat(self._copies)
        later = steps + 1 + seeds.generator(self._seed, "hindsight", first_id).integers(remaining[steps])
        goals = rows["vector"][later, self._achieved]
        # A goal that was met from the start, as by an object that nobody touched, pays for doing nothing.
        starts = rows["vector"][steps - rows["age"][steps], self._achieved]
        goal_rewards = self._judge(goals, goals).rewards
        is_new = self._judge(starts, goals).rewards < goal_rewards
        steps, goals = steps[is_new], goals[is_new]
        if not len(steps):
            return {name: column[:0] for name, column in rows.items()}
        rewards, at_goal = self._judge(rows["vector"][steps + 1, self._achieved], goals)
        if at_goal is None:
            at_goal = (rewards >= goal_rewards[is_new]) & bool(self._goal_ends_episode)

        # A copy holds the earlier rows that the networks look back on, then the step, then its successor.
        earlier = np.minimum(rows["age"][steps], self._window - 1)
        sizes = earlier + 2
        sources = ranges.ids(np.stack([steps - earlier, steps + 2], axis=1))
        copies = {name: column[sources] for name, column in rows.items()}
        copies["vector"][:, self._desired] = goals.repeat(sizes, axis=0)
        places = sizes.cumsum() - 2
        ends = at_goal | (rows["terminal"][steps, 0] & (remaining[steps] == 1))
        for name, values in ("reward", rewards), ("remaining", 1), ("terminal", ends):
            copies[name][:] = 0
            copies[name][places, 0] = values
        return copies

    def inspect(self, played: Sequence[Played]) -> None:
        """Refuse real steps that can't be recomputed, and learn from them whether a goal ends an episode."""
        if not (played := [each for each in played if len(each.segment)]):
            return
        episodes = [each.segment for each in played]
        achieved = np.concatenate([episode.vector[1:, self._achieved] for episode in episodes])
        desired = np.concatenate([episode.vector[:-1, self._desired] for episode in episodes])
        paid = np.concatenate([episode.reward[:, 0] for episode in episodes])
        ended = np.concatenate([episode.terminated[:, 0] for episode in episodes])
        rewards, ends = self._judge(achieved, desired)
        for step in np.flatnonzero(~_agree(Verdicts(rewards, ends), paid, ended)):
            if not _agree(self._judge(*_within_rounding(achieved[step], desired[step])), paid[step], ended[step]).any():
                raise ErlError(_contradiction(rewards[step], paid[step]))
        if ends is None:
            at_goal = paid >= self._judge(desired, desired).rewards
            last_steps = np.cumsum(list(map(len, episodes))) - 1
            succeeded = last_steps[[any(result.success for result in each.results) for each in played]]
            if (ended & ~at_goal)[succeeded].any():
                raise ErlError(f"--her can't tell from the rewards which goals end an episode. {_ADD_METHOD}")
            self._note_goals(paid[at_goal], ended[at_goal])

    def _note_goals(self, paid: np.ndarray, ended: np.ndarray) -> None:
        if not len(paid):
            return
        known = bool(ended[0]) if self._goal_ends_episode is None else self._goal_ends_episode
        if (ended != known).any():
            raise ErlError(f"--her finds that a reached goal ends some episodes and not others. {_ADD_METHOD}")
        if self._goal_ends_episode is None:
            self._goal_ends_episode, self._goal_reward = known, float(paid[0])
            self._end_earlier_copies()

    def _end_earlier_copies(self) -> None:
        """Those that were made before any real step had shown that a goal ends an episode."""
        if self._goal_ends_episode:
            columns = {name: column[: self._replay.next_id] for name, column in self._replay.columns.items()}
            columns["terminal"] |= (columns["remaining"] == 1) & (columns["reward"] == self._goal_reward)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """After the replay's rows, which are stored as they were first written."""
        super().load_state_dict(state)
        self._end_earlier_copies()


def _agree(verdicts: Verdicts, paid: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """An episode may also end for reasons that have nothing to do with its goal."""
    is_paid = np.isclose(verdicts.rewards, paid, rtol=1e-3, atol=1e-5)
    return is_paid if verdicts.terminations is None else is_paid & (ended | ~verdicts.terminations)


def _within_rounding(achieved: np.ndarray, desired: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[2, goal] each: a little nearer, and a little further. Float32 can move a goal across a threshold."""
    nudge = _ROUNDING * np.maximum(np.abs(achieved), np.abs(desired)) * np.sign(desired - achieved)
    return np.stack([achieved + nudge, achieved - nudge]), np.stack([desired, desired])


def _contradiction(computed: float, paid: float) -> str:
    if np.isclose(computed, paid, rtol=1e-3, atol=1e-5):
        return f"--her finds that compute_terminated ends a step after which the env went on. {_ADD_METHOD}"
    return (
        f"--her takes rewards from compute_reward, which gives {computed:g} for a step that paid {paid:g}. "
        f"{NO_HER}, or what makes the difference, such as a wrapper or a penalty that comes from info."
    )
