"""MAP-Elites (Mouret and Clune, 2015), with children that climb a critic as in PGA (Nilsson and Cully, 2021)."""

import math
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import Field
from torch import Generator, Tensor, nn

from erl import seeds
from erl.errors import ErlError
from erl.evolution.archive import Archive, Cells, Elite, are_wild, from_columns, nearest_row, to_columns, widened
from erl.evolution.evolver import Context, Evolver, Member, ranking
from erl.evolution.mutation import normal
from erl.settings import Count, Fraction, Positive, Real, Size, checked
from erl.state import Saved, encode

_REPEATS_TO_TRUST = 10
"""If the first so many second evaluations all equal the first, evaluations are taken to be free of noise."""


def iso_line(mothers: Tensor, fathers: Tensor, *, rng: Generator, sigma: Tensor, line_sigma: float) -> Tensor:
    """x + sigma N(0, I) + line_sigma (y - x) N(0, 1) (Vassiliades and Mouret, 2018). Parents: [P, D]; sigma: [P, 1]."""
    along = normal(len(mothers), 1, like=mothers, rng=rng) * (fathers - mothers)
    return mothers + sigma * normal(*mothers.shape, like=mothers, rng=rng) + line_sigma * along


class MapElites(Evolver):
    """Keeps the fittest genome for each kind of behaviour. `tell` takes `behaviors` [P, n] beside the fitness.

    A child that would win a cell is evaluated again in the next generation, and only that evaluation counts.

    Args:
        cells: how many kinds of behaviour to tell apart.
        bounds: `[low, high]` for each number of a behaviour. By default they grow to hold what has been seen.
        floor: the fitness from which the QD score counts. By default the lowest of the first generation.
        sigma, line_sigma: of iso-line variation.
        leaps, leap_sigma: the part of those children that get a far larger `sigma`, to find new behaviours; and that.
        climbers, climb_steps: the part of the children that take gradient steps up the critic, if there is one; and
            how many steps.
        reviews: the part of each generation that evaluates elites again.
        initial: the first generation [P, D]. By default, noisy copies of the actor.
    """

    settings = ("initial",)
    _reviewed: Saved[list[int]]
    _repeats: Saved[int]
    _initial: Saved[Tensor]
    needs_behaviors = True
    origin = "the archive"

    def __init__(
        self,
        actor: nn.Module,
        pop_size: int = 10,
        seed: int = 0,
        *,
        cells: int = 1024,
        bounds: ArrayLike | None = None,
        floor: float | None = None,
        sigma: float = 0.005,
        line_sigma: float = 0.05,
        leaps: float = 0.25,
        leap_sigma: float = 0.2,
        climbers: float = 0.5,
        climb_steps: int = 30,
        reviews: float = 0.05,
        initial: Tensor | None = None,
    ) -> None:
        super().__init__(actor, pop_size, seed)
        self._cells: int = checked(cells, Annotated[Positive, Field(le=100_000)], "the option cells")
        self._bounds = None if bounds is None else _as_bounds(bounds)
        self._floor: float | None = checked(floor, Real | None, "the option floor")
        self._sigma: float = checked(sigma, Size, "the option sigma")
        self._line_sigma: float = checked(line_sigma, Size, "the option line_sigma")
        self._leaps: float = checked(leaps, Fraction, "the option leaps")
        self._leap_sigma: float = checked(leap_sigma, Size, "the option leap_sigma")
        self._climbers: float = checked(climbers, Fraction, "the option climbers")
        self._climb_steps: int = checked(climb_steps, Count, "the option climb_steps")
        self._reviews: float = checked(reviews, Fraction, "the option reviews")
        self._initial = self._scattered() if initial is None else initial.detach().to(self._best)
        self._candidates: list[Elite] = []  # waiting for their second evaluation; the first rows of a generation
        self._reviewed = []  # the places in the archive of the next rows
        self._repeats = 0

    def nearest(self, behavior: ArrayLike) -> Tensor:
        """The genome [D] of the elite whose behaviour is nearest, with each number measured by its bounds."""
        if not self.archive:
            raise ErlError("the archive is still empty. Tell it a few generations first.")
        behaviors = np.array([elite.behavior for elite in self.archive.elites])
        return self.tensor_from(self.archive.elites[nearest_row(behaviors, self.archive.cells.bounds, behavior)].genome)

    def _room(self) -> int:
        return self.pop_size - min(len(self._candidates), self.pop_size)

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        rng, elites = seeds.generator(self.seed, "breed", self.generation), self.archive.elites if self.archive else []
        free = count - len(self._candidates)
        reviews = 0 if self._is_exact else min(rng.binomial(free, self._reviews), len(elites))
        self._reviewed = rng.choice(len(elites), reviews, replace=False).tolist()
        again = self._candidates + [elites[place] for place in self._reviewed]
        children, labels = self._children(free - reviews, elites or self._candidates, context, rng)
        members = [Member(self._new_id(), "survivor") for _ in again]
        members += [Member(self._new_id(), "child", (label,)) for label in labels]
        return torch.cat([self._genomes(again), children]), members

    def _children(
        self, count: int, parents: list[Elite], context: Context, rng: np.random.Generator
    ) -> tuple[Tensor, list[str]]:
        if not parents:
            return self._initial[:count], ["random"] * count
        mothers, fathers = (self._genomes([parents[k] for k in rng.integers(len(parents), size=count)]) for _ in "mf")
        sigma = torch.tensor(np.where(rng.random((count, 1)) < self._leaps, self._leap_sigma, self._sigma)).to(mothers)
        children = iso_line(mothers, fathers, rng=self._generator(), sigma=sigma, line_sigma=self._line_sigma)
        labels = ["iso-line"] * count
        if context.improve is not None and (climbers := rng.binomial(count, self._climbers)):
            climbed = context.improve(mothers[:climbers], self._climb_steps)
            for row in (climbed != mothers[:climbers]).any(dim=1).nonzero()[:, 0].tolist():  # not all learners can
                children[row], labels[row] = climbed[row], "gradient"
        return children, labels

    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        assert self._behaviors is not None
        played = np.isfinite(fitness)
        if self._bounds is None:
            bounds = None if self.archive is None else self.archive.cells.bounds
            played[played.copy()] = ~are_wild(bounds, self._behaviors[played])
            fitness = np.where(played, fitness, np.nan)
        if not played.any():
            self._candidates = []
            return {}
        archive = self._archive_for(self._behaviors[played], fitness[played])
        self._best = genomes[ranking(fitness)[0]].clone()
        rows = zip(encode(genomes), fitness.tolist(), self._behaviors, strict=True)
        results = [Elite(genome.copy(), value, behavior) for genome, value, behavior in rows]
        candidates, self._candidates = self._candidates, []
        first_child = len(candidates) + len(self._reviewed)

        self._review(archive, results[len(candidates) : first_child])
        if self._bounds is None:
            self._widen(archive, self._behaviors[played])
        for before, now in zip(candidates, results, strict=False):
            self._repeats += 1
            self._seeds_matter |= now.fitness != before.fitness or not np.array_equal(now.behavior, before.behavior)
            if math.isfinite(now.fitness):
                archive.add(now)
        admit = archive.add if self._is_exact else self._candidates.append
        fates = {}
        for member, child in zip(self.members[first_child:], results[first_child:], strict=True):
            if math.isfinite(child.fitness) and archive.would_take(child):
                admit(child)
                fates[member.id] = "elite"
        self.report |= {"coverage": len(archive) / archive.cells.count, "qd_score": archive.qd_score}
        return fates

    def _bars(self, fitness: np.ndarray) -> list[float]:
        """A child competes for a cell, and not with its parents."""
        return [math.nan] * len(fitness)

    @property
    def _is_exact(self) -> bool:
        return self._repeats >= _REPEATS_TO_TRUST and not self._seeds_matter

    def _review(self, archive: Archive, results: list[Elite]) -> None:
        """An elite's new means may move it to another cell, where it must win again."""
        last_first = sorted(zip(self._reviewed, results, strict=True), key=lambda pair: -pair[0])
        reviewed = [(archive.remove(place), result) for place, result in last_first]
        for elite, result in reviewed:
            archive.add(
                elite.averaged_with(result.fitness, result.behavior) if math.isfinite(result.fitness) else elite
            )

    @staticmethod
    def _widen(archive: Archive, behaviors: np.ndarray) -> None:
        bounds = widened(archive.cells.bounds, behaviors)
        if not np.array_equal(bounds, archive.cells.bounds):
            archive.rebin(bounds)

    def _archive_for(self, behaviors: np.ndarray, fitness: np.ndarray) -> Archive:
        """It is made at the first `tell`, which shows how long a behaviour is."""
        if self.archive is None:
            bounds = widened(None, behaviors) if self._bounds is None else self._bounds
            floor = float(fitness.min()) if self._floor is None else self._floor
            self.archive = Archive(Cells(bounds, self._cells, self.seed), floor)
        return self.archive

    def check_behaviors(self, behaviors: np.ndarray) -> None:
        super().check_behaviors(behaviors)
        bounds = self._bounds if self.archive is None else self.archive.cells.bounds
        if bounds is not None and behaviors.shape[1] != bounds.shape[1]:
            raise ErlError(
                f"a behaviour has {behaviors.shape[1]} numbers, and the archive's bounds are for {bounds.shape[1]}. "
                "Keep one size, and give a [low, high] for each number."
            )

    def _genomes(self, elites: list[Elite]) -> Tensor:
        return self.tensor_from(np.array([elite.genome for elite in elites]).reshape(len(elites), self.arch.size))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "archive": None if self.archive is None else self.archive.state_dict(),
            "candidates": to_columns(self._candidates),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._candidates = from_columns(state["candidates"])
        self.archive = None
        if (saved := state["archive"]) is not None:
            self.archive = Archive(Cells(saved["bounds"], self._cells, self.seed), saved["floor"])
            self.archive.load_state_dict(saved)


def _as_bounds(given: Any) -> np.ndarray:
    """[2, n]."""
    listed = given.tolist() if isinstance(given, np.ndarray | Tensor) else given
    pairs = np.array(
        checked(listed, Annotated[list[tuple[Real, Real]], Field(min_length=1)], "the option bounds"), float
    )
    if (pairs[:, 0] >= pairs[:, 1]).any():
        raise ErlError(f"the option bounds is {pairs.tolist()}. It should list a [low, high], with low below high.")
    return pairs.T
