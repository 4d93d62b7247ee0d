"""From the sources' shares to a round's jobs. It depends on the config and on earlier results, never on timing."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import Any

from erl.algorithm.source import Outcome, Request, Source
from erl.episode import Episode
from erl.rollout.batch import Batch

Shares = dict[Source, float]
Asked = tuple[Source, Request]
MOST_JOBS = 128
_MOST_SAVED = 3  # episodes, by an occasional source
_ANY = "any"


class Schedule(ABC):
    def __init__(self) -> None:
        self.planned: list[Asked] = []
        """The jobs of the next batch."""
        self.spare: Asked
        """What a slot with no job plays."""
        self.spent: Counter[str] = Counter()
        """Each source's steps, by its key."""
        self._lengths: dict[str, float] = {}

    @property
    def test_spacing(self) -> float:
        """The fewest steps between two tests."""
        return 0

    @abstractmethod
    def plan(self, shares: Shares, steps: int, filler: Source) -> None:
        """Ask the sources for the next jobs, and the `filler` for the spare one."""

    @abstractmethod
    def batch(self, steps_left: int, device: str) -> Batch: ...

    @abstractmethod
    def settle(
        self, played: Sequence[tuple[Source, Outcome]], shares: Shares, sources: Sequence[Source]
    ) -> dict[Source, list[Outcome]]:
        """Charge the steps that were played. Returns the outcomes of each source that has no job still playing."""

    def asked_for(self, episode: Episode) -> Asked:
        return self.spare if episode.job is None else self.planned[episode.job]

    def requests(self) -> list[Asked]:
        """What a checkpoint keeps, for `restore`."""
        return [*self.planned, self.spare]

    def restore(self, requests: Sequence[Asked]) -> None:
        *self.planned, self.spare = requests

    def state_dict(self) -> dict[str, Any]:
        return {"lengths": self._lengths, "spent": dict(self.spent)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._lengths = state["lengths"]
        self.spent.update(state["spent"])

    def _measure(self, key: str, length: float) -> None:
        for own in key, _ANY:
            before = self._lengths.get(own, length)
            self._lengths[own] = max(1.0, 0.7 * before + 0.3 * length)

    def _measured_length(self, key: str) -> float | None:
        return self._lengths.get(key, self._lengths.get(_ANY))


class EpisodeSchedule(Schedule):
    """Whole episodes, in envs of one slot, at given shares of the steps.

    Each step that is played costs its source one credit, which is dealt out to all sources by their shares. The source
    with the most credit plays next. Credit is counted from that of `reference`.
    """

    def __init__(self, round_steps: int, whole_generations: bool, reference: Source) -> None:
        super().__init__()
        self._round_steps = round_steps
        self._whole_generations = whole_generations
        """A round lasts until no source has a job left. That suits a run with no learner waiting for data."""
        self._reference = reference
        self._credit: dict[str, float] = {}

    def plan(self, shares: Shares, steps: int, filler: Source) -> None:
        credit = self._credit_of(shares)
        planned: list[Asked] = []
        planned_steps = 0.0
        is_closing = False
        while credit and self._has_room(len(planned), planned_steps):
            source = max(credit, key=lambda source: credit[source] + self._head_start(source))
            if planned and credit[source] < 0 and (is_closing or not source.may_overdraw):
                requests = []
            else:
                requests = source.plan(steps, self._measured_length(source.key))
            if requests:
                cost = sum(request.job.stretch or self._length(source.key) for request in requests)
                credit = _after_playing(credit, shares, source, cost)
                planned += [(source, request) for request in requests]
                planned_steps += cost
            elif source.occasional or self._whole_generations or not planned:
                del credit[source]
            else:
                # A population that is owed steps must breed first. The occasional ones still take what they are owed.
                credit = {source: value for source, value in credit.items() if source.occasional}
                is_closing = True
        self.planned, self.spare = planned, (filler, filler.spare(steps))

    def batch(self, steps_left: int, device: str) -> Batch:
        return Batch([request.job for _, request in self.planned], self.spare[1].job, steps_left, device)

    def settle(
        self, played: Sequence[tuple[Source, Outcome]], shares: Shares, sources: Sequence[Source]
    ) -> dict[Source, list[Outcome]]:
        credit = self._credit_of(shares)
        for source, (_, episode, *_) in played:
            self.spent[source.key] += episode.steps
            if episode.complete:
                self._measure(source.key, episode.steps)
            if source in credit:
                credit = _after_playing(credit, shares, source, episode.steps)
        richest = max(value for source, value in credit.items() if not source.occasional)
        zero = credit.get(self._reference, richest)
        self._credit = {source.key: min(value - zero, self._most_credit(source)) for source, value in credit.items()}
        return {source: [outcome for owner, outcome in played if owner is source] for source in sources}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"credit": self._credit}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._credit = state["credit"]

    def _credit_of(self, shares: Shares) -> Shares:
        return {source: self._credit.get(source.key, 0.0) for source in shares}

    def _has_room(self, jobs: int, steps: float) -> bool:
        if self._whole_generations or not jobs:
            return True
        return jobs < MOST_JOBS and steps + self._length(_ANY) / 2 <= self._round_steps

    def _head_start(self, source: Source) -> float:
        """In credit. An episode moves the gap between two sources by about twice its length."""
        return 2 * source.head_start() * self._length(_ANY)

    def _most_credit(self, source: Source) -> float:
        return _MOST_SAVED * self._length(source.key) if source.occasional else math.inf

    def _length(self, key: str) -> float:
        """How long a source's next episode is likely to be."""
        return self._measured_length(key) or self._round_steps


def _after_playing(credit: Shares, shares: Shares, player: Source, steps: float) -> Shares:
    return {source: value + steps * (shares[source] - (source is player)) for source, value in credit.items()}
