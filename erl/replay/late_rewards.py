"""A reward that comes only as an episode ends is spread over it, after IRCR (Gangwani et al., 2020).

A critic sees no clock, so it can't tell what such a sum is for. Spread out, the reward says which states good episodes
have in common. But a prize for reaching a goal, spread out, pays the agent for not finishing, and no statistic tells
a prize from a sum. So rewards are spread only while that can't matter, because all episodes have had one length, or
where the env or its user says that they are sums.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from erl.play import Played
from erl.replay.memory import Replay
from erl.state import Saved, Stateful

log = logging.getLogger(__name__)
SHORTEST = 40
"""Steps: twice the horizon of the lowest discount. A critic can follow a shorter episode's last reward back itself."""


class LateRewards(Stateful):
    """The row after a spread episode's last step keeps its reward as the env gave it, so that it can be put back."""

    is_spreading: Saved[bool]
    _are_sums: Saved[bool]
    _length: Saved[int]
    _has_spread: Saved[bool]

    def __init__(self, replay: Replay, is_wanted: bool, are_sums: bool) -> None:
        self.is_spreading, self._are_sums = is_wanted, are_sums
        self._replay = replay
        self._length = 0
        self._has_spread = False

    @property
    def are_spread(self) -> bool:
        """Whether the replay memory holds spread rewards."""
        return self.is_spreading and self._has_spread

    def follow(self, played: Sequence[Played], ids: Sequence[tuple[int, int]]) -> None:
        """Take what has just been stored under those ids."""
        for each, (start, stop) in zip(played, ids, strict=True):
            if self.is_spreading and not self._are_sums and (reason := self._objection(each)):
                self._stop(reason)
            if self.is_spreading and start >= self._replay.oldest and _is_paid_late(each):
                self._spread(each, start, stop)

    def _objection(self, played: Played) -> str:
        lengths = {result.steps for result in played.results if result.complete}
        self._length = self._length or min(lengths, default=0)
        if lengths - {self._length} or 0 < self._length < SHORTEST:
            return "Episodes differ in length"
        return "A step before an episode's last was paid" if _pays_early(played) else ""

    def _spread(self, played: Played, start: int, stop: int) -> None:
        replay, segment = self._replay, played.segment
        if not self._has_spread:
            log.info("Episodes are paid only as they end, so the replay memory spreads that reward over their steps.")
        self._has_spread = True
        rows = torch.arange(start, stop + 1, device=replay.device) % replay.size
        paid, stays = segment.reward[-1], segment.acting.all(axis=0)
        rewards = segment.reward * ~stays + paid * stays / len(segment)
        replay.columns["reward"][rows[:-1]] = torch.from_numpy(rewards).float().to(replay.device)
        replay.columns["reward"][rows[-1]] = torch.from_numpy(paid).float().to(replay.device)

    def _stop(self, reason: str) -> None:
        self.is_spreading = False
        if self._has_spread:
            log.info("%s, so rewards are put back as the env gave them (replay.spread_late_rewards).", reason)
            self._put_back()

    def _put_back(self) -> None:
        replay = self._replay
        rows = torch.arange(replay.oldest, replay.next_id, device=replay.device) % replay.size
        reward, age = replay.columns["reward"], replay.columns["age"]
        keeps_reward = reward[rows].any(dim=1) & ~replay.columns["remaining"][rows].any(dim=1) & (age[rows] > 0)
        for place in keeps_reward.nonzero().flatten().tolist():
            steps, paid = rows[max(0, place - int(age[rows[place]])) : place], reward[rows[place]].clone()
            reward[steps], reward[rows[place]] = 0, 0
            reward[steps[-1:]] = paid

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """After the replay's rows, which a checkpoint keeps as they were when it first saw them."""
        super().load_state_dict(state)
        if self._has_spread and not self.is_spreading:
            self._put_back()


def _is_paid_late(played: Played) -> bool:
    """Whether it is one whole episode, of which only the last step is paid."""
    reward = played.segment.reward
    is_whole = [result.steps for result in played.results if result.complete] == [len(reward)]
    return is_whole and bool(reward[-1].any()) and not reward[:-1].any()


def _pays_early(played: Played) -> bool:
    """Whether a step is paid that is not known to be the last of its episode."""
    is_paid = np.count_nonzero(played.segment.reward, axis=1) > 0
    has_ends = any(result.complete for result in played.results)
    ends = [stop - 1 for _, stop in played.segment.spans()] if has_ends else []
    return bool(is_paid.sum() > is_paid[ends].sum())
