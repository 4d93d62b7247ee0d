"""Jobs go out to the envs. Segments come back for the replay memory, and results for whoever asked."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np


class Normaliser(NamedTuple):
    """Networks see `clip((vector - shift) * scale)`. Both are float32 [vector]."""

    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def identity(cls, width: int) -> "Normaliser":
        return cls(np.zeros(width, np.float32), np.ones(width, np.float32))


class Deviations(NamedTuple):
    """The ReLU networks that give a side's standard deviations in each state, one beside each of its actors."""

    weights: np.ndarray
    hidden: tuple[int, ...]


class Player(NamedTuple):
    """All that plays one side. A genome means nothing without the encoder and the scales that it sees through."""

    genome: np.ndarray
    encoder: np.ndarray
    """The learner's image encoder and recurrent core as they were; empty where there are none."""
    normaliser: Normaliser
    """For the whole team's vector. Only this side's columns count."""
    deviations: Deviations | None = None
    """With these it samples its policy, whatever its job's noise: tanh(mean + deviation * normal), and a softmax."""

    def with_weights(self, weights: np.ndarray) -> "Player":
        """With another genome; and another encoder, if `weights` go on past the genome."""
        genome, encoder = np.split(weights.copy(), [len(self.genome)])
        return self._replace(genome=genome, encoder=encoder if len(encoder) else self.encoder)

    def equals(self, other: "Player") -> bool:
        return np.array_equal(self.genome, other.genome) and self.sees_as(other)

    def sees_as(self, other: "Player") -> bool:
        return np.array_equal(self.encoder, other.encoder) and np.array_equal(self.normaliser, other.normaliser)


class Sampling(NamedTuple):
    """A learner's own way to draw actions, anew at each step."""

    scale: np.ndarray
    """[action] float32: the deviation of each continuous value, and the temperature of each logit."""
    epsilon: float = 0.0
    """The probability that a choice is made at random among the allowed ones."""


class Place(NamedTuple):
    """How far an episode has come."""

    seed: int
    actions: np.ndarray  # [steps, action]


class Match(NamedTuple):
    """Who meets whom in a game."""

    agents: tuple[int, ...]
    """Those of the seat whose return counts."""
    opponent: int
    """Who has the other seats: `LATEST`, `FIXED`, `RANDOM`, or the number of a past champion."""


LATEST, FIXED, RANDOM = -2, -1, 0


@dataclass(frozen=True)
class Job:
    """One episode to play, or one stretch."""

    players: tuple[Player | None, ...]
    """One for each seat. None plays at random."""
    seed: int
    noise: float = 0.0
    """The deviation of the run's exploration noise."""
    sampling: Sampling | None = None
    """Takes the place of that noise."""
    stretch: int = 0
    """Above 0, play exactly this many steps: from `place` if there is one, and through as many episodes as it takes."""
    place: Place | None = None
    correlation: float | None = None
    """Takes the place of the run's, for Gaussian noise. It is also the probability that a choice's noise is held."""
    match: Match | None = None
    script: np.ndarray | None = None
    """[steps, action]: what its random players do, in place of drawing their actions."""

    def counted(self, side: tuple[int, ...]) -> tuple[int, ...]:
        """Those of a side's agents whose return the episode shows."""
        return side if self.match is None else tuple(i for i in self.match.agents if i in side)

    @classmethod
    def repeating(cls, place: Place, seats: int) -> "Job":
        """The job that plays an episode again, action by action."""
        return cls((None,) * seats, place.seed, script=place.actions)


@dataclass(frozen=True)
class Segment:
    """T consecutive steps of N agents. Observations have T + 1 rows: the last is where the steps led.

    Segments that are put end to end are a segment again, with nobody acting in the row between two of them.
    Observations and actions are tensors if the env is on a device.
    """

    vector: np.ndarray  # [T + 1, vector] float32
    pixels: np.ndarray  # [T + 1, pixels]
    mask: np.ndarray  # [T + 1, mask] bool, true where allowed
    action: np.ndarray  # [T, action] float32, as executed
    reward: np.ndarray  # [T, N] float64
    acting: np.ndarray  # [T, N] bool
    terminated: np.ndarray  # [T, N] bool; an agent that stops acting without this was truncated

    def __len__(self) -> int:
        return len(self.action)

    def spans(self) -> list[tuple[int, int]]:
        """Where each unbroken run of its steps starts and stops."""
        edges = np.flatnonzero(np.diff(self.acting.any(axis=1), prepend=False, append=False))
        return [(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]

    def between(self, start: int, stop: int) -> "Segment":
        """Those of its steps, as views."""
        seen = (part[start : stop + 1] for part in (self.vector, self.pixels, self.mask))
        done = (part[start:stop] for part in (self.action, self.reward, self.acting, self.terminated))
        return Segment(*seen, *done)


class Result(NamedTuple):
    """What is known of an episode once it has ended, or has been cut."""

    job: int | None
    """Its job's place in the batch. None for an episode of a spare slot, or a recording."""
    steps: int
    """Those that the env took. A faulty one counts, though no segment holds it."""
    earned: np.ndarray  # [N]: each agent's summed reward
    complete: bool = True
    """False if it was cut short by us or by a fault, so that its return says nothing."""
    terminated_at: int = 0
    """The first step at which an agent terminated, or 0."""
    fault: str | None = None
    """What was wrong with its last step."""
    behavior: np.ndarray | None = None
    success: bool | None = None
    """The env's last word on whether the task was done. None if it has none."""

    @classmethod
    def of(cls, segment: Segment, job: int | None = None, complete: bool = True) -> "Result":
        """Of the episode whose steps those are."""
        terminations = np.flatnonzero(segment.terminated.any(axis=1))
        terminated_at = int(terminations[0]) + 1 if len(terminations) else 0
        return cls(job, len(segment), segment.reward.sum(axis=0), complete, terminated_at)

    @property
    def is_over(self) -> bool:
        """Whether the env ended it, and not a budget or a test."""
        return self.complete or self.fault is not None

    def return_of(self, agents: tuple[int, ...]) -> float:
        """The summed reward of these agents. NaN if the episode is not complete."""
        return float(self.earned[list(agents)].sum()) if self.complete else math.nan


class Played(NamedTuple):
    """What came of a job in one round. In many slots, of all the jobs that have the same players."""

    job: int | None
    """Its place in the batch. None for the spare slots."""
    steps: int
    segment: Segment
    results: tuple[Result, ...]
    numbers: Mapping[str, float] = {}
    """The means of the env's own numbers."""
    place: Place | None = None
    """Where a stretch has left its episode, unless that is over."""

    def cut(self, steps: int) -> "Played":
        """One episode, as if it had been stopped after so many steps."""
        if steps >= self.steps:
            return self
        segment = self.segment.between(0, steps)
        return Played(self.job, steps, segment, (Result.of(segment, self.job, complete=False),))

    def renumbered(self, places: Sequence[int]) -> "Played":
        """For the batch in which its own batch's jobs have those places."""

        def place(job: int | None) -> int | None:
            return None if job is None else places[job]

        results = tuple(result._replace(job=place(result.job)) for result in self.results)
        return self._replace(job=place(self.job), results=results)


def results_of(played: Iterable[Played]) -> list[Result]:
    return [result for each in played for result in each.results]


def success_rate(results: Iterable[Result]) -> float | None:
    """Over the complete episodes, of which a silent one has failed. None if none of them says anything."""
    verdicts = [result.success for result in results if result.complete]
    if all(verdict is None for verdict in verdicts):
        return None
    return verdicts.count(True) / len(verdicts)


class Turn(NamedTuple):
    """A round's play for many slots, which go on with their episodes from one turn to the next."""

    tickets: list[int]
    """A rising number for each job. A job is listed in every turn until its result has come back."""
    steps: float
    """About how many to play."""
    restart: bool = False
    """Begin with a reset."""
    keep_spares: bool = True
    """False lets waiting jobs cut the spare slots' episodes, if no job is being played."""
    whole_jobs: bool = False
    """Hold the steps of the jobs' episodes back until they end, so that each is one segment."""
    whole_spares: bool = False
    """Likewise those of the spare slots."""
    flush: bool = False
    """Hand over what is held back too."""


@dataclass(frozen=True)
class Batch:
    """The jobs of one round."""

    jobs: list[Job]
    spare: Job | None = None
    """What slots with no job play. Without it they copy the first job, and their steps are dropped."""
    limit: float = math.inf
    """Stop after this many steps, within an episode if need be."""
    device: str = "cpu"
    """Where many slots act, if they need PyTorch. One slot always acts on the CPU, next to the simulator."""
    turn: Turn | None = None
    """Without one, the jobs are played from a reset to their ends."""
    env_values: dict[str, Any] | None = None
    """Set on the env before any of them. `Rollouts` fills in the run's own."""
    enough: float = math.inf
    """One slot begins no more jobs once it has played this many steps."""
    deadline: float = math.inf
    """As `time.time()`. Play stops there, as it does at the `limit`."""

    def until(self, deadline: float) -> "Batch":
        return replace(self, deadline=deadline)

    @property
    def seed(self) -> int:
        return (self.jobs[0] if self.jobs or self.spare is None else self.spare).seed
