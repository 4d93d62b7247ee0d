"""Which jobs are open, and which of them make up the next round.

The sources' jobs take the slots first, and the explorer plays in the rest. With one slot it therefore plays only the
rounds in which nobody else has a job, unless `rollout.overlap` is set. A round's jobs depend on the config and on
earlier results, never on timing.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from erl.play import Batch, Played, Turn
from erl.state import Saved, Stateful
from erl.training.exploration import Explorer
from erl.training.source import Outcome, Request, Situation, Source

_LEAST_TICKS = 16
"""Steps of each slot in a round. A shorter segment would waste rows, and cut n-step returns short."""
_MOST_WARM_UP_TICKS = 1024
_STEPS_ALONE, _MOST_TICKS_ALONE = 8192, 128  # with no learner waiting
_EPISODES_BETWEEN_TESTS = 3
_LEEWAY = 2
"""Jobs are planned by the lengths of earlier episodes. A round stops at this many times the steps that were meant."""


class Turns:
    """How long each round of an env with many slots is, and whether episodes are handed over whole."""

    def __init__(
        self, slots: int, round_steps: int, has_learner: bool, whole_jobs: bool, whole_episodes: Callable[[], bool]
    ) -> None:
        """`whole_jobs` says that parts of the sources' episodes would not do, and `whole_episodes` that none would."""
        self._slots, self._has_learner = slots, has_learner
        self._whole_jobs, self._whole_episodes = whole_jobs, whole_episodes
        least = round_steps if has_learner else min(_STEPS_ALONE, _MOST_TICKS_ALONE * slots)
        self._steps = max(least, _LEAST_TICKS * slots)
        self._is_first = True

    def next(self, tickets: list[int], steps_left: float) -> Turn:
        """`steps_left` are those of an explorer that comes to an end. Its episodes end with it."""
        whole = self._whole_episodes()
        turn = Turn(tickets, self._steps, self._is_first, whole_jobs=self._whole_jobs or whole, whole_spares=whole)
        self._is_first = False
        if steps_left < math.inf:
            return turn._replace(steps=min(steps_left, _MOST_WARM_UP_TICKS * self._slots), flush=True)
        return turn._replace(keep_spares=self._has_learner)

    def test_spacing(self, longest_episode: int) -> float:
        """A test ends every slot's episode, and costs a whole one of each."""
        return _EPISODES_BETWEEN_TESTS * self._slots * longest_episode or math.inf


@dataclass
class OpenJob:
    source: int
    """Its place among the schedule's."""
    request: Request
    ticket: int
    ids: list[tuple[int, int]] = field(default_factory=list)
    played: Played | None = None
    """Once its episode is over. It then waits for the source's other jobs."""


class Schedule(Stateful):
    longest_episode: Saved[int]
    _open: Saved[list[OpenJob]]
    _exploring: Saved[list[Request]]
    """The explorer's jobs of this round. In many slots there is one, which every spare slot plays."""
    _tickets: Saved[int]

    def __init__(self, sources: Sequence[Source], explorer: Explorer, slots: int, turns: Turns | None) -> None:
        """`turns` is for an env whose episodes go on across rounds. Without it, a round plays its jobs to the end."""
        self.sources, self.explorer, self._slots, self._turns = sources, explorer, slots, turns
        self.longest_episode = self._tickets = 0
        self._open, self._exploring = [], []

    @property
    def planned(self) -> list[tuple[Source, Request]]:
        """The jobs of the next batch, in its order."""
        exploring = [(self.explorer, request) for request in self._exploring]
        return [*((self.sources[job.source], job.request) for job in self._playing()), *exploring]

    @property
    def learner_plays(self) -> bool:
        return bool(self._exploring)

    @property
    def test_spacing(self) -> float:
        """The fewest steps between two tests."""
        return self._turns.test_spacing(self.longest_episode) if self._turns else 0

    def plan(self, steps: int) -> None:
        busy = {job.source for job in self._open}
        for number, source in enumerate(self.sources):
            if number not in busy and self.explorer.has_had_a_round:
                for request in source.plan(self._situation(steps)):
                    self._open.append(OpenJob(number, request, self._tickets))
                    self._tickets += 1
        if self._turns is not None:
            self._exploring = [self.explorer.next_request(held_for=2 * self._slots * self.longest_episode)]
        else:
            waits = self._open and not self.explorer.config.rollout.overlap
            self._exploring = [] if waits else self.explorer.plan(self._situation(steps))

    def start_afresh(self) -> None:
        """Drop the open jobs, and tell everyone to forget the returns so far."""
        self._open = []
        for source in *self.sources, self.explorer:
            source.forget()

    def batch(self, steps_left: float, device: str) -> Batch:
        jobs = [request.job for _, request in self.planned]
        if self._turns is None:
            return Batch(jobs, None, steps_left, device, enough=_LEEWAY * self._steps_meant())
        turn = self._turns.next([job.ticket for job in self._playing()], self.explorer.steps_left)
        return Batch(jobs[:-1], jobs[-1], steps_left, device, turn)

    def _steps_meant(self) -> float:
        """Where no learner waits for its turn, a round may be as long as its jobs are."""
        config = self.explorer.config
        if not self._open:
            return config.rollout.round_steps
        return config.evolution.turn_steps if config.learner.enabled and not self._exploring else math.inf

    def owners(self, played: Sequence[Played]) -> list[tuple[Source, Request]]:
        """Who asked for each."""
        playing = self._playing()

        def owner(place: int | None) -> tuple[Source, Request]:
            if place is not None and place < len(playing):
                return self.sources[playing[place].source], playing[place].request
            return self.explorer, self._exploring[-1 if place is None else place - len(playing)]

        return [owner(each.job) for each in played]

    def settle(self, outcomes: Sequence[Outcome]) -> dict[Source, list[Outcome]]:
        """Take a round's outcomes. Returns those of the explorer, and of each source whose jobs have all come back."""
        playing, explored = self._playing(), []
        for outcome in outcomes:
            played = outcome.played
            if played.job is None or played.job >= len(playing):
                explored.append(outcome)
            else:
                playing[played.job].ids += outcome.ids
            for result in played.results:
                self.longest_episode = max(self.longest_episode, result.steps * result.complete)
                if result.is_over and result.job is not None and result.job < len(playing):
                    segment = played.segment if played.steps == result.steps else played.segment.between(0, 0)
                    playing[result.job].played = Played(result.job, result.steps, segment, (result,))

        waiting = {job.source for job in self._playing()}
        finished: dict[Source, list[Outcome]] = {self.explorer: explored} if explored else {}
        for job in self._open:
            if job.played is not None and job.source not in waiting:
                finished.setdefault(self.sources[job.source], []).append(Outcome(job.request, job.played, job.ids))
        self._open = [job for job in self._open if job.source in waiting]
        return finished

    def _playing(self) -> list[OpenJob]:
        return [job for job in self._open if job.played is None]

    def _situation(self, steps: int) -> Situation:
        return Situation(steps, self._slots, self._slots - len(self._playing()), max(1, self.longest_episode))
