"""Hindsight relabelling (Andrychowicz et al., 2017): store each step again, as if its goal were one reached later."""

from collections.abc import Callable

import numpy as np

from erl import seeds
from erl.envs.goals import NO_HER, GoalColumns, goal_columns
from erl.episode import Episode
from erl.errors import ErlError
from erl.nets.blueprint import Blueprint
from erl.replay import ranges
from erl.replay.memory import Rows

Judge = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From achieved and desired goals [B, goal] to the env's rewards [B] and terminations [B]."""


class Hindsight:
    """Makes `copies` copies of each step. A copy is one step long, since longer returns are biased under a new goal."""

    def __init__(self, blueprint: Blueprint, judge: Judge, copies: int, seed: int) -> None:
        self._achieved, self._desired = goal_columns(blueprint.spec)
        self._window = blueprint.window
        self._judge = judge
        self._copies = copies
        self._seed = seed

    def __call__(self, rows: Rows, first_id: int) -> Rows:
        """The copies of whole episodes' `rows`. Their draws depend on the seed and on `first_id` alone."""
        remaining = rows["remaining"][:, 0]
        steps = np.flatnonzero(remaining).repeat(self._copies)
        later = steps + 1 + seeds.generator(self._seed, "hindsight", first_id).integers(remaining[steps])
        goals = rows["vector"][later, self._achieved]
        is_new = ~self._were_met(rows["vector"][steps - rows["age"][steps], self._achieved], goals)
        steps, goals = steps[is_new], goals[is_new]
        if not len(steps):
            return {name: column[:0] for name, column in rows.items()}
        rewards, at_goal = self._judge(rows["vector"][steps + 1, self._achieved], goals)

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

    def _were_met(self, achieved: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """[B]. A goal that was met from the start, as by an object that nobody touched, pays for doing nothing."""
        return self._judge(achieved, goals)[0] >= self._judge(goals, goals)[0]


def check_rewards(episode: Episode, columns: GoalColumns, judge: Judge) -> None:
    """Refuse an env whose steps pay something else than its `compute_reward` says."""
    computed, _ = judge(episode.vector[1:, columns.achieved], episode.vector[:-1, columns.desired])
    paid = episode.reward[:, 0]
    differs = ~np.isclose(computed, paid, rtol=1e-3, atol=1e-5)
    if differs.sum() > len(paid) / 2:  # rounding the goals to float32 can move one across a threshold
        step = differs.argmax()
        raise ErlError(
            f"--her takes rewards from compute_reward, which gives {computed[step]:g} for a step that paid "
            f"{paid[step]:g}. {NO_HER}, or what changes the rewards or the goals, such as a wrapper or action_repeat."
        )
