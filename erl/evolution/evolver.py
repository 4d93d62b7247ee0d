"""What every evolver shares: ask, tell and inject, and the record of where each member came from."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from erl import seeds
from erl.errors import ErlError
from erl.evolution.archive import Archive
from erl.evolution.guided import Critic
from erl.evolution.mutation import normal
from erl.nets.architecture import Architecture, States
from erl.state import Saved, Stateful

StateSource = Callable[[Sequence[Sequence[int]], int], Tensor]


@dataclass(frozen=True)
class Context:
    """All that an evolver may know of a learner."""

    states: States | StateSource | None = None
    """[B, ...] for everyone; or a function from each child's parents' ids, and B, to [children, B, ...]."""
    critic: Critic | None = None
    improve: Callable[..., Tensor] | None = None
    """Takes gradient steps on genomes [P, D]. A second argument says how many; by default, the learner's latest."""


@dataclass(frozen=True)
class Member:
    """One genome's identity. A genome that is carried over unchanged keeps its id."""

    id: int
    kind: Literal["initial", "survivor", "injected", "child"]
    operators: tuple[str, ...] = ()
    parents: tuple[int, ...] = ()
    to_beat: float = math.nan
    """A child's fitter parent's fitness, and a survivor's own. Once told, only what was measured on the same seeds."""


def ranking(values: np.ndarray) -> np.ndarray:
    """Indices from the highest value down, with NaN last. Ties keep their order."""
    return np.argsort(-values, kind="stable")


class Evolver(Stateful, ABC):
    generation: Saved[int]
    members: Saved[list[Member]]
    report: Saved[dict[str, Any]]
    _best: Saved[Tensor]
    _asked: Saved[Tensor | None]
    _injections: Saved[list[tuple[int, Tensor]]]
    _ids: Saved[int]
    _seeds_matter: Saved[bool]
    settings: ClassVar[tuple[str, ...]] = ()
    """The keyword arguments that training fills in: keys of the `evolution` section, and `initial`."""
    needs_behaviors = False
    """Whether `tell` must be given them. Training then describes each episode by `novelty.descriptor`."""
    has_island = False
    """Whether its members start from random newcomers, whatever `actor` holds."""
    archive: Archive | None = None
    """The elites of an evolver that keeps many behaviours. A run tests and stores them as it ends."""
    origin: str | None = None
    """Where its members' ancestry starts, if it doesn't keep their parents."""

    def __init__(self, actor: nn.Module, pop_size: int, seed: int) -> None:
        if pop_size < 1:
            raise ErlError(f"pop_size is {pop_size}. It should be 1 or more.")
        self.arch, self.pop_size, self.seed = Architecture(actor), pop_size, seed
        self.generation = 0
        """How many generations have been told."""
        self.members = []
        """One for each row of the latest `ask`."""
        self.report = {}
        """What the latest generation showed: diversity, operators' tries and successes, an injection's fate."""
        self._best = self.arch.flatten(actor).clone()
        self._asked = None
        self._injections = []
        self._ids = 0
        self._seeds_matter = False
        self._behaviors: np.ndarray | None = None
        self._lengths: np.ndarray | None = None

    @property
    def best(self) -> Tensor:
        """The fittest genome [D] of the latest generation. Before the first, the actor's own."""
        return self._best.clone()

    def ask(self, context: Context | None = None) -> Tensor:
        """The genomes [P, D] to evaluate. They stay the same until the next `tell`."""
        if self._asked is None:
            arrivals = self._injections[: self._room()]
            genomes, members = self._breed(self.pop_size - len(arrivals), context or Context())
            del self._injections[: len(arrivals)]
            self._asked = torch.cat([genomes, *(genome[None] for _, genome in arrivals)])
            self.members = members + [Member(number, "injected") for number, _ in arrivals]
        return self._asked.clone()

    def tell(
        self,
        fitness: ArrayLike | Tensor,
        scores: ArrayLike | Tensor | None = None,
        behaviors: ArrayLike | Tensor | None = None,
        lengths: ArrayLike | Tensor | None = None,
    ) -> None:
        """Give each genome's fitness: higher is better, and NaN is worst.

        `scores`, such as a mix of fitness and novelty, choose parents in its place. Elites go by fitness.
        `behaviors` [P, n] say how each genome behaved, for the evolvers that ask. One that is not finite ranks last.
        `lengths` [P] are their episodes' mean steps, likewise.
        """
        if self._asked is None:
            raise ErlError("there is no generation to tell about. Call ask() before each tell().")
        values = self._numbers(fitness, "fitness")
        order = values if scores is None else self._numbers(scores, "score")
        self._lengths = None if lengths is None else self._numbers(lengths, "length")
        if self.needs_behaviors:
            self._behaviors = self._as_behaviors(behaviors, np.isfinite(values))
            values = np.where(np.isfinite(self._behaviors).all(axis=1), values, np.nan)
        self.report = {"diversity": float(self._asked.float().std(dim=0, correction=0).square().mean().sqrt())}
        self.members = [replace(m, to_beat=bar) for m, bar in zip(self.members, self._bars(values), strict=True)]
        self.report |= self._tally(values)
        fates = self._select(self._asked, values, order)
        for member in self.members:
            if member.kind == "injected":
                self.report["injected"] = fates.get(member.id, "dropped")
        self._asked, self.generation = None, self.generation + 1

    def inject(self, genome: Tensor) -> int:
        """Put `genome` [D] in the next generation, never in an elite's place. Returns its id."""
        self._injections.append((self._new_id(), self._accept(genome)))
        return self._ids

    def adopt(self, genome: Tensor, fitness: float) -> int | None:
        """Let a genome be a parent of the next generation, where the evolver has parents. NaN is a fitness unknown."""
        return None

    def check_behaviors(self, behaviors: np.ndarray) -> None:
        """Raise an ErlError if it could not be told these [K, n]."""
        if not behaviors.size:
            raise ErlError("a behaviour is empty. Describe every episode by a few finite numbers.")

    def needs_critic(self) -> str | None:
        """The name of an operator, if it can't breed without a critic."""
        return None

    @property
    def living(self) -> set[int]:
        """The ids that can still become members or parents."""
        return {member.id for member in self.members} | {number for number, _ in self._injections}

    @abstractmethod
    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        """The next generation but for its injected members."""

    @abstractmethod
    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        """Learn from a generation. Returns, by id, who became an "elite" and who was "selected"."""

    def _bars(self, fitness: np.ndarray) -> list[float]:
        """What each child must beat: its fitter parent's fitness in this same generation, or else NaN.

        An earlier fitness may be luck with seeds. It serves only while no survivor's fitness has ever changed.
        """
        survivors = [(m, float(value)) for m, value in zip(self.members, fitness, strict=True) if m.kind == "survivor"]
        self._seeds_matter |= any(not math.isclose(value, member.to_beat) for member, value in survivors)
        repeats = bool(survivors) and not self._seeds_matter
        now = {member.id: float(value) for member, value in zip(self.members, fitness, strict=True)}
        return [
            now.get(m.parents[-1], m.to_beat if repeats else math.nan) if m.parents else math.nan for m in self.members
        ]

    def _tally(self, fitness: np.ndarray) -> Counter[str]:
        """For each operator, its children, those that could be compared, and those that won."""
        tally: Counter[str] = Counter()
        for member, value in zip(self.members, fitness, strict=True):
            for name in member.operators:
                tally[f"tries/{name}"] += 1
                tally[f"compared/{name}"] += not math.isnan(member.to_beat)
                tally[f"successes/{name}"] += bool(value > member.to_beat)
        return tally

    def _room(self) -> int:
        """How many injections the next generation can take."""
        return self.pop_size

    def _scattered(self) -> Tensor:
        """[P, D]: the actor, and noisy copies of it."""
        genomes = self._best.repeat(self.pop_size, 1)
        noise = normal(*genomes.shape, like=genomes, rng=self._generator())
        for part in self.arch.parts:
            if part.role != "normalisation":
                spread = 0.5 * float(self._best[part.columns].float().square().mean().sqrt())
                genomes[1:, part.columns] += noise[1:, part.columns] * (spread or 0.1)
        return genomes

    def _new_id(self) -> int:
        self._ids += 1
        return self._ids

    def _generator(self) -> torch.Generator:
        return torch.Generator(self._best.device).manual_seed(seeds.derive(self.seed, "vary", self.generation))

    def _accept(self, genome: Tensor) -> Tensor:
        if genome.shape != self._best.shape or not genome.isfinite().all():
            raise ErlError(
                f"a genome should be {self.arch.size} finite numbers, as from arch.flatten(module); "
                f"this one has shape {list(genome.shape)} and {int((~genome.isfinite()).sum())} that are not finite."
            )
        return genome.detach().to(self._best, copy=True)

    def _numbers(self, given: Any, what: str) -> np.ndarray:
        if isinstance(given, Tensor):
            given = given.detach().cpu().double().numpy()
        elif isinstance(given, list | tuple):
            given = [value.item() if isinstance(value, Tensor) else value for value in given]
        values = np.array(given, np.float64).reshape(-1)
        if len(values) != self.pop_size:
            raise ErlError(
                f"got {len(values)} {what} values for {self.pop_size} genomes. Give one for each row of ask()."
            )
        return values

    def _as_behaviors(self, given: Any, played: np.ndarray) -> np.ndarray:
        try:
            rows = given.detach().cpu() if isinstance(given, Tensor) else [np.ravel(row) for row in given]
            behaviors = np.array(np.asarray(rows), np.float64).reshape(len(rows), -1)
        except (TypeError, ValueError):
            behaviors = np.zeros((0, 0))
        if len(behaviors) != self.pop_size:
            raise ErlError(
                f"tell needs behaviors=[{self.pop_size}, n]: a row of numbers, of one length, for each genome."
            )
        if (described := played & np.isfinite(behaviors).all(axis=1)).any():
            self.check_behaviors(behaviors[described])
        return behaviors

    def tensor_from(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._best, copy=True)
