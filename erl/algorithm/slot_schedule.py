"""The schedule for many slots, whose episodes go on across rounds. The shares divide the slots among the sources."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from erl.algorithm.schedule import Asked, Schedule, Shares
from erl.algorithm.source import Outcome, Request, Source
from erl.algorithm.warm_up import WarmUp
from erl.episode import Episode, unbundled
from erl.rollout.batch import Batch, Turn

LEAST_TICKS = 16
"""Steps of each slot in a round. A shorter piece would waste rows, and cut n-step returns short."""
_STEPS_ALONE, _MOST_TICKS_ALONE = 8192, 128  # with no learner waiting
_MOST_TICKS = 1024
_MOST_SAVED = 3  # episodes, by an occasional source
_EPISODES_BETWEEN_TESTS = 3


@dataclass
class _Flight:
    """A job that has been planned, and whose source has not had it back."""

    source: Source
    request: Request
    ticket: int
    ids: list[tuple[int, int]] = field(default_factory=list)
    episode: Episode | None = None


class SlotSchedule(Schedule):
    """A source gets the episodes that it planned together back together, and plans no more until then.

    It may take its share of the slots, and as many more as it is owed episodes. The rest are the filler's.
    """

    def __init__(self, round_steps: int, is_alone: bool, slots: int, whole: bool) -> None:
        """`is_alone` says that no learner waits for steps, and `whole` that pieces of episodes would not do."""
        super().__init__()
        self._slots = slots
        self._is_alone = is_alone
        self._whole = whole
        least = min(_STEPS_ALONE, _MOST_TICKS_ALONE * slots) if is_alone else round_steps
        self._round_steps = max(least, LEAST_TICKS * slots)
        self._flights: list[_Flight] = []
        self._playing: list[_Flight] = []
        self._tickets = itertools.count()
        self._owed: dict[str, float] = {}
        self._longest = 0
        self._steps = 0
        self._was_warming_up = False

    @property
    def test_spacing(self) -> float:
        """A test ends every slot's episode, and costs a whole one of each."""
        return _EPISODES_BETWEEN_TESTS * self._slots * self._longest or float("inf")

    def plan(self, shares: Shares, steps: int, filler: Source) -> None:
        self._steps = steps
        busy = {flight.source for flight in self._flights}
        for source in sorted(shares, key=lambda source: not source.occasional):
            must_wait = busy and (self._is_alone or len(shares) == 1)
            if source is not filler and source not in busy and not must_wait:
                self._flights += [_Flight(source, own, next(self._tickets)) for own in self._ask(source, shares)]
        self._follow_flights()
        self.spare = filler, filler.spare(steps)

    def batch(self, steps_left: int, device: str) -> Batch:
        filler = self.spare[0]
        turn = Turn([flight.ticket for flight in self._playing], self._round_steps, whole=self._whole)
        if isinstance(filler, WarmUp):
            steps = min(max(1, filler.steps - self._steps), _MOST_TICKS * self._slots)
            turn = turn._replace(steps=steps, flush=True)
        else:
            turn = turn._replace(restart=self._was_warming_up, keep_spares=not self._is_alone)
        return Batch([request.job for _, request in self.planned], self.spare[1].job, steps_left, device, turn)

    def settle(
        self, played: Sequence[tuple[Source, Outcome]], shares: Shares, sources: Sequence[Source]
    ) -> dict[Source, list[Outcome]]:
        outcomes: dict[Source, list[Outcome]] = {source: [] for source in sources}
        filler, spare = self.spare
        self._was_warming_up = isinstance(filler, WarmUp)
        for source, outcome in played:
            self.spent[source.key] += outcome.episode.steps
            self._owed[source.key] = self._owed.get(source.key, 0.0) - outcome.episode.steps
            if outcome.episode.job is not None:
                self._playing[outcome.episode.job].ids.append(outcome.ids)
            elif outcome.episode.ended is not None:
                outcomes[filler].append(outcome)
            ended = unbundled([outcome.episode])
            for episode in ended:
                if episode.job is None:
                    outcomes[filler].append(Outcome(spare, episode, outcome.ids))
                elif episode.complete or episode.fault:  # else the run's budget has cut it
                    self._playing[episode.job].episode = episode
            if lengths := [episode.steps for episode in ended if episode.complete]:
                self._measure(source.key, fmean(lengths))
                self._longest = max(self._longest, *lengths)
        self._pay(shares, sum(outcome.episode.steps for _, outcome in played))

        waiting = {flight.source for flight in self._flights if flight.episode is None}
        for flight in self._flights:
            if flight.episode is not None and flight.source not in waiting:
                *earlier, ids = flight.ids or [(0, 0)]
                outcomes[flight.source].append(Outcome(flight.request, flight.episode, ids, earlier))
        self._flights = [flight for flight in self._flights if flight.source in waiting]
        return {source: own for source, own in outcomes.items() if source not in waiting}

    def requests(self) -> list[Asked]:
        """After a resume, a source's open jobs are all played again."""
        return [*((flight.source, flight.request) for flight in self._flights), self.spare]

    def restore(self, requests: Sequence[Asked]) -> None:
        *planned, self.spare = requests
        own = [(source, request) for source, request in planned if source is not self.spare[0]]
        self._flights = [_Flight(source, request, next(self._tickets)) for source, request in own]
        self._follow_flights()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"owed": self._owed, "longest": self._longest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._steps = self.spent.total()
        self._owed = state.get("owed", {})
        self._longest = state.get("longest", 0)

    def _ask(self, source: Source, shares: Shares) -> list[Request]:
        length = self._measured_length(source.key)
        room = shares[source] * self._slots + self._owed.get(source.key, 0.0) / self._length(source.key)
        if room + source.head_start() <= 0 and not (self._is_alone and source.may_overdraw) and len(shares) > 1:
            return []
        free = self._slots - sum(flight.episode is None for flight in self._flights)
        source.widen(free if self._is_alone else min(room, free))
        requests: list[Request] = []
        while more := source.plan(self._steps, length):
            requests += more
            if source.occasional and len(requests) >= room + source.head_start():
                break
        return requests

    def _pay(self, shares: Shares, steps: int) -> None:
        owed = {}
        for source, share in shares.items():
            episodes = _MOST_SAVED if source.occasional else self._slots - min(0.0, source.head_start())
            owed[source.key] = min(self._owed.get(source.key, 0.0) + share * steps, episodes * self._length(source.key))
        self._owed = owed

    def _length(self, key: str) -> float:
        """Until an episode has ended, they are at least as long as the slots have played."""
        return self._measured_length(key) or max(self._steps / self._slots, LEAST_TICKS)

    def _follow_flights(self) -> None:
        self._playing = [flight for flight in self._flights if flight.episode is None]
        self.planned = [(flight.source, flight.request) for flight in self._playing]
