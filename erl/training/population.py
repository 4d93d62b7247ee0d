"""An evolver as a source: ask for a generation, play it when it is its turn, and tell the evolver the fitness."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from erl import seeds
from erl.config.schema import Config
from erl.evolution.evolver import Evolver, ranking
from erl.play import Episode, Player
from erl.training.behavior import Behaviors
from erl.training.champion import Contender, Side
from erl.training.coupling import Coupling
from erl.training.evaluation import note_learner
from erl.training.league import League
from erl.training.shares import guaranteed_share, is_populations_turn
from erl.training.source import Outcome, Request, RoundReport, Situation, Source, TableRow
from erl.training.tournament import Enough, Tournament, mean_return


@dataclass
class Generation:
    tournament: Tournament
    host: Player
    """Members play with its encoder and scales."""
    learner: Contender | None
    """The learner's actor, if it was injected."""
    behaviors: list[list[list[float]]]
    withheld: list[tuple[int, Episode]] = field(default_factory=list)
    """The episodes of island members who may yet turn out to beat the learner, each with its member's row."""


class Population(Source):
    saved = ("steps", "genomes", "_generation_steps", "_turn_ends_at", "coupling", "behaviors")

    def __init__(
        self,
        config: Config,
        side: Side,
        sides: int,
        league: League,
        coupling: Coupling,
        exploration: Source,
        store: Callable[[Sequence[Episode]], list[tuple[int, int]]],
    ) -> None:
        """`store` puts episodes in the replay memory, and returns their ids."""
        self.key = f"population {side.index}"
        self.side = side
        self.coupling = coupling
        is_described = config.novelty.enabled or self.evolver.needs_behaviors
        self.behaviors = Behaviors(config.novelty, coupling) if is_described else None
        self.genomes = np.zeros((0, self.evolver.arch.size), np.float32)
        """[P, D]: the generation that is playing, or else the last one that did."""
        self.config = config
        self._sides, self._league = sides, league
        self._exploration = exploration
        self._store = store
        self._generation: Generation | None = None
        self._generation_steps = 0  # of the last one
        self._turn_ends_at = 0  # in its own steps

    @property
    def evolver(self) -> Evolver:
        return self.coupling.evolver

    def plan(self, now: Situation) -> list[Request]:
        """With no learner waiting it plays all that it has. Else it plays a turn, which may end within a generation."""
        if not self.coupling.learner_can_improve:
            return self._requests(now, slots=now.free_slots)
        settings = self.config.evolution
        if self.steps >= self._turn_ends_at:
            if not self._is_its_turn(now):
                return []
            self._turn_ends_at = self.steps + settings.turn_steps * now.slots
        slots = min(now.free_slots, guaranteed_share(settings) * now.slots / self._sides)
        return self._requests(now, slots)[: math.ceil((self._turn_ends_at - self.steps) / now.longest_episode)]

    def _is_its_turn(self, now: Situation) -> bool:
        settings, records = self.config.evolution, self.side.records
        stall = records.population_stall(self.steps) + min(self._generation_steps or math.inf, settings.turn_steps)
        share = self.steps * self._sides / now.steps
        return is_populations_turn(settings, share, int(stall), records.learner_stall(self._exploration.steps))

    def _requests(self, now: Situation, slots: float) -> list[Request]:
        if self._generation is None:  # bred just as it is due, so that the learner in it is fresh
            self._generation = self._breed(slots)
        generation, sampling = self._generation, self.coupling.member_sampling()
        wanted = generation.tournament.next_episodes()
        players = {row: self._player(generation, row) for row in dict(wanted)}  # one object acts in one pass
        trial = partial(self._league.trial, self.side.index, sampling=sampling)
        return [Request(trial(players[row], seed), self._source(row), row) for row, seed in wanted]

    def forget(self) -> None:
        """The generation starts again."""
        if (old := self._generation) is not None:
            tournament = Tournament.of(len(self.genomes), old.tournament.seed, old.tournament.enough)
            self._generation = Generation(tournament, old.host, old.learner, behaviors=[[] for _ in self.genomes])
        if self.behaviors is not None and self.behaviors.mix is not None:
            self.behaviors.mix.forget_record()

    def _breed(self, slots: float) -> Generation:
        genomes, learner = self.coupling.ask()
        self.genomes = genomes.cpu().numpy()
        seed = seeds.derive(self.evolver.seed, "fitness", self.evolver.generation)
        tournament = Tournament.of(len(genomes), seed, self._enough(int(slots / len(genomes))))
        return Generation(tournament, self.coupling.host(), learner, behaviors=[[] for _ in genomes])

    def _enough(self, to_fill_slots: int) -> Enough:
        """For a fitness. Where seeds have never changed a return, a second episode would say nothing."""
        episodes, brief = self.config.evolution.episodes, self.config.evaluation
        if episodes != "auto":
            return Enough(max(episodes, to_fill_slots), steps=0)
        may_vary = self.side.champion.seeds_matter or not self.evolver.generation
        return Enough(max(1, to_fill_slots), brief.brief_steps * may_vary, most_episodes=brief.episodes)

    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        generation = self._generation
        assert generation is not None
        for (job, counted_as, row), episode, ids in outcomes:
            generation.tournament.record(row, job, episode, self.side.agents, report.steps)
            self.coupling.remember(row, ids)
            if self.behaviors is not None:
                generation.behaviors[row] += self.behaviors.describe(episode)
            if counted_as == "island" and not self.coupling.shares_all_episodes:
                generation.withheld.append((row, episode))
        generation.withheld = [(row, e) for row, e in generation.withheld if self._may_beat_learner(generation, row)]
        if generation.tournament.is_over:
            self._conclude(generation, report)

    def _may_beat_learner(self, generation: Generation, row: int) -> bool:
        results = generation.tournament.results[row]
        return generation.tournament.enough.missing(results) > 0 or self.side.records.beats_learner(
            mean_return(results)
        )

    def _conclude(self, generation: Generation, report: RoundReport) -> None:
        results = generation.tournament.results
        fitness = np.array([mean_return(own) for own in results])
        for row, own in enumerate(results):
            self.side.champion.note_variety(own)
            if generation.learner is not None and self.coupling.is_injected(row):
                note_learner(self.side, generation.learner, own, self._exploration.steps, report)
        for row, episode in generation.withheld:
            if self._may_beat_learner(generation, row):
                self.coupling.remember(row, self._store([episode]))
        self._nominate(generation, fitness)
        lengths = np.array([fmean(result.steps for result in of_member) for of_member in results])
        scores, behaviors = self.behaviors.score(fitness, generation.behaviors) if self.behaviors else (None, None)
        self.evolver.tell(fitness, scores, behaviors, lengths)
        self._generation, self._turn_ends_at = None, self.steps
        self._generation_steps = sum(result.steps for own in results for result in own)
        report.generations.append(row_of_generation := self._row(fitness, report.steps))
        for name in "best_fitness", "mean_fitness", "diversity", "coverage", "qd_score":
            if name in row_of_generation:
                report.metrics[self.side.column(name)] = row_of_generation[name]

    def _nominate(self, generation: Generation, fitness: np.ndarray) -> None:
        """The fittest is the best of many, so it only earns fresh episodes: if it seems a champion or a record."""
        champion = self.side.champion
        best = int(ranking(fitness)[0])
        if math.isnan(fitness[best]) or self.coupling.is_injected(best):
            return
        player = self._player(generation, best)
        is_promising = not fitness[best] <= champion.mean or self.side.records.beats_everyone(fitness[best])
        if is_promising and not any(player.equals(finalist.player) for finalist in champion.finalists):
            champion.challenger = Contender(player, self._source(best), self.coupling.ancestry(best))

    def note_challenge(self, challenger: Contender) -> None:
        """A member has played again. Only that return can set a record."""
        if challenger.source != "start" and self.side.records.note_population(challenger.mean, self.steps):
            self.coupling.offer_to_learner(challenger)

    def _player(self, generation: Generation, row: int) -> Player:
        if generation.learner is not None and self.coupling.is_injected(row):
            return generation.learner.player
        return generation.host.with_weights(self.genomes[row])

    def _source(self, row: int) -> str:
        return "island" if self.coupling.is_island(row) else "population"

    def _row(self, fitness: np.ndarray, steps: int) -> TableRow:
        """For generations.csv."""
        known = fitness[~np.isnan(fitness)]
        if not len(known):
            known = np.array([math.nan])
        return {
            "steps": steps,
            "side": self.side.name,
            "population": "population",
            "generation": self.evolver.generation,
            "best_fitness": float(known.max()),
            "mean_fitness": float(known.mean()),
            "worst_fitness": float(known.min()),
            **self.evolver.report,
            **(self.behaviors.report() if self.behaviors else {}),
            "champion_source": self.side.champion.holder().source,
        }

    def state_dict(self) -> dict[str, Any]:
        generation = self._generation and {
            "tournament": vars(self._generation.tournament),
            "host": self._generation.host,
            "learner": self._generation.learner and vars(self._generation.learner),
            "behaviors": self._generation.behaviors,
            "withheld": [[row, episode.state_dict()] for row, episode in self._generation.withheld],
        }
        return super().state_dict() | {"generation": generation}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        saved = state["generation"]
        self._generation = saved and Generation(
            Tournament.from_state(saved["tournament"]),
            Player.from_state(saved["host"]),
            saved["learner"] and Contender.from_state(saved["learner"]),
            saved["behaviors"],
            [(row, Episode.from_state(episode)) for row, episode in saved["withheld"]],
        )
