"""SSNE that keeps most of its places for an island: members with no ancestor from outside.

Injection, and the critic, can trap a population in the learner's optimum. The island breeds among itself and takes in
random newcomers, so it can't be crowded out. The other places go to what was injected, and to its children.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from erl import seeds
from erl.evolution.evolver import Context, Member, ranking
from erl.evolution.mutation import NEWCOMER_GAINS, with_random_linear_path
from erl.evolution.novelty import ranks
from erl.evolution.operators import Operator, OperatorSpec
from erl.evolution.pool import MatingPool, Pairing
from erl.evolution.ssne import SSNE, fates
from erl.settings import Fraction, checked
from erl.state import Saved


def es_step(mutations: Tensor, scores: np.ndarray) -> Tensor | None:
    """An evolution strategy's step [D]: towards the mutations [K, D] that scored well, and away from the others.

    Their directions are weighted by their centred ranks. It is as long as the median one. None if all ranks are equal.
    """
    weights = ranks(scores) - (len(scores) - 1) / 2
    if not weights.any():
        return None
    direction = torch.from_numpy(weights).to(mutations) @ normalize(mutations, dim=1)
    return mutations.norm(dim=1).median() * normalize(direction, dim=0)


class IslandSSNE(SSNE):
    """It needs an actor with `fresh_genome(seed, output_scale)`, as a run gives it.

    Args:
        island_search: with `linear`, a newcomer has a random linear path and a silent MLP. With `same`, or where the
            actor has no such path, it is a newly initialised actor.
        island_share: the part of the places that are the island's.
        newcomers: the probability that one of those goes to a newcomer.
        linear_rate: the probability that a parent with a linear path gets the mutation `linear`, and not `mutations`.
    """

    settings = (*SSNE.settings, "island_search")
    _island_rows: Saved[int]
    _island: Saved[MatingPool]
    _step: Saved[Tensor | None]
    has_island = True

    def __init__(
        self,
        actor: nn.Module,
        pop_size: int = 10,
        seed: int = 0,
        *,
        elite_fraction: float,
        tournament_size: int,
        mutations: Sequence[OperatorSpec],
        crossovers: Sequence[OperatorSpec],
        mutation_rate: float,
        adapt: float,
        pairing: Pairing,
        initial: Tensor | None,
        island_search: Literal["linear", "same"],
        island_share: float = 0.7,
        newcomers: float = 0.2,
        linear_rate: float = 0.8,
    ) -> None:
        super().__init__(
            actor,
            pop_size,
            seed,
            elite_fraction=elite_fraction,
            tournament_size=tournament_size,
            mutations=mutations,
            crossovers=crossovers,
            mutation_rate=mutation_rate,
            adapt=adapt,
            pairing=pairing,
            initial=initial,
        )
        self._is_linear = island_search == "linear" and self.arch.has_linear_path
        self._places = math.floor(pop_size * checked(island_share, Fraction, "the option island_share") + 1e-9)
        self._newcomers: float = checked(newcomers, Fraction, "the option newcomers")
        self._linear_rate: float = checked(linear_rate, Fraction, "the option linear_rate")
        self._linear = Operator("linear", "mutation")
        self._fresh_genome: Callable[..., Tensor] = actor.fresh_genome  # type: ignore[assignment]
        self._pool = MatingPool(self._pool.genomes[:0])
        self._island = MatingPool(self._pool.genomes)
        self._step = None
        self._island_rows = 0  # they come first in a generation

    @property
    def living(self) -> set[int]:
        return super().living | set(self._island.ids)

    def _kept(self) -> int:
        return min(self._island.ranked(self._island_elites), self.pop_size - 1)

    @property
    def _island_elites(self) -> int:
        return max(1, self.elites * self._places // self.pop_size)

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        """The others keep no elites: the run's champion is offered to them again and again."""
        rng, torch_rng = seeds.generator(self.seed, "breed", self.generation), self._generator()
        others = max(0, count - max(1, self._places)) if self._others_may_lead() else 0
        self._island_rows = count - others
        genomes, members = self._breed_island(self._island_rows, context, rng, torch_rng)
        if not others:
            return genomes, members
        parents = replace(self._pool, ids=list(self._pool.ids), fitness=list(self._pool.fitness))
        for number, genome in self._injections:
            parents.add(number, genome, math.nan, elites=0)
        children, more = self._offspring(parents, others, 0, context, rng, torch_rng)
        return torch.cat([genomes, children]), members + more

    def _others_may_lead(self) -> bool:
        """Once the island has done as well as they have, their children's places are its own."""
        return bool(self._pool) and not (self._island and self._island.fitness[0] >= self._pool.fitness[0])

    def _breed_island(
        self, count: int, context: Context, rng: np.random.Generator, torch_rng: torch.Generator
    ) -> tuple[Tensor, list[Member]]:
        """Its elites, then children, then newcomers. The last child takes the step, if there is one."""
        island, kept = self._island, min(self._kept(), count)
        newcomers = rng.binomial(count - kept, self._newcomers) if island else count
        genomes = [self._newcomer(rng, torch_rng) for _ in range(newcomers)]
        members = [Member(self._new_id(), "initial") for _ in genomes]
        if count > newcomers:
            unguided = context if self.needs_critic() else replace(context, critic=None)
            bred, more = self._offspring(island, count - newcomers, kept, unguided, rng, torch_rng)
            if self._step is not None and len(more) > kept + 1:
                bred[-1], more[-1] = self._stepped(island.leaders[0], self._step)
            genomes, members = [bred, *genomes], more + members
        return torch.cat([island.genomes[:0], *genomes]), members

    def _stepped(self, place: int, step: Tensor) -> tuple[Tensor, Member]:
        island = self._island
        member = Member(self._new_id(), "child", ("es_step",), (island.ids[place],), island.fitness[place])
        return island.genomes[place] + step, member

    def _step_of(self, genomes: Tensor, scores: np.ndarray) -> Tensor | None:
        """What the island's children have shown, taken together."""
        places = {number: place for place, number in enumerate(self._island.ids)}
        rows = [row for row, member in enumerate(self.members[: self._island_rows]) if member.kind == "child"]
        parents = self._island.genomes[[places[self.members[row].parents[-1]] for row in rows]]
        return es_step(genomes[rows] - parents, scores[rows])

    def _novel_winners(self, fitness: np.ndarray, scores: np.ndarray) -> list[int]:
        """Those whom novelty has lifted. Any other is just worse than the leader, whose child gets its place."""
        novel = {self.members[row].id for row in np.flatnonzero(ranks(scores) > ranks(fitness))}
        return [place for place in self._island.winners if self._island.ids[place] in novel]

    def _mutations_for(
        self, genomes: Tensor, rows: list[int], rng: np.random.Generator
    ) -> list[tuple[list[Operator], list[int]]]:
        uses_path = (genomes * self.arch.mask("linear path", like=genomes)).any(dim=1).tolist()
        linear = [row for row in rows if uses_path[row] and rng.random() < self._linear_rate]
        return [([self._linear], linear), (self.mutations, [row for row in rows if row not in linear])]

    def _newcomer(self, rng: np.random.Generator, torch_rng: torch.Generator) -> Tensor:
        """[1, D]."""
        seed = int(rng.integers(2**63))
        if self._is_linear:
            silent = self._fresh_genome(seed, output_scale=0).to(self._best)[None]
            return with_random_linear_path(silent, self.arch, rng=torch_rng)
        return math.exp(rng.uniform(*np.log(NEWCOMER_GAINS))) * self._fresh_genome(seed).to(self._best)[None]

    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        self._choice.credit(self.members, fitness)
        rng, ids = self._selection_rng(), [member.id for member in self.members]

        def selected(rows: slice, elites: int, before: MatingPool) -> MatingPool:
            played = MatingPool(genomes[rows], ids[rows], fitness[rows].tolist())
            return played.select(scores[rows], elites, self.tournament_size, rng) if played else before

        self._step = self._step_of(genomes, np.where(np.isnan(fitness), np.nan, scores))
        self._island = selected(slice(self._island_rows), self._island_elites, self._island)
        self._island.winners = self._novel_winners(fitness[: self._island_rows], scores[: self._island_rows])
        self._pool = selected(slice(self._island_rows, None), 1, self._pool)
        best = int(ranking(fitness)[0])
        if math.isnan(fitness[best]):
            return {}
        self._best = genomes[best].clone()
        return dict.fromkeys(fates(self._pool, 1), "selected") | {ids[best]: "elite"}
