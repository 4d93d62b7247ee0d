"""Who may breed in SSNE, and with whom."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from erl.errors import ErlError
from erl.evolution.evolver import Context, ranking
from erl.nets.architecture import Architecture, map_states, repeated

Family = tuple[int, ...]
"""Places in a pool: one parent, or two with the less fit first."""
Pairing = Literal["elite", "fitness", "distance"]

_STATES = 128


@dataclass
class MatingPool:
    """The elites first, then the other winners and leaders."""

    genomes: Tensor  # [K, D]
    ids: list[int] = field(default_factory=list)
    fitness: list[float] = field(default_factory=list)
    winners: list[int] = field(default_factory=list)
    """The places of those who won a tournament."""
    leaders: list[int] = field(default_factory=list)
    """The places of the best by score: the elites, unless novelty has a say."""

    def __len__(self) -> int:
        return len(self.ids)

    def select(self, scores: np.ndarray, elites: int, tournament_size: int, rng: np.random.Generator) -> "MatingPool":
        """The elites by fitness, and by `scores` the winners of a tournament for each other member."""
        fitness = np.array(self.fitness)
        order = ranking(np.where(np.isnan(fitness), np.nan, scores))
        valid = max(1, int((~np.isnan(fitness)).sum()))
        fittest = ranking(fitness)[: min(elites, valid)].tolist()
        entrants = rng.integers(valid, size=(max(1, len(self) - elites), tournament_size))
        winners = order[np.unique(entrants.min(axis=1))].tolist()
        leaders = order[: len(fittest)].tolist()
        rows = list(dict.fromkeys(fittest + winners + leaders))
        return MatingPool(
            self.genomes[rows],
            [self.ids[row] for row in rows],
            [self.fitness[row] for row in rows],
            [rows.index(row) for row in winners],
            [rows.index(row) for row in leaders],
        )

    def ranked(self, elites: int) -> int:
        """How many of the first `elites` have a fitness."""
        return sum(not math.isnan(fitness) for fitness in self.fitness[:elites])

    def add(self, number: int, genome: Tensor, fitness: float, elites: int) -> None:
        """It becomes the first of the winners, and an elite too if it is fit enough."""
        place = sum(own >= fitness or math.isnan(fitness) for own in self.fitness[:elites])
        self.genomes = torch.cat([self.genomes[:place], genome[None], self.genomes[place : len(self)]])
        self.ids.insert(place, number)
        self.fitness.insert(place, float(fitness))
        self.winners = [place, *(i + (i >= place) for i in self.winners)]
        self.leaders = [place] * (place < elites) + [i + (i >= place) for i in self.leaders]

    def singles(self, count: int, rng: np.random.Generator) -> list[Family]:
        return [(int(i),) for i in rng.choice(self.leaders, count)]

    def pairs(
        self, count: int, pairing: Pairing, elites: int, distances: Callable[[], np.ndarray], rng: np.random.Generator
    ) -> list[Family]:
        """Of two different parents each. `distances` gives [K, K]: how far apart their actions lie."""
        fitness = self.fitness
        if pairing == "fitness":
            fittest = ranking(np.array(fitness))[: count + 1].tolist()
            best = sorted(itertools.combinations(fittest, 2), key=lambda pair: -(fitness[pair[0]] + fitness[pair[1]]))
            pairs = list(itertools.islice(itertools.cycle(best), count))
        elif pairing == "distance":
            distance = distances()
            best = sorted(itertools.combinations(range(len(self)), 2), key=lambda pair: -distance[pair])
            pairs = list(itertools.islice(itertools.cycle(best), count))
        else:
            pairs = []
            for elite in rng.integers(min(elites, len(self)), size=count).tolist():
                mates = [i for i in self.winners if i != elite] or [i for i in range(len(self)) if i != elite]
                pairs.append((elite, mates[rng.integers(len(mates))]))
        return [tuple(sorted(pair, key=fitness.__getitem__)) for pair in pairs]


@torch.no_grad()
def action_distances(genomes: Tensor, ids: Sequence[int], arch: Architecture, context: Context) -> np.ndarray:
    """[K, K]: the mean squared difference between two genomes' actions, on states that either has met."""
    if context.states is None:
        raise ErlError("pairing by distance needs states. Call ask(Context(states=...)), or choose another pairing.")
    if callable(context.states):
        met = context.states([(number,) for number in ids], _STATES)
    else:
        met = repeated(context.states, len(ids))
    rows = []
    for own in range(len(ids)):
        states = repeated(map_states(itemgetter(own), met), len(genomes))
        actions = arch.forward(genomes, states).flatten(1)
        rows.append((actions - actions[own]).square().mean(dim=1))
    one_way = torch.stack(rows).double().cpu().numpy()
    return (one_way + one_way.T) / 2
