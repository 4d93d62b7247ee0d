"""An evolver as a source: ask for a generation, play its genomes, and tell the evolver their fitness."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from erl import seeds
from erl.algorithm.behavior import Behaviors
from erl.algorithm.champion import Contender
from erl.algorithm.coupling import Coupling
from erl.algorithm.lineage import Lineage
from erl.algorithm.side import Side, champions
from erl.algorithm.source import Contestant, Outcome, Report, Request, Row, episodes_for
from erl.episode import Episode, Job, Player
from erl.evolution.evolver import Context, Evolver, ranking


@dataclass
class Generation:
    """Every member plays `episodes` episodes on the same seeds, against the same opponents, to compare fairly."""

    genomes: np.ndarray  # [P, D]
    players: tuple[Player, ...]
    """For each side. A member takes its own side's place, with that player's encoder and scales."""
    episodes: int
    planned: int = 0
    returns: list[list[float]] = field(default_factory=list)
    behaviors: list[list[list[float]]] = field(default_factory=list)

    @property
    def size(self) -> int:
        return self.episodes * len(self.genomes)


class Population(Contestant):
    def __init__(
        self,
        name: str,
        side: Side,
        sides: Sequence[Side],
        evolver: Evolver,
        coupling: Coupling,
        lineage: Lineage,
        behaviors: Behaviors | None,
        episodes: int | None,
    ) -> None:
        """`episodes` is how many make a fitness; by default about 200 steps' worth. Many slots make it more."""
        self.name = name
        self.key = f"{name} {side.index}"
        self.side = side
        self.evolver = evolver
        self.lineage = lineage
        self.behaviors = behaviors
        self.coupling = coupling
        self.genomes = np.zeros((0, len(side.champion.holder.player.genome)), np.float32)
        """[P, D]: the generation that is playing, or else the last one that did."""
        self._sides = sides
        self._episodes = episodes
        self._generation: Generation | None = None
        self._nominee = coupling.origin()
        self._nominee_fitness = -math.inf
        self._slots = 0.0
        self._team: tuple[Player, ...] | None = None
        self.patience = coupling.patience
        self.promise = coupling.promise
        self.builds_on = coupling.builds_on

    def nominee(self, side: int) -> Player | None:
        return self._nominee

    def was_checked(self) -> None:
        self._nominee, self._nominee_fitness = None, -math.inf

    def widen(self, slots: float) -> None:
        self._slots = slots

    def head_start(self) -> float:
        if self.coupling.starts_at_once and not self.evolver.generation:
            return self.evolver.pop_size
        return -self.coupling.episodes_to_save if self._generation is None else 0.0

    def plan(self, steps: int, length: float | None) -> list[Request]:
        if self._generation is None:  # bred just as it is due, so that the learner and the champion in it are fresh
            self._generation = self._breed(steps, length)
        generation = self._generation
        if generation.planned == generation.size:
            return []
        member, repeat = divmod(generation.planned, generation.episodes)
        generation.planned += 1
        seed = seeds.episode_seed(self.evolver.seed, "fitness", self.evolver.generation, repeat)
        if not repeat or self._team is None:  # a member's jobs share it, so that their slots act in one pass
            self._team = self.side.against(self._player(generation, member), generation.players)
        return [Request(Job(self._team, seed, sampling=self.coupling.sampling(steps)), tag=member)]

    def inspect(self, episodes: Sequence[Episode]) -> None:
        if self.behaviors is not None:
            self.behaviors.inspect(episodes)

    def record(self, outcomes: Sequence[Outcome]) -> None:
        ids: dict[int, list[tuple[int, int]]] = {}
        for outcome in outcomes:
            assert self._generation is not None
            member = int(outcome.request.tag)
            ids.setdefault(member, []).extend([*outcome.earlier_ids, outcome.ids])
            self._generation.returns[member].append(outcome.episode.return_of(self.side.agents))
            if self.behaviors is not None:
                self._generation.behaviors[member] += self.behaviors.describe(outcome.episode)
        for member, own in ids.items():
            self.lineage.remember(self.evolver.members[member], own)

    def conclude(self, report: Report) -> None:
        generation = self._generation
        if generation is None or sum(map(len, generation.returns)) < generation.size:
            return
        fitness = np.array(generation.returns).mean(axis=1)
        if self.behaviors is None:
            self.evolver.tell(fitness)
        else:
            self.behaviors.tell(fitness, generation.behaviors)
        self._generation = None
        fittest = self._fittest(generation, fitness)
        self.side.champion.nominate(fittest)
        if fittest.claim >= self._nominee_fitness:
            self._nominee, self._nominee_fitness = fittest.player, fittest.claim

        row = self._row(fitness, report.steps)
        report.generations.append(row)
        for name in "best_fitness", "mean_fitness", "diversity", "coverage", "qd_score":
            if name in row:
                report.metrics[self.side.column(name)] = row[name]

    def _breed(self, steps: int, length: float | None) -> Generation:
        rng = seeds.generator(self.evolver.seed, "states", self.evolver.generation)

        def states(families: Sequence[Sequence[int]], count: int) -> Tensor:
            return self.coupling.states.draw([self.lineage.inheritance(parents) for parents in families], count, rng)

        self.coupling.prepare(self.evolver, self.lineage, self.genomes, steps)
        context = Context(states, self.coupling.critic(), self.coupling.improver(steps))
        self.genomes = self.coupling.express(self.evolver.ask(context)).cpu().numpy()
        self.lineage.add_generation(self.evolver.members, self.evolver.living)

        return Generation(
            self.genomes,
            self.side.against(self.coupling.states.network.player(self.side.index), champions(self._sides)),
            max(self._episodes or episodes_for(length), int(self._slots / len(self.genomes))),
            returns=[[] for _ in self.genomes],
            behaviors=[[] for _ in self.genomes],
        )

    def _player(self, generation: Generation, member: int) -> Player:
        return generation.players[self.side.index]._replace(genome=generation.genomes[member].copy())

    def _fittest(self, generation: Generation, fitness: np.ndarray) -> Contender:
        best = int(ranking(fitness)[0])
        ancestry = self.lineage.records[self.evolver.members[best].id].ancestry
        return Contender(self._player(generation, best), self.name, ancestry, claims=generation.returns[best])

    def _row(self, fitness: np.ndarray, steps: int) -> Row:
        """For generations.csv."""
        known = fitness[~np.isnan(fitness)]
        if not len(known):
            known = np.array([math.nan])
        return {
            "steps": steps,
            "side": self.side.name,
            "population": self.name,
            "generation": self.evolver.generation,
            "best_fitness": float(known.max()),
            "mean_fitness": float(known.mean()),
            "worst_fitness": float(known.min()),
            **self.evolver.report,
            **(self.behaviors.report() if self.behaviors else {}),
            "champion_source": self.side.champion.holder.source,
        }

    def state_dict(self) -> dict[str, Any]:
        generation = self._generation and vars(self._generation) | {"genomes": None}
        return {
            "evolver": self.evolver.state_dict(),
            "genomes": self.genomes,
            "generation": generation,
            "nominee": self._nominee,
            "nominee_fitness": self._nominee_fitness,
            "lineage": self.lineage.state_dict(),
            "coupling": self.coupling.state_dict(),
            "behaviors": self.behaviors and self.behaviors.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.evolver.load_state_dict(state["evolver"])
        self.genomes = state["genomes"]
        self._nominee = state["nominee"] and Player.from_state(state["nominee"])
        self._nominee_fitness = state.get("nominee_fitness", -math.inf)
        self.lineage.load_state_dict(state["lineage"])
        self.coupling.load_state_dict(state["coupling"])
        if self.behaviors is not None:
            self.behaviors.load_state_dict(state["behaviors"])
        self._generation = self._team = None
        if (saved := state["generation"]) is not None:
            players = tuple(map(Player.from_state, saved["players"]))
            self._generation = Generation(**saved | {"genomes": self.genomes, "players": players})
