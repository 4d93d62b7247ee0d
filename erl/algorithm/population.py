"""An evolver in training: hands out its members' episodes, gathers their fitness, and keeps their memories."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.algorithm.behavior import describer
from erl.algorithm.champion import Contender
from erl.episode import Episode, Player
from erl.errors import ErlError
from erl.evolution.config import NoveltyConfig
from erl.evolution.evolver import Context, Evolver, ranking
from erl.evolution.novelty import NoveltyArchive, NoveltyMix

Ranges = list[tuple[int, int]]
StateReader = Callable[[list[list[Ranges]], int, np.random.Generator], Tensor]
_ANCESTORS, _PROBES = 40, 32


@dataclass
class Record:
    memory: Ranges
    """Ids in the shared replay of the actor's recent states, oldest first. Children inherit them."""
    ancestry: list[str]


def latest(ranges: Ranges, count: int) -> Ranges:
    """The last `count` ids of `ranges`."""
    kept: Ranges = []
    for start, stop in reversed(ranges):
        if count > 0 and stop > start:
            kept.append((max(start, stop - count), stop))
            count -= stop - start
    return kept[::-1]


class Population:
    def __init__(
        self, name: str, evolver: Evolver, memory: int, novelty: NoveltyConfig, read: StateReader, origin: str
    ) -> None:
        self.name, self.evolver, self._memory, self._read, self._origin = name, evolver, memory, read, origin
        archive = NoveltyArchive(novelty.capacity, novelty.neighbours)
        self._mix = NoveltyMix(archive, novelty.patience, novelty.step) if novelty.enabled else None
        self._describe = describer(novelty.descriptor) if novelty.enabled else None
        self.records: dict[int, Record] = {}
        self.genomes = np.zeros((0, 0), np.float32)
        self._encoder = np.zeros(0, np.float32)
        self._probes: np.ndarray | None = None
        self._returns: list[list[float]] = []
        self._behaviors: list[list[list[float]]] = []
        self._episodes = self._issued = self._recorded = 0

    @property
    def evaluated(self) -> bool:
        return 0 < self._recorded == self._episodes * len(self.genomes)

    @property
    def resting(self) -> bool:
        """Between generations."""
        return not self._episodes

    def begin(self, context: Context, encoder: np.ndarray, episodes: int) -> None:
        """Breed a generation, whose members will each play `episodes` episodes with this encoder."""
        rng = seeds.generator(self.evolver.seed, "states", self.evolver.generation)

        def states(families: Sequence[Sequence[int]], count: int) -> Tensor:
            return self._read([self._inheritance(parents) for parents in families], count, rng)

        self.genomes = self.evolver.ask(replace(context, states=states)).cpu().numpy()
        for member in self.evolver.members:
            if member.id not in self.records:
                elders = self.records[member.parents[-1]].ancestry if member.parents else [self._origin]
                line = elders + [" + ".join(member.operators)] * bool(member.operators)
                line = line if len(line) <= _ANCESTORS else [line[0], "...", *line[2 - _ANCESTORS :]]
                self.records[member.id] = Record([r for part in self._inheritance(member.parents) for r in part], line)
        living = self.evolver.living
        self.records = {number: record for number, record in self.records.items() if number in living}
        self._encoder, self._episodes, self._issued, self._recorded = encoder, episodes, 0, 0
        self._returns, self._behaviors = [[] for _ in self.genomes], [[] for _ in self.genomes]

    def next_episode(self) -> tuple[int, Player, int] | None:
        """A member, its weights and a seed. All members meet the same seeds, so that they compare fairly."""
        if self._issued == self._episodes * len(self.genomes):
            return None
        member, repeat = divmod(self._issued, self._episodes)
        self._issued += 1
        seed = seeds.episode_seed(self.evolver.seed, "fitness", self.evolver.generation, repeat)
        return member, Player(self.genomes[member], self._encoder), seed

    def record(self, member: int, episode: Episode, result: float, ids: tuple[int, int]) -> None:
        self._returns[member].append(result)
        self._recorded += 1
        own = self.records[self.evolver.members[member].id]
        own.memory = latest([*own.memory, ids], self._memory)
        if self._describe is not None and episode.complete:
            self._behaviors[member].append(self._describe(episode).tolist())

    def introduce(self, contender: Contender, memory: Ranges, fitness: float | None = None) -> None:
        """Inject an outsider into the next generation; or, given its fitness, offer it as a parent."""
        genome = torch.from_numpy(contender.player.genome)
        number = self.evolver.inject(genome) if fitness is None else self.evolver.adopt(genome, fitness)
        if number is not None:
            self.records[number] = Record(memory, contender.ancestry)

    def end(self) -> tuple[Contender, dict[str, Any]]:
        """Tell the evolver. Returns the generation's best member, and its row of `generations.csv`."""
        fitness = np.array(self._returns).mean(axis=1)
        self.evolver.tell(fitness, None if self._mix is None else self._mix.scores(fitness, self._descriptors()))
        self._episodes = self._issued = self._recorded = 0
        best, valid = int(ranking(fitness)[0]), fitness[~np.isnan(fitness)]
        spread = (valid.max(), valid.mean(), valid.min()) if len(valid) else [math.nan] * 3
        row: dict[str, Any] = {"population": self.name, "generation": self.evolver.generation}
        row |= dict(zip(("best_fitness", "mean_fitness", "worst_fitness"), map(float, spread), strict=True))
        row |= self.evolver.report | ({} if self._mix is None else {"reward_weight": self._mix.reward_weight})
        player, ancestry = (
            Player(self.genomes[best].copy(), self._encoder),
            self.records[self.evolver.members[best].id].ancestry,
        )
        return Contender(player, self.name, ancestry, claim=float(fitness[best])), row

    def _inheritance(self, parents: Sequence[int]) -> list[Ranges]:
        """An equal part of each parent's latest states."""
        return [latest(self.records[parent].memory, max(1, self._memory // len(parents))) for parent in parents]

    def _descriptors(self) -> np.ndarray:
        if self._describe is None:
            genomes = self.evolver.ask()
            if self._probes is None:
                self._probes = (
                    self._read([[[]]], _PROBES, seeds.generator(self.evolver.seed, "probes"))[0].cpu().numpy()
                )
            probes = torch.from_numpy(self._probes).to(genomes).expand(len(genomes), -1, -1)
            return self.evolver.arch.forward(genomes, probes).flatten(1).cpu().numpy()
        sizes = {len(behavior) for own in self._behaviors for behavior in own}
        if len(sizes) > 1:
            raise ErlError(
                f"behaviour descriptors came in sizes {sorted(sizes)}. Give every episode one of the same size."
            )
        blank = np.full(max(sizes, default=1), math.nan)
        return np.array([np.mean(own, axis=0) if own else blank for own in self._behaviors])

    _PLAIN = ("genomes", "_encoder", "_probes", "_returns", "_behaviors", "_episodes", "_issued", "_recorded")

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in self._PLAIN} | {
            "evolver": self.evolver.state_dict(),
            "records": [[number, record.memory, record.ancestry] for number, record in self.records.items()],
            "novelty": self._mix and self._mix.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._PLAIN:
            setattr(self, name, state[name.lstrip("_")])
        self.evolver.load_state_dict(state["evolver"])
        self.records = {number: Record(memory, ancestry) for number, memory, ancestry in state["records"]}
        if self._mix is not None:
            self._mix.load_state_dict(state["novelty"])
