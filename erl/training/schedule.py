"""The open jobs, for any number of slots: they take the slots first, and the learner explores in the rest.

With one slot, the learner therefore plays only the rounds in which nobody else has a job, unless
`rollout.overlap` is set. A round's jobs depend on the config and on earlier results, never on timing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from erl.play import Batch, Episode, Job, Player, Turn, unbundled
from erl.training.exploration import Exploration
from erl.training.source import Outcome, Request, Situation, Source

_LEAST_TICKS = 16
"""Steps of each slot in a round. A shorter piece would waste rows, and cut n-step returns short."""
_MOST_WARM_UP_TICKS = 1024
_STEPS_ALONE, _MOST_TICKS_ALONE = 8192, 128  # with no learner waiting
_EPISODES_BETWEEN_TESTS = 3


class Turns:
    """How long each round of an env with many slots is, and in what form its steps are handed over."""

    def __init__(self, slots: int, round_steps: int, has_learner: bool, whole_jobs: bool) -> None:
        """`whole_jobs` says that pieces of the jobs' episodes would not do."""
        self._slots = slots
        self._has_learner = has_learner
        self._whole_jobs = whole_jobs
        least = round_steps if has_learner else min(_STEPS_ALONE, _MOST_TICKS_ALONE * slots)
        self._steps = max(least, _LEAST_TICKS * slots)
        self._was_warming_up = False

    def next(self, tickets: list[int], warm_up_left: int, whole_spares: bool) -> Turn:
        """The warm-up's episodes end with it."""
        turn = Turn(tickets, self._steps, whole_jobs=self._whole_jobs, whole_spares=whole_spares)
        restart, self._was_warming_up = self._was_warming_up, warm_up_left > 0
        if warm_up_left:
            return turn._replace(steps=min(warm_up_left, _MOST_WARM_UP_TICKS * self._slots), flush=True)
        return turn._replace(restart=restart, keep_spares=self._has_learner)

    def test_spacing(self, longest_episode: int) -> float:
        """A test ends every slot's episode, and costs a whole one of each."""
        return _EPISODES_BETWEEN_TESTS * self._slots * longest_episode or math.inf


@dataclass
class _OpenJob:
    source: Source
    request: Request
    ticket: int
    ids: list[tuple[int, int]] = field(default_factory=list)
    episode: Episode | None = None


class Schedule:
    def __init__(self, sources: Sequence[Source], exploration: Exploration, slots: int, turns: Turns | None) -> None:
        """`turns` is for an env whose episodes go on across rounds. Without it, a round plays its jobs to the end."""
        self.longest_episode = 0
        self._sources = sources
        self._exploration = exploration
        self._slots = slots
        self._turns = turns
        self._open: list[_OpenJob] = []
        self._exploring: list[Request] = []
        """The learner's jobs of this round. In many slots there is one, which every spare slot plays."""
        self._tickets = 0

    @property
    def planned(self) -> list[tuple[Source, Request]]:
        """The jobs of the next batch, in its order."""
        exploring = [(self._exploration, request) for request in self._exploring]
        return [*((job.source, job.request) for job in self._playing()), *exploring]

    @property
    def learner_plays(self) -> bool:
        return bool(self._exploring)

    @property
    def test_spacing(self) -> float:
        """The fewest steps between two tests."""
        return self._turns.test_spacing(self.longest_episode) if self._turns else 0

    def plan(self, steps: int) -> None:
        busy = {job.source for job in self._open}
        for source in self._sources:
            if source not in busy and not self._exploration.is_warming_up:
                self._add(source, source.plan(self._situation(steps)))
        if self._turns is not None:
            self._exploring = [self._exploration.next_request(held_for=2 * self._slots * self.longest_episode)]
        else:
            waits = self._open and not self._exploration.config.rollout.overlap
            self._exploring = [] if waits else self._exploration.plan(self._situation(steps))

    def start_afresh(self, sources: Sequence[Source]) -> None:
        """Drop their open jobs, and tell them to forget the returns so far."""
        self._open = [job for job in self._open if job.source not in sources]
        for source in sources:
            source.forget()

    def batch(self, steps_left: int, device: str) -> Batch:
        jobs = [request.job for _, request in self.planned]
        if self._turns is None:
            return Batch(jobs, None, steps_left, device)
        tickets = [job.ticket for job in self._playing()]
        turn = self._turns.next(tickets, self._exploration.warm_up_left, self._exploration.needs_whole_episodes)
        return Batch(jobs[:-1], jobs[-1], steps_left, device, turn)

    def owners(self, episodes: Sequence[Episode]) -> list[tuple[Source, Request]]:
        """Who asked for each of the batch's episodes."""
        planned = self.planned
        return [planned[-1 if episode.job is None else episode.job] for episode in episodes]

    def settle(self, played: Sequence[Outcome]) -> dict[Source, list[Outcome]]:
        """Take a round's episodes. Returns the outcomes of each source whose jobs have all come back."""
        playing = self._playing()
        explored = []
        for outcome in played:
            place = outcome.episode.job
            if place is None or place >= len(playing):
                explored.append(outcome)
            else:
                playing[place].ids += outcome.ids
        for episode in unbundled(outcome.episode for outcome in played):
            if episode.complete:
                self.longest_episode = max(self.longest_episode, episode.steps)
            is_over = episode.complete or episode.fault  # else a test, or the run's budget, has cut it
            if is_over and episode.job is not None and episode.job < len(playing):
                playing[episode.job].episode = episode

        waiting = {job.source for job in self._playing()}
        outcomes: dict[Source, list[Outcome]] = {self._exploration: explored} if explored else {}
        for job in self._open:
            if job.episode is not None and job.source not in waiting:
                outcomes.setdefault(job.source, []).append(Outcome(job.request, job.episode, job.ids))
        self._open = [job for job in self._open if job.source in waiting]
        return outcomes

    def _playing(self) -> list[_OpenJob]:
        return [job for job in self._open if job.episode is None]

    def _situation(self, steps: int) -> Situation:
        return Situation(steps, self._slots, self._slots - len(self._playing()), max(1, self.longest_episode))

    def _add(self, source: Source, requests: Sequence[Request]) -> None:
        for request in requests:
            self._open.append(_OpenJob(source, request, self._tickets))
            self._tickets += 1

    def state_dict(self) -> dict[str, Any]:
        """After a resume, a source's open jobs are all played again. Jobs that share their players store them once."""
        requests = [(job.source, job.request) for job in self._open]
        requests += [(self._exploration, request) for request in self._exploring]
        players = {id(player): player for _, request in requests for player in request.job.players}
        places = {key: place for place, key in enumerate(players)}
        stored = [
            [source.key, vars(job) | {"players": []}, [places[id(own)] for own in job.players], counted_as, tag]
            for source, (job, counted_as, tag) in requests
        ]
        return {"requests": stored, "players": list(players.values()), "longest_episode": self.longest_episode}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.longest_episode = state["longest_episode"]
        self._open, self._exploring = [], []
        sources = {source.key: source for source in self._sources}
        players = [player and Player.from_state(player) for player in state["players"]]
        for key, fields, places, counted_as, tag in state["requests"]:
            job = replace(Job.from_state(fields), players=tuple(players[place] for place in places))
            if key in sources:
                self._add(sources[key], [Request(job, counted_as, tag)])
            else:
                self._exploring.append(Request(job, counted_as, tag))
