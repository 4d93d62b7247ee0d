"""SSNE (Khadka and Tumer, 2018): elites, tournaments, crossover and mutation."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from erl import seeds
from erl.errors import ErlError
from erl.evolution.distances import action_distances
from erl.evolution.evolver import Context, Evolver, Member, ranking
from erl.evolution.operators import Operator, OperatorSpec

_MUTATIONS: Sequence[OperatorSpec] = (
    "ssne",
    *({"name": "gaussian", "sigma": sigma} for sigma in (0.01, 0.05, 0.2, 0.5)),
)
_GAIN_MEMORY = 0.9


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

    settings = (
        "elite_fraction",
        "tournament_size",
        "mutations",
        "crossovers",
        "mutation_rate",
        "adapt",
        "pairing",
        "initial",
    )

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
        pairing: Literal["elite", "fitness", "distance"] = "elite",
        initial: Tensor | None = None,
    ) -> None:
        super().__init__(actor, pop_size, seed)
        self.elites = max(1, math.floor(elite_fraction * pop_size + 1e-9))
        self.tournament_size = tournament_size
        self.mutation_rate = mutation_rate
        self.adapt = adapt
        self.pairing = pairing
        self.mutations = [Operator(spec, "mutation") for spec in mutations]
        self.crossovers = [Operator(spec, "crossover") for spec in crossovers]
        self._gains = {operator.label: 0.0 for operator in self.mutations + self.crossovers}
        # The pool is who may breed: the elites first, then the other winners and leaders.
        self._pool = self._scattered() if initial is None else initial.detach().to(self._best)
        self.arch.check(self._pool)
        if len(self._pool) != pop_size:
            raise ErlError(f"initial holds {len(self._pool)} genomes, and pop_size is {pop_size}. Make them agree.")
        self._pool_ids: list[int] = []
        self._pool_fitness: list[float] = []
        self._winners: list[int] = []
        self._leaders: list[int] = []  # the best by score: the elites, unless novelty has a say

    def adopt(self, genome: Tensor, fitness: float) -> int:
        """It joins the winners, and the elites too if it is fit enough. Before any `ask`, it replaces `initial`."""
        place = sum(own >= fitness or math.isnan(fitness) for own in self._pool_fitness[: self.elites])
        size = len(self._pool_ids)
        self._pool = torch.cat([self._pool[:place], self._accept(genome)[None], self._pool[place:size]])
        self._pool_ids.insert(place, self._new_id())
        self._pool_fitness.insert(place, float(fitness))
        self._winners = [place, *(i + (i >= place) for i in self._winners)]
        self._leaders = [place] * (place < self.elites) + [i + (i >= place) for i in self._leaders]
        return self._ids

    def rewrite(self, function: Callable[[Tensor], Tensor]) -> None:
        super().rewrite(function)
        self._pool = function(self._pool)

    def needs_critic(self) -> str | None:
        without_critic = Context(states=self._best)
        for operators in self.mutations, self.crossovers:
            if operators and all(operator.lacks(without_critic) for operator in operators):
                return operators[0].label
        return None

    @property
    def living(self) -> set[int]:
        return super().living | set(self._pool_ids)

    def _kept(self) -> int:
        """Elites that take a place in the next generation. One place is always left for something new."""
        ranked = sum(not math.isnan(fitness) for fitness in self._pool_fitness[: self.elites])
        return min(ranked, self.pop_size - 1)

    def _room(self) -> int:
        return self.pop_size - self._kept()

    def _select(self, genomes: Tensor, fitness: np.ndarray, scores: np.ndarray) -> dict[int, str]:
        self._credit(fitness)
        ids, everyone = [member.id for member in self.members], fitness
        order = ranking(np.where(np.isnan(fitness), np.nan, scores))
        if self.pop_size == 1 and self._pool_ids:  # its elite has no place, so it competes from outside
            ids, everyone = ids + self._pool_ids[:1], np.append(fitness, self._pool_fitness[0])
            genomes = torch.cat([genomes, self._pool[:1]])
        valid = max(1, int((~np.isnan(everyone)).sum()))
        elites = ranking(everyone)[: min(self.elites, valid)].tolist()
        rng = seeds.generator(self.seed, "select", self.generation)
        entrants = rng.integers(valid, size=(max(1, self.pop_size - self.elites), self.tournament_size))
        winners = elites if self.pop_size == 1 else order[np.unique(entrants.min(axis=1))].tolist()
        leaders = elites if self.pop_size == 1 else order[: len(elites)].tolist()
        pool = {index: place for place, index in enumerate(dict.fromkeys(elites + winners + leaders))}
        self._leaders = [pool[i] for i in leaders]
        self._pool, self._pool_ids = genomes[list(pool)], [ids[i] for i in pool]
        self._pool_fitness, self._winners = [float(everyone[i]) for i in pool], [pool[i] for i in winners]
        if not math.isnan(self._pool_fitness[0]):
            self._best = self._pool[0].clone()
        chosen = [i for i in winners + elites if not math.isnan(everyone[i])]
        return {ids[i]: "elite" if i in elites else "selected" for i in chosen}

    def _credit(self, fitness: np.ndarray) -> None:
        """An operator's gain is how far its children beat their parents, over the generation's range."""
        halves = fitness[np.isfinite(fitness)] / 2  # halved, so that no difference overflows
        spread = float(np.ptp(halves)) if len(halves) else 0.0
        for member, value in zip(self.members, fitness.tolist(), strict=True):
            if math.isnan(member.to_beat):
                continue
            lead = value / 2 - member.to_beat / 2
            gain = (lead / spread if lead < spread else 1.0) if lead > 0 else 0.0
            for label in member.operators:
                self._gains[label] = _GAIN_MEMORY * self._gains[label] + (1 - _GAIN_MEMORY) * gain

    def _breed(self, count: int, context: Context) -> tuple[Tensor, list[Member]]:
        if not self._pool_ids:
            return self._pool[:count], [Member(self._new_id(), "initial") for _ in range(count)]
        rng, torch_rng, kept = seeds.generator(self.seed, "breed", self.generation), self._generator(), self._kept()
        families: list[tuple[int, ...]] = [(i,) for i in [*range(kept), *self._winners][:count]]
        families += self._pairs(count - len(families), context, rng)
        genomes = self._pool[[family[0] for family in families]]
        parents = [tuple(self._pool_ids[i] for i in family) for family in families]
        applied: list[tuple[str, ...]] = [()] * count

        def vary(operators: list[Operator], rows: list[int], crossing: bool) -> None:
            for operator, own in self._assign(operators, rows, context, rng):
                fathers = [self._pool[[families[row][1] for row in own]]] if crossing else []
                genomes[own] = operator(
                    [genomes[own], *fathers], [parents[r] for r in own], self.arch, context, torch_rng
                )
                for row in own:
                    applied[row] += (operator.label,)

        vary(self.crossovers, [row for row in range(count) if len(families[row]) == 2], crossing=True)
        vary(self.mutations, [row for row in range(kept, count) if rng.random() < self.mutation_rate], crossing=False)
        members = [
            Member(self._new_id(), "child", labels, ids, self._pool_fitness[family[-1]])
            if labels
            else Member(ids[0], "survivor", to_beat=self._pool_fitness[family[0]])
            for labels, ids, family in zip(applied, parents, families, strict=True)
        ]
        return genomes, members

    def _pairs(self, count: int, context: Context, rng: np.random.Generator) -> list[tuple[int, ...]]:
        """Parents for the places left: two different ones, the less fit first; or a leader alone."""
        elites, fitness = min(self.elites, len(self._pool_ids)), self._pool_fitness
        if not self.crossovers or len(fitness) < 2:
            return [(int(i),) for i in rng.choice(self._leaders, count)]
        if self.pairing == "fitness":
            fittest = ranking(np.array(fitness))[: count + 1].tolist()
            best = sorted(itertools.combinations(fittest, 2), key=lambda pair: -(fitness[pair[0]] + fitness[pair[1]]))
            pairs = list(itertools.islice(itertools.cycle(best), count))
        elif self.pairing == "distance":
            distance = action_distances(self._pool, self._pool_ids, self.arch, context)
            best = sorted(itertools.combinations(range(len(fitness)), 2), key=lambda pair: -distance[pair])
            pairs = list(itertools.islice(itertools.cycle(best), count))
        else:
            pairs = []
            for elite in rng.integers(elites, size=count).tolist():
                mates = [i for i in self._winners if i != elite] or [i for i in range(len(fitness)) if i != elite]
                pairs.append((elite, mates[rng.integers(len(mates))]))
        return [tuple(sorted(pair, key=fitness.__getitem__)) for pair in pairs]

    def _assign(
        self, operators: list[Operator], rows: list[int], context: Context, rng: np.random.Generator
    ) -> list[tuple[Operator, list[int]]]:
        """Share the rows out among the operators that the context can serve."""
        if not rows or not operators:
            return []
        usable = [operator for operator in operators if not operator.lacks(context)]
        if not usable:
            need = operators[0].lacks(context)
            raise ErlError(
                f"{operators[0].label} needs {need}. Call ask(Context({need}=...)), or choose other operators."
            )
        gains = np.array([self._gains[operator.label] for operator in usable]) + 1e-12
        choices = rng.choice(
            len(usable), len(rows), p=self.adapt * gains / gains.sum() + (1 - self.adapt) / len(usable)
        )
        shares = [[row for row, choice in zip(rows, choices, strict=True) if choice == k] for k in range(len(usable))]
        return [(operator, own) for operator, own in zip(usable, shares, strict=True) if own]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "gains": list(self._gains.values()),
            "pool": self._export(self._pool),
            "pool_ids": list(self._pool_ids),
            "pool_fitness": list(self._pool_fitness),
            "winners": list(self._winners),
            "leaders": list(self._leaders),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._gains, self._pool = dict(zip(self._gains, state["gains"], strict=True)), self._import(state["pool"])
        self._pool_ids, self._pool_fitness = list(state["pool_ids"]), list(state["pool_fitness"])
        self._winners, self._leaders = list(state["winners"]), list(state["leaders"])
