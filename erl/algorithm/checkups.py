"""Checkups measure how far each source has come: its nominee plays the same few seeds, which choose nothing else.

The learner's are not its own episodes in the replay memory. Its first is of an untrained actor, and would fill half of
every batch while the island's first generation plays. That cost HalfCheetah a quarter of its early return.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from erl import seeds
from erl.algorithm.side import Side, champions
from erl.algorithm.source import Contestant, Outcome, Report, Request, Score, Source, episodes_for
from erl.episode import Job

_LEAST_SPACING, _MOST_SPACING = 5, 40
"""A source's own steps between two checkups, over the steps of one. Within these, it is a third of its age."""
_USUAL_COST = 200  # steps


class Checkups(Source):
    name = "checkup"
    occasional = True

    def __init__(
        self, side: Side, sides: Sequence[Side], contestants: Sequence[Contestant], spent: Mapping[str, int], seed: int
    ) -> None:
        """`spent` holds each source's steps so far, by its key."""
        self.key = f"{self.name} {side.index}"
        self._side = side
        self._sides = sides
        self._contestants = {contestant.key: contestant for contestant in contestants}
        self._spent = spent
        self._seed = seed
        self._due = dict.fromkeys(self._contestants, 0.0)
        self._planned = False
        self._scores: list[Score] = []

    def head_start(self) -> float:
        return math.inf

    def plan(self, steps: int, length: float | None) -> list[Request]:
        if self._planned:
            return []
        self._planned = True
        nominees = {key: own.nominee(self._side.index) for key, own in self._contestants.items()}
        due = [key for key in nominees if nominees[key] is not None and self._spent[key] >= self._due[key]]
        lenders = [lender.key for key in due if (lender := self._contestants[key].builds_on) is not None]
        requests = []
        for key, nominee in nominees.items():
            if nominee is None or key not in due + lenders:
                continue
            players = self._side.against(nominee, champions(self._sides))
            for k in range(episodes_for(length)):
                job = Job(players, seeds.episode_seed(self._seed, "checkup", k))
                requests.append(Request(job, key))
        return requests

    def record(self, outcomes: Sequence[Outcome]) -> None:
        self._planned = False
        self._scores = []
        for key, contestant in self._contestants.items():
            episodes = [outcome.episode for outcome in outcomes if outcome.request.tag == key]
            if not episodes:
                continue
            contestant.was_checked()
            cost = max(_USUAL_COST, sum(episode.steps for episode in episodes))
            age = self._spent[key]
            self._due[key] = age + min(max(age / 3, _LEAST_SPACING * cost), _MOST_SPACING * cost)
            returns = [episode.return_of(self._side.agents) for episode in episodes]
            self._scores.append(Score(contestant, self._side.index, returns))

    def conclude(self, report: Report) -> None:
        report.scores += self._scores

    def state_dict(self) -> dict[str, Any]:
        return {"due": dict(self._due)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._due |= state["due"]
