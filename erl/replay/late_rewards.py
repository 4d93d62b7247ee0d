"""A reward that comes only as an episode ends is spread over it, after IRCR (Gangwani et al., 2020).

A critic sees no clock, so it can't tell what such a sum is for. Spread out, the reward says which states good episodes
have in common. A prize for reaching a goal must stay where it is: spread out, it would pay the agent for not finishing.
"""

from dataclasses import replace

import numpy as np

from erl.play import Episode
from erl.state import Stateful

SHORTEST = 100
"""Steps. In a shorter episode, a goal may well be reached on the very last one."""
_FEWEST_TERMINATIONS, _LEAST_CORRELATION = 10, 0.5
_REMEMBERED = 200


def pays_early(episode: Episode) -> bool:
    """Whether a step is paid that is not known to be its episode's last."""
    return bool((episode.reward[:-1] if episode.complete else episode.reward).any())


class LateRewards(Stateful):
    saved = ("_terminations",)

    def __init__(self) -> None:
        self._terminations: list[list[float]] = []  # the length and the payment's size, of the latest late ones

    def spread(self, episode: Episode) -> Episode:
        """With the same return for each agent. An episode that is not paid late comes back as it is."""
        is_whole = episode.complete and episode.ended is None and episode.place is None
        if not is_whole or pays_early(episode):
            return episode
        terminated = episode.terminated[-1]
        if terminated.any():
            self._terminations.append([len(episode), float(np.abs(episode.earned).sum())])
            del self._terminations[:-_REMEMBERED]
        is_sum = self._terminations_pay_sums() | (~terminated & (len(episode) >= SHORTEST))
        is_late = episode.acting.all(axis=0) & is_sum
        reward = episode.reward.copy()
        reward[:, is_late] = episode.earned[is_late] / len(episode)
        return replace(episode, reward=reward)

    def _terminations_pay_sums(self) -> bool:
        """They do if longer episodes are paid larger amounts, or if the termination is only a time limit."""
        if len(self._terminations) < 2:
            return False
        lengths, sizes = np.array(self._terminations).T
        if not np.ptp(lengths):
            return bool(lengths[0] >= SHORTEST)
        if len(lengths) < _FEWEST_TERMINATIONS or not np.ptp(sizes):
            return False
        return bool(np.corrcoef(lengths, sizes)[0, 1] > _LEAST_CORRELATION and _varies_widely(sizes))


def _varies_widely(sizes: np.ndarray) -> bool:
    """Unlike the few fixed prizes of a game, of which the largest may take the longest to reach."""
    return len(np.unique(sizes)) >= _FEWEST_TERMINATIONS // 2
