"""All of a run's state: its parts, and its two phases. The warm-up comes first, and then the loop."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from erl.collect.collector import EnvFacts
from erl.config.schema import Change, Config
from erl.learners.learner import RewardScale
from erl.learners.methods import build_learner
from erl.nets.rescaling import in_scales
from erl.nets.team import TeamNetwork
from erl.play import Normaliser
from erl.replay.hindsight import Judge
from erl.state import Decoder, Saved, Stateful, encode
from erl.training.champion import Champion, Side, champions
from erl.training.coupling import RANDOM_ORIGIN, TRAINED_ORIGIN, Coupling
from erl.training.curriculum import Curriculum
from erl.training.duel import Contender
from erl.training.evaluation import Evaluation
from erl.training.exploration import Exploration, WarmUp
from erl.training.health import Health
from erl.training.league import League
from erl.training.learning import Learning
from erl.training.loop import Loop, Play
from erl.training.population import Population
from erl.training.schedule import Schedule, Turns
from erl.training.shares import Records
from erl.training.source import RoundReport, TableRow
from erl.training.store import Store
from erl.training.teaching import Teaching

Resolve = Callable[["Training"], Config]
"""Gives the config with a value for each `auto`, once the warm-up has ended."""


class Training(Stateful):
    """Every part is built at once, so that a mistake in the config shows before any step is played."""

    store: Saved[Store]
    health: Saved[Health]
    league: Saved[League]
    curriculum: Saved[Curriculum]
    is_warming_up: Saved[bool]

    def round(self, play: Play, steps_left: float) -> RoundReport:
        before = [side.champion.measured for side in self.sides]
        report = self.loop.round(play, steps_left)
        self._rescale()
        if self.is_warming_up and self._warm_up.is_over:
            self._end_warm_up()

        for side, earlier in zip(self.sides, before, strict=True):
            champion = side.champion.measured
            if champion is not None and champion.episodes and champion is not earlier:
                report.champions.append(side.champion_row(champion, self.steps))
        report.metrics |= self.progress()

        self._move_on()  # to the next lesson, and to stronger opponents
        self.loop.schedule.plan(self.steps)  # a population injects the learner, and asks its evolver for a generation
        self.loop.is_mid_round = False
        return report

    def __init__(self, config: Config, network: TeamNetwork, facts: EnvFacts, judge: Judge | None = None) -> None:
        """`network` holds the weights to start from, and the learner trains it."""
        self.config, self.network, self.facts, self.blueprint = config, network, facts, network.blueprint
        self.resolve: Resolve = lambda _: self.config.for_task(facts.spec, facts.slots, self.store.lengths)
        self.store = Store(config, self.blueprint, facts, network.genome.device, judge)
        self.replay = self.store.replay
        if config.starts_trained or not config.rollout.normalises(network.spec):
            self.store.scales.fixed_normaliser = network.normaliser
        self.health = Health()
        self.league = League(config.self_play, self.blueprint, config.learner)
        self.curriculum = Curriculum(config.curriculum)
        self.steps_by_source: Counter[str] = Counter()

        trained = [name for name in self.blueprint.sides if name not in self.blueprint.fixed]
        self.sides = [self._side(index, name) for index, name in enumerate(trained)]
        self.learning: Learning | None = None
        if config.learner.enabled:
            self.learning = Learning(build_learner(config.learner, network, config.seed), self.replay, config)
        can_pause = facts.can_pause and self.blueprint.window == 1  # a memory would be lost at each pause
        can_pause &= not (self.league.is_game or network.spec.turn_based)  # and so would a game's opponent
        late_rewards = self.store.late_rewards
        self.exploration = Exploration(config, self.sides, self.league, self.learning, late_rewards, can_pause)
        self.populations = [self._population(side) for side in self.sides if config.evolution.pop_size]
        self.evaluations = [self._evaluation(side) for side in self.sides]
        self._aim()

        self.is_warming_up = True
        self._warm_up = WarmUp(config, self.sides, self.league)
        self.loop = self._loop(Schedule([], self._warm_up, facts.slots, self._turns()))
        self.loop.schedule.plan(self.steps)

    def _side(self, index: int, name: str) -> Side:
        is_trained = self.config.starts_trained
        start = Contender(self.network.player(index), "start", [TRAINED_ORIGIN if is_trained else RANDOM_ORIGIN])
        champion = Champion(start, is_trained, partial(self._latest_learner, index))
        return Side(index, name, self.blueprint.sides[name], champion, Records(self.config.evolution.record_margin))

    def _latest_learner(self, side: int) -> Contender | None:
        return self.loop.learning.contender(side, self.steps) if self.loop.learning else None

    def _population(self, side: Side) -> Population:
        coupling = Coupling(self.config, side, self.network, self.replay, self.learning)
        return Population(self.config, side, len(self.sides), self.league, coupling, self.exploration)

    def _evaluation(self, side: Side) -> Evaluation:
        teaching = None
        if self.populations:
            teaching = Teaching(self.populations[side.index], self.learning, self.exploration)
        return Evaluation(self.config, side, len(self.sides), self.league, self.exploration, teaching)

    def _loop(self, schedule: Schedule, learning: Learning | None = None) -> Loop:
        return Loop(self.store, self.health, self.league, self.sides, self.steps_by_source, schedule, learning)

    def _turns(self) -> Turns | None:
        if not self.facts.takes_turns:
            return None
        stretch = self.learning.learner.stretch if self.learning else 0
        needs_wholes = any(own.behaviors or not own.coupling.shares_all_episodes for own in self.populations)
        round_steps = max(self.config.rollout.round_steps, stretch)
        return Turns(self.facts.slots, round_steps, self.learning is not None, needs_wholes, self._needs_wholes)

    def _needs_wholes(self) -> bool:
        """An on-policy learner can't wait for an episode's end, only to see whether its reward is to be spread."""
        can_wait = self.learning is None or not self.learning.learner.stretch
        return self.store.needs_whole_episodes or (can_wait and self.store.late_rewards.is_spreading)

    @property
    def steps(self) -> int:
        return self.steps_by_source.total()

    @property
    def can_be_saved(self) -> bool:
        return not self.loop.is_mid_round

    @property
    def reached(self) -> Contender | None:
        """Whoever has borne out `target_return`."""
        return self.evaluations[0].reached

    def best(self) -> list[Contender]:
        """Each side's champion, or whoever has reached the target."""
        return [own.reached or own.champion.current() for own in self.evaluations]

    def progress(self) -> TableRow:
        """The columns of metrics.csv that always have a value."""
        steps = self.steps_by_source
        return {
            **(self.learning.metrics if self.learning else {}),
            "steps": self.steps,
            "population_steps": steps["population"] + steps["island"],
            "generation": self.populations[0].evolver.generation if self.populations else 0,
            "updates": self.learning.updates if self.learning else 0,
            "island_steps": steps["island"],
            "trial_steps": steps["trial"],
            "faults": self.health.faults,
            **{side.column("champion_return"): side.champion.mean for side in self.sides},
            **({"rating": self.league.rating} if self.league.is_game else {}),
            **({"lesson": self.curriculum.lesson} if self.curriculum.values else {}),
        }

    def reconfigure(self, config: Config) -> None:
        """Go on with other settings. Only those that `erl.config.changes` allows may differ."""
        self.config = self.exploration.config = self._warm_up.config = config
        self.league.learner = config.learner
        for population in self.populations:
            population.config = population.coupling.config = config
        if self.learning is not None:
            self.learning.reconfigure(config)

    def follow(self, earlier: "Training") -> None:
        """Take the place of one that had other sides. Its steps still count, and its lesson goes on."""
        self.steps_by_source.update(earlier.steps_by_source)
        self.health.load_state_dict(earlier.health.state_dict())
        self.curriculum = earlier.curriculum
        self._aim()

    def change_env(self, number: int, change: Change) -> None:
        """Take the env's values from the config's change with that number, unless it has done so."""
        if self.curriculum.take(number, change):
            self._begin_lesson()
            self.loop.schedule.plan(self.steps)

    def _move_on(self) -> None:
        if self.curriculum.advance(self.steps, self.reached is not None):
            self._begin_lesson()
        if self.league.is_open(self.steps) and not (self.is_warming_up or self.reached):
            self.league.admit(champions(self.sides), self.steps)
            for side in self.sides:
                side.records.forget()

    def _begin_lesson(self) -> None:
        self.loop.schedule.start_afresh()
        self._aim()

    def _aim(self) -> None:
        self.evaluations[0].aim_at(self.curriculum.target(self.config.target_return))

    def _rescale(self) -> None:
        if self.learning is not None and self.store.scales.fixed_normaliser is None:
            self.network.scale_pixels(self.store.scales.pixel_scales())
        self._normalise_with(self.store.scales.normaliser())

    def _normalise_with(self, normaliser: Normaliser) -> None:
        self.network.normalise_with(normaliser)
        if self.loop.learning is not None:
            self.loop.learning.learner.rescale(normaliser, self._reward_scale())

    def _reward_scale(self) -> RewardScale:
        """A constant in the rewards matters only where an agent's steps may vary, as those of hindsight's copies do."""
        lengths, scales = self.store.lengths, self.store.scales
        matters = lengths.ends_early or self.config.replay.hindsight or self.facts.spec.turn_based
        is_centred = getattr(self.config.learner, "centre_rewards", False) and not matters
        centre = scales.reward_centre if is_centred else 0.0
        is_continuing = not (matters or lengths.have_terminated)
        return RewardScale(scales.reward_scale(centre), centre, lengths.mean_horizon, is_continuing)

    def _enter_loop(self) -> None:
        self.is_warming_up = False
        self.reconfigure(self.resolve(self))
        sources = [*self.evaluations, *self.populations]
        self.loop = self._loop(Schedule(sources, self.exploration, self.facts.slots, self._turns()), self.learning)
        if self.learning is not None:
            self.learning.learner.begin()

    def _end_warm_up(self) -> None:
        """A trained start has played in the scales that it came with. Now it is converted, if it can be."""
        longest_episode = self.loop.schedule.longest_episode
        self._enter_loop()
        self.loop.is_mid_round, self.loop.schedule.longest_episode = True, longest_episode
        self.exploration.take_over(self._warm_up)
        config, scales, starts = self.config, self.store.scales, [side.champion.start.player for side in self.sides]
        if config.starts_trained and config.rollout.normalises(self.network.spec) and self.blueprint.can_be_rescaled:
            scales.fixed_normaliser = None
        scales.fix_reward_centre()
        self._rescale()
        if self.learning is not None:
            self.learning.count(self.steps)
        if config.starts_trained:
            for side, start in enumerate(starts):
                self.network.load(side, in_scales(start, self.blueprint, side, self.network.normaliser))
            if self.learning is not None:
                self.learning.start_from(starts)
        if config.rollout.scales == "warm-up":
            scales.freeze()
        for population in self.populations:
            population.coupling.begin(self.network)
        self._count_earlier_shares()

    def _count_earlier_shares(self) -> None:
        """What duels and populations had before the sides changed is not owed to them again."""
        steps, sides = self.steps_by_source, len(self.sides)
        for evaluation in self.evaluations:
            evaluation.steps = steps["trial"] // sides
        for population in self.populations:
            population.steps = (steps["population"] + steps["island"]) // sides

    def state_dict(self) -> dict[str, Any]:
        """All but the replay's rows."""
        starts = [side.champion.start for side in self.sides]
        rest = {"steps": dict(self.steps_by_source), "normaliser": self.network.normaliser, "starts": starts}
        return super().state_dict() | encode(rest | {"loop": self.loop})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.curriculum.recall(self.config.changes)
        self.steps_by_source.update(state["steps"])
        for side, start in zip(self.sides, Decoder().decode(list[Contender], state["starts"]), strict=True):
            side.champion.start = start
            side.champion.incumbent = side.champion.incumbent and start
        if not self.is_warming_up:
            self._enter_loop()
        self.loop.load_state_dict(state["loop"])
        self._aim()
        self._normalise_with(Decoder().decode(Normaliser, state["normaliser"]))
        if not self.loop.schedule.planned:
            self.loop.schedule.plan(self.steps)
