"""SSNE (Khadka and Tumer, 2018): elites, tournaments, crossover and mutation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from erl import seeds
from erl.errors import ErlError
from erl.evolution.evolver import Context, Evolver, Member, ranking
from erl.evolution.operators import Operator, OperatorChoice, OperatorSpec
from erl.evolution.pool import Family, MatingPool, Pairing, action_distances
from erl.state import Saved

_MUTATIONS: Sequence[OperatorSpec] = (
    "ssne",
    *({"name": "gaussian", "sigma": sigma} for sigma in (0.01, 0.05, 0.2, 0.5)),
)


class SSNE(Evolver):
    """Evolves genomes of `actor`'s architecture. It needs no env and no critic unless its operators do.

    Args:
        mutations, crossovers: built-in names, functions, `file.py:function`, or mappings that hold one of those
            under `name` beside its options.
        adapt: the part of the choice among operators that follows their recent gains; the rest is uniform.
        pairing: who is crossed: an elite with a tournament winner, the pairs of highest summed fitness, or those
            whose actions differ most (Bodnar, Day and Lió, 2020).
        initial: the first generation [P, D]. By default, the actor and noisy copies of it.
    """

    settings: ClassVar[tuple[str, ...]] = (
        "elite_fraction",
        "tournament_size",
        "mutations",
        "crossovers",
        "mutation_rate",
        "adapt",
        "pairing",
        "initial",
    )

    _pool: Saved[MatingPool]

    def __init__(
        self,
        actor: nn.Module,
        pop_size: int = 10,
        seed: int = 0,
        *,
        elite_fraction: float = 0.2,
        tournament_size: int = 3,
        mutations: Sequence[OperatorSpec] = _MUTATIONS,
        crossovers: Sequence[OperatorSpec] = ("neuron",),
        mutation_rate: float = 0.9,
        adapt: float = 0.4,
        pairing: Pairing = "elite",
        initial: Tensor | None = None,
    ) -> None:
        super().__init__(actor, pop_size, seed)
        self.elites = max(1, math.floor(elite_fraction * pop_size + 1e-9))
        self.tournament_size = tournament_size
        self.mutation_rate = mutation_rate
        self.pairing = pairing
        self.mutations = [Operator(spec, "mutation") for spec in mutations]
        self.crossovers = [Operator(spec, "crossover") for spec in crossovers]
        self._choice = OperatorChoice(self.mutations + self.crossovers, adapt)
        first = self._scattered() if initial is None else initial.detach().to(self._best)
        self.arch.check(first)
        if len(first) != pop_size:
            raise ErlError(f"initial holds {len(first)} genomes, and pop_size is {pop_size}. Make them agree.")
        self._pool = MatingPool(first)
        """Until it has ids, its genomes are the first generation."""

    def adopt(self, genome: Tensor, fitness: float) -> int | None:
        """It joins the winners, and the elites too if it is fit enough. Before any `ask`, it replaces `initial`."""
        genome = self._accept(genome)
        if (self._pool.genomes[: len(self._pool)] == genome).all(dim=1).any():
            return None
        self._pool.add(self._new_id(), genome, fitness, self.elites)
        return self._ids

    def needs_critic(self) -> str | None:
        without_critic = Context(states=self._best)
        for operators in self.mutations, self.crossovers:
            if operators and all(operator.lacks(without_critic) for operator in operators):
                return operators[0].label
        return None

    @property
    def living(self) -> set[int]:
        return super().living | set(self._pool.ids)

    def _kept(self) -> int:
        """Elites that take a place in the next generation. One place is always left for something new."""
        return min(self._pool.ranked(self.elites), self.pop_size - 1)

    def _room(self) -> int:
        return self.pop_size - self._kept()

    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        self._choice.credit(self.members, fitness)
        played = MatingPool(genomes, [member.id for member in self.members], fitness.tolist())
        if self.pop_size == 1 and self._pool:  # its elite has no place, so it competes from outside
            played.add(self._pool.ids[0], self._pool.genomes[0], self._pool.fitness[0], elites=1)
            best = int(ranking(np.array(played.fitness))[0])
            played = MatingPool(played.genomes[[best]], [played.ids[best]], [played.fitness[best]])
        self._pool = played.select(scores, self.elites, self.tournament_size, self._selection_rng())
        if self._pool.ranked(1):
            self._best = self._pool.genomes[0].clone()
        return fates(self._pool, self.elites)

    def _selection_rng(self) -> np.random.Generator:
        return seeds.generator(self.seed, "select", self.generation)

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        if not self._pool:
            return self._pool.genomes[:count], [Member(self._new_id(), "initial") for _ in range(count)]
        rng = seeds.generator(self.seed, "breed", self.generation)
        return self._offspring(self._pool, count, self._kept(), context, rng, self._generator())

    def _offspring(
        self,
        pool: MatingPool,
        count: int,
        kept: int,
        context: Context,
        rng: np.random.Generator,
        torch_rng: torch.Generator,
    ) -> tuple[Tensor, list[Member]]:
        """`count` members: the `kept` elites as they are, then mutants of the winners, then crosses."""
        families: list[Family] = [(i,) for i in [*range(kept), *pool.winners][:count]]
        if self.crossovers and len(pool) > 1:
            distances = partial(action_distances, pool.genomes, pool.ids, self.arch, context)
            families += pool.pairs(count - len(families), self.pairing, self.elites, distances, rng)
        else:
            families += pool.singles(count - len(families), rng)
        genomes = pool.genomes[[family[0] for family in families]]
        parents = [tuple(pool.ids[i] for i in family) for family in families]
        applied: list[tuple[str, ...]] = [()] * count

        def vary(operators: list[Operator], rows: list[int], crossing: bool) -> None:
            for operator, own in self._choice.assign(operators, rows, context, rng):
                fathers = [pool.genomes[[families[row][1] for row in own]]] if crossing else []
                genomes[own] = operator(
                    [genomes[own], *fathers], [parents[r] for r in own], self.arch, context, torch_rng
                )
                for row in own:
                    applied[row] += (operator.label,)

        vary(self.crossovers, [row for row in range(count) if len(families[row]) == 2], crossing=True)
        mutated = [row for row in range(kept, count) if rng.random() < self.mutation_rate]
        for operators, rows in self._mutations_for(genomes, mutated, rng):
            vary(operators, rows, crossing=False)
        members = [
            Member(self._new_id(), "child", labels, ids, pool.fitness[family[-1]])
            if labels
            else Member(ids[0], "survivor", to_beat=pool.fitness[family[0]])
            for labels, ids, family in zip(applied, parents, families, strict=True)
        ]
        return genomes, members

    def _mutations_for(
        self, genomes: Tensor, rows: list[int], rng: np.random.Generator
    ) -> list[tuple[list[Operator], list[int]]]:
        """The operators to choose among, for each part of the rows."""
        return [(self.mutations, rows)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"gains": list(self._choice.gains.values())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._choice.gains = dict(zip(self._choice.gains, state["gains"], strict=True))


def fates(pool: MatingPool, elites: int) -> dict[int, str]:
    """By id, who of a pool that has just been selected is an "elite", and who else was "selected"."""
    selected = {pool.ids[i]: "selected" for i in pool.winners if not math.isnan(pool.fitness[i])}
    return selected | dict.fromkeys(pool.ids[: pool.ranked(elites)], "elite")
