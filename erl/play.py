"""Jobs go out to the environments, and episodes come back."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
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

    @classmethod
    def from_state(cls, state: Any) -> "Player":
        """From a checkpoint, where tuples have become lists."""
        genome, encoder, normaliser, *networks = state
        deviations = (Deviations(weights, tuple(hidden)) for weights, hidden in filter(None, networks))
        return cls(genome, encoder, Normaliser(*normaliser), *deviations)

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
    earned: np.ndarray  # [N]
    is_over: bool = False


class Tally(NamedTuple):
    """What was played, where an `Episode` doesn't hold a row for each step."""

    steps: int
    earned: np.ndarray  # [N]
    terminated: bool = False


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

    def counted(self, side: tuple[int, ...]) -> tuple[int, ...]:
        """Those of a side's agents whose return the episode shows."""
        return side if self.match is None else tuple(i for i in self.match.agents if i in side)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Job":
        """From its `vars`, as a checkpoint gives them back."""
        players = tuple(player and Player.from_state(player) for player in state["players"])
        sampling = state["sampling"] and Sampling(*state["sampling"])
        place = state["place"] and Place(*state["place"])
        match = state.get("match") and Match(tuple(state["match"][0]), state["match"][1])
        fields: dict[str, Any] = state | {"players": players, "sampling": sampling, "place": place, "match": match}
        return cls(**fields)


@dataclass(frozen=True)
class Episode:
    """T steps of N agents. Observations have T + 1 rows: the last is where the episode ended.

    Many slots hand over a *bundle* instead: all that one team of players did in a round, as pieces of episodes end to
    end. Nobody acts in the row between two pieces. Its observations and actions are tensors if the env is on a device.
    """

    vector: np.ndarray  # [T + 1, vector] float32
    pixels: np.ndarray  # [T + 1, pixels] uint8
    mask: np.ndarray  # [T + 1, mask] bool, true where allowed
    action: np.ndarray  # [T, action] float32, as executed
    reward: np.ndarray  # [T, N] float64
    acting: np.ndarray  # [T, N] bool
    terminated: np.ndarray  # [T, N] bool; an agent that stops acting without this was truncated
    job: int | None = None
    """Its job's place in the batch. None for an episode of a spare slot, or a recording."""
    complete: bool = True
    """False if it was cut short by us or by a fault, so that its return says nothing."""
    fault: str | None = None
    """What was wrong with the step after the last one kept."""
    behavior: np.ndarray | None = None
    stats: dict[str, float] = field(default_factory=dict)
    success: bool | None = None
    """The env's last word on whether the task was done. None if it has none."""
    place: Place | None = None
    """Where it leaves off, if it was played in a stretch. It may then be only a piece of an episode."""
    tally: Tally | None = None
    ended: tuple["Episode", ...] | None = None
    """Only in a bundle: the episodes that came to their end in it. Each has a tally, and no rows."""

    def __len__(self) -> int:
        return len(self.action)

    @property
    def steps(self) -> int:
        """Steps that the env took. A faulty one counts, though it is not kept."""
        return len(self) + (self.fault is not None) if self.tally is None else self.tally.steps

    @property
    def earned(self) -> np.ndarray:
        """[N]: each agent's summed reward."""
        return self.reward.sum(axis=0) if self.tally is None else self.tally.earned

    def pieces(self) -> list[tuple[int, int]]:
        """Where the steps of each episode in it start and stop."""
        if self.ended is None:
            return [(0, len(self))]
        edges = np.flatnonzero(np.diff(self.acting.any(axis=1), prepend=False, append=False))
        return [(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]

    def return_of(self, agents: tuple[int, ...]) -> float:
        """The summed reward of these agents. NaN if the episode is not complete."""
        if not self.complete:
            return float("nan")
        return float(self.reward[:, agents].sum() if self.tally is None else self.tally.earned[list(agents)].sum())

    def state_dict(self) -> dict[str, Any]:
        """The arguments that rebuild a whole episode, as far as the replay memory needs it."""
        names = "vector", "pixels", "mask", "action", "reward", "acting", "terminated", "complete", "tally"
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Episode":
        return replace(cls(**state), tally=state["tally"] and Tally(*state["tally"]))

    def cut(self, steps: int) -> "Episode":
        """The episode as if it had been stopped after `steps` steps."""
        if steps >= self.steps:
            return self
        seen = {name: getattr(self, name)[: steps + 1] for name in ("vector", "pixels", "mask")}
        played = {name: getattr(self, name)[:steps] for name in ("action", "reward", "acting", "terminated")}
        return replace(self, **seen, **played, complete=False, fault=None, place=None, tally=None, stats={})


def unbundled(episodes: Iterable[Episode]) -> list[Episode]:
    """With the episodes that ended in each bundle in its place."""
    return [own for episode in episodes for own in ((episode,) if episode.ended is None else episode.ended)]


def success_rate(episodes: Iterable[Episode]) -> float | None:
    """Over the complete episodes, of which a silent one has failed. None if none of them says anything."""
    verdicts = [episode.success for episode in unbundled(episodes) if episode.complete]
    if all(verdict is None for verdict in verdicts):
        return None
    return verdicts.count(True) / len(verdicts)


class Turn(NamedTuple):
    """A round's play for many slots, which go on with their episodes from one turn to the next."""

    tickets: list[int]
    """A rising number for each job. A job is listed in every turn until its episode has come back."""
    steps: int
    """About how many to play."""
    restart: bool = False
    """Begin with a reset."""
    keep_spares: bool = True
    """False lets waiting jobs cut the spare slots' episodes, if no job is being played."""
    whole_jobs: bool = False
    """Hand over the jobs' episodes whole, as they end, and not in bundles."""
    whole_spares: bool = False
    """Likewise those of the spare slots."""
    flush: bool = False
    """Hand over the unfinished ones too."""


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    spare: Job | None = None
    """What slots with no job play. Without it they copy the first job, and their episodes are dropped."""
    limit: float = math.inf
    """Stop after this many steps."""
    device: str = "cpu"
    """Where many slots act, if they need PyTorch. One slot always acts on the CPU, next to the simulator."""
    turn: Turn | None = None
    """Without one, the jobs are played from a reset to their ends."""
    env_values: dict[str, Any] | None = None
    """Set on the env before any of them. `Rollouts` fills in the run's own."""
