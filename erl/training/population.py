"""An evolver as a source: ask for a generation, play it when it is its turn, and tell the evolver the fitness."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

import numpy as np

from erl import seeds
from erl.config.schema import Config
from erl.evolution.evolver import Evolver, ranking
from erl.play import Played, Player
from erl.state import Saved
from erl.training.behavior import Behaviors
from erl.training.champion import Side
from erl.training.coupling import Coupling
from erl.training.duel import Contender, Score
from erl.training.fitness import Enough, Trials
from erl.training.league import League
from erl.training.shares import guaranteed_share, is_populations_turn
from erl.training.source import Outcome, Request, RoundReport, Situation, Source, TableRow

_MOST_CATCHING_UP = 4
"""Times its share of the slots."""


@dataclass
class Generation:
    trials: Trials
    host: Player
    """Members play with its encoder and scales."""
    learner: Contender | None
    """The learner's actor, if it was injected."""
    behaviors: list[list[list[float]]]


class Population(Source):
    genomes: Saved[np.ndarray]
    coupling: Saved[Coupling]
    behaviors: Saved[Behaviors | None]
    _generation: Saved[Generation | None]
    _generation_steps: Saved[int]
    _turn_ends_at: Saved[int]
    _learner_steps: Saved[int]

    def __init__(
        self, config: Config, side: Side, sides: int, league: League, coupling: Coupling, exploration: Source
    ) -> None:
        self.side = side
        self.coupling = coupling
        is_described = config.novelty.enabled or self.evolver.needs_behaviors
        self.behaviors = Behaviors(config.novelty, coupling) if is_described else None
        self.genomes = np.zeros((0, self.evolver.arch.size), np.float32)
        """[P, D]: the generation that is playing, or else the last one that did."""
        self.config = config
        self._sides, self._league = sides, league
        self._exploration = exploration
        self._generation = None
        self._generation_steps = 0  # of the last one
        self._turn_ends_at = 0  # in its own steps
        self._learner_steps = 0  # as the last generation ended

    @property
    def evolver(self) -> Evolver:
        return self.coupling.evolver

    def plan(self, now: Situation) -> list[Request]:
        """With no learner waiting it plays all that it has. Else it plays a turn, which may end within a generation."""
        if not self.coupling.learner_can_improve:
            return self._requests(episodes=now.free_slots)
        settings = self.config.evolution
        if self.steps >= self._turn_ends_at:
            if not self._is_its_turn(now):
                return []
            self._turn_ends_at = self.steps + settings.turn_steps * now.slots
        most = math.ceil((self._turn_ends_at - self.steps) / now.longest_episode)
        return self._requests(self._episodes_for_share(now))[:most]

    def _is_its_turn(self, now: Situation) -> bool:
        settings, records = self.config.evolution, self.side.records
        if settings.step_share == "alternate":
            return self._exploration.steps > self._learner_steps
        if not self.steps and not self._learner_has_gone_first(now):
            return False
        stall = records.population_stall(self.steps) + min(self._generation_steps or math.inf, settings.turn_steps)
        share = self.steps * self._sides / now.steps
        return is_populations_turn(settings, share, int(stall), records.weighted_learner_stall(self._exploration.steps))

    def _learner_has_gone_first(self, now: Situation) -> bool:
        """For about as many steps as the first generation will take, so that a short run is all the learner's."""
        enough = self._enough(to_fill_slots=0)
        each = max(enough.episodes * now.longest_episode, min(enough.steps, enough.most_episodes * now.longest_episode))
        head_start = self.evolver.pop_size * each * (1 - guaranteed_share(self.config.evolution))
        return self._exploration.steps - self.config.exploration.warmup_steps >= head_start

    def _episodes_for_share(self, now: Situation) -> float:
        """How many a generation needs in many slots: its share of them, and more for the steps that it is behind."""
        if now.slots == 1:
            return 0
        share = guaranteed_share(self.config.evolution) / self._sides
        behind = max(0.0, share * now.steps - self.steps) / now.longest_episode
        return share * now.slots + min(behind, _MOST_CATCHING_UP * share * now.slots)

    def _requests(self, episodes: float) -> list[Request]:
        """A new generation has about so many `episodes`, or as many as its fitness needs."""
        if self._generation is None:  # bred just as it is due, so that the learner in it is fresh
            self._generation = self._breed(episodes)
        generation, sampling = self._generation, self.coupling.member_sampling()
        wanted = generation.trials.next_episodes()
        players = {row: self._player(generation, row) for row in dict(wanted)}  # one object acts in one pass
        trial = partial(self._league.trial, self.side.index, sampling=sampling)
        return [Request(trial(players[row], seed), self._source(row), row) for row, seed in wanted]

    def forget(self) -> None:
        """The generation starts again."""
        if (old := self._generation) is not None:
            trials = Trials.of(len(self.genomes), old.trials.seed, old.trials.enough)
            self._generation = Generation(trials, old.host, old.learner, behaviors=[[] for _ in self.genomes])
        if self.behaviors is not None and self.behaviors.mix is not None:
            self.behaviors.mix.forget_record()

    def _breed(self, episodes: float) -> Generation:
        genomes, learner = self.coupling.ask()
        self.genomes = genomes.cpu().numpy()
        seed = seeds.derive(self.evolver.seed, "fitness", self.evolver.generation)
        trials = Trials.of(len(genomes), seed, self._enough(int(episodes / len(genomes))))
        return Generation(trials, self.coupling.host(), learner, behaviors=[[] for _ in genomes])

    def _enough(self, to_fill_slots: int) -> Enough:
        """For a fitness. Where seeds change nothing, a second episode would say nothing."""
        episodes, brief = self.config.evolution.episodes, self.config.evaluation
        if episodes != "auto":
            return Enough(max(episodes, to_fill_slots), steps=0)
        may_vary = self.side.champion.luck.seeds_matter is not False
        return Enough(max(1, to_fill_slots), brief.brief_steps * may_vary, most_episodes=brief.episodes)

    def teaches(self, request: Request, played: Played) -> bool:
        return not self.coupling.is_injected(request.tag) and self.side.is_beyond_learner(request.job, played)

    def inspect(self, played: Sequence[Played]) -> None:
        if self.behaviors is not None:
            self.behaviors.inspect(played)

    def record(self, outcomes: Sequence[Outcome], report: RoundReport) -> None:
        generation = self._generation
        assert generation is not None
        for (job, _, row), played, ids in outcomes:
            generation.trials.scores[row].append(Score.of(job, played, self.side.agents))
            self.coupling.remember(row, ids)
            if self.behaviors is not None:
                generation.behaviors[row] += self.behaviors.describe(played)
        if generation.trials.is_over:
            self._conclude(generation, report)

    def _conclude(self, generation: Generation, report: RoundReport) -> None:
        scores = generation.trials.scores
        fitness = np.array([generation.trials.fitness(row) for row in range(len(scores))])
        for row, of_member in enumerate(scores):
            self.side.champion.luck.note_seeds(of_member)
            if generation.learner is not None and self.coupling.is_injected(row):
                learner = replace(generation.learner, mean=float(fitness[row]), episodes=len(of_member))
                self.side.note_learner(learner, self._exploration.steps, report)
        self._nominate(generation, fitness)
        lengths = np.array([fmean(score.steps for score in of_member) for of_member in scores])
        mixed, behaviors = self.behaviors.score(fitness, generation.behaviors) if self.behaviors else (None, None)
        self.evolver.tell(fitness, mixed, behaviors, lengths)
        self._generation, self._turn_ends_at = None, self.steps
        self._learner_steps = self._exploration.steps
        self._generation_steps = sum(score.steps for of_member in scores for score in of_member)
        report.generations.append(row_of_generation := self._row(fitness, report.steps))
        for name in "best_fitness", "mean_fitness", "diversity", "coverage", "qd_score":
            if name in row_of_generation:
                report.metrics[self.side.column(name)] = row_of_generation[name]

    def _nominate(self, generation: Generation, fitness: np.ndarray) -> None:
        """The fittest is the best of many, so it only earns a duel: if it seems to beat the champion."""
        champion, best = self.side.champion, int(ranking(fitness)[0])
        if math.isnan(fitness[best]) or self.coupling.is_injected(best) or fitness[best] <= champion.mean:
            return
        player = self._player(generation, best)
        if champion.incumbent is None or not player.equals(champion.incumbent.player):
            champion.challenger = Contender(
                player, self._source(best), self.coupling.ancestry(best), float(fitness[best])
            )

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
            "champion_source": self.side.champion.current().source,
        }
