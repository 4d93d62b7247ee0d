"""The algorithm: all of a run's state, and the round that changes it. It does no input or output."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from erl.collect.runner import EnvFacts
from erl.config.schema import Config
from erl.learners.learner import RewardScale
from erl.learners.methods import build_learner
from erl.nets.rescaling import in_scales
from erl.nets.team import TeamNetwork
from erl.play import Batch, Episode, Normaliser, unbundled
from erl.replay import Replay
from erl.replay.lengths import Lengths
from erl.state import Stateful
from erl.training.champion import Champion, Contender, Side, champions
from erl.training.coupling import RANDOM_ORIGIN, TRAINED_ORIGIN, Coupling
from erl.training.curriculum import Curriculum
from erl.training.evaluation import Evaluation
from erl.training.exploration import Exploration
from erl.training.health import Health
from erl.training.league import League
from erl.training.learning import Learning
from erl.training.population import Population
from erl.training.scales import Scales, thinned
from erl.training.schedule import Schedule, Turns
from erl.training.shares import Records
from erl.training.source import Outcome, RoundReport, Source, TableRow, env_numbers, fresh_return

Play = Callable[[Batch, Callable[[], bool]], list[Episode]]
"""Plays a batch of jobs. Meanwhile it calls the given function, until that returns False."""


class Inspector(Stateful):
    """Sees the episodes that are for the learner before they are stored."""

    def inspect(self, episodes: Sequence[Episode]) -> None:
        raise NotImplementedError


class Loop:
    sides: list[Side]
    exploration: Exploration
    schedule: Schedule

    def round(self, play: Play) -> RoundReport:
        """Play the planned jobs while the learner trains, hand each source its episodes, and plan the next jobs."""
        batch = self.schedule.batch(self.config.steps - self.steps, str(self.replay.device))
        episodes = self._to_learn_from(play(batch, self._learn))
        self._inspect(episodes)
        self.can_be_saved = False

        was_warming_up = self.exploration.is_warming_up
        before = [side.champion.measured for side in self.sides]
        played = self._count_and_store(episodes)
        report = RoundReport(self.steps, self._round_metrics(played))
        self._rate(played)
        self._teach(played)
        for source, outcomes in self.schedule.settle(played).items():
            source.record(outcomes, report)  # a population tells its evolver, and an evaluation finds the champion
        self._rescale()
        if was_warming_up and not self.exploration.is_warming_up:
            self._end_warm_up()

        for side, earlier in zip(self.sides, before, strict=True):
            if (champion := side.champion.measured) not in (earlier, None):
                report.champions.append(side.champion_row(champion, self.steps))
        report.metrics |= self.progress()

        self._move_on()  # to the next lesson, and to stronger opponents
        self.schedule.plan(self.steps)  # a population injects the learner, and asks its evolver for a generation
        self.can_be_saved = True
        return report

    def __init__(self, config: Config, network: TeamNetwork, facts: EnvFacts) -> None:
        """`network` holds the weights to start from, and the learner trains it."""
        self.config = config
        self.slots = slots = facts.slots
        self.network = network
        self.blueprint = network.blueprint
        self.replay = Replay(network.spec, config.replay, network.genome.device)
        self.health = Health(one_side=len(self.blueprint.seats) == 1)
        self.league = League(config.self_play, self.blueprint)
        self.curriculum = Curriculum(config.curriculum)
        self.inspectors: dict[str, Inspector] = {}
        """By their names in a checkpoint."""
        self.on_warmed_up: Callable[[], None] = lambda: None
        """Called once the settings on `auto` have their values. It may still `reconfigure` them."""
        self.lengths = Lengths(config.rollout.max_episode_steps or facts.time_limit)
        self.scales = Scales(self.blueprint)
        if config.init_from or not config.rollout.normalise_observations:
            self.scales.fixed_normaliser = network.normaliser
        self.steps_by_source: Counter[str] = Counter()
        self.can_be_saved = True
        """The planned jobs are part of the state, so only the second half of a round leaves it incomplete."""

        trained = [name for name in self.blueprint.sides if name not in self.blueprint.fixed]
        self.sides = [self._side(index, name) for index, name in enumerate(trained)]
        self.learning: Learning | None = None
        if config.learner.enabled:
            self.learning = Learning(build_learner(config.learner, network, config.seed), self.replay, config)
            if config.init_from:
                self.learning.start_from([side.champion.start.player for side in self.sides])
        can_pause = facts.can_pause and self.blueprint.window == 1  # a memory would be lost at each pause
        can_pause &= not (self.league.is_game or network.spec.turn_based)  # and so would a game's opponent
        self.exploration = Exploration(config, self.sides, self.league, self.learning, can_pause)
        self.populations = [self._population(side) for side in self.sides if config.evolution.pop_size]
        self.evaluations = [self._evaluation(side) for side in self.sides]
        turns = self._turns(slots) if facts.takes_turns else None
        self.schedule = Schedule([*self.evaluations, *self.populations], self.exploration, slots, turns)
        self._aim()
        self.schedule.plan(self.steps)

    def _side(self, index: int, name: str) -> Side:
        config = self.config
        start = Contender(self.network.player(index), "start", [TRAINED_ORIGIN if config.init_from else RANDOM_ORIGIN])
        champion = Champion(config.evaluation, start, partial(self._latest_learner, index))
        champion.challenger = start if config.init_from else None
        return Side(index, name, self.blueprint.sides[name], champion, Records(config.evolution.record_margin))

    def _latest_learner(self, side: int) -> Contender | None:
        return self.learning.contender(side, self.steps) if self.learning else None

    def _population(self, side: Side) -> Population:
        coupling = Coupling(self.config, side, self.network, self.replay, self.learning)
        return Population(self.config, side, len(self.sides), self.league, coupling, self.exploration, self.store)

    def _evaluation(self, side: Side) -> Evaluation:
        on_challenge = self.populations[side.index].note_challenge if self.populations else lambda _: None
        return Evaluation(self.config, side, len(self.sides), self.league, self.exploration, on_challenge)

    def _turns(self, slots: int) -> Turns:
        round_steps = max(self.config.rollout.round_steps, self.learning.learner.stretch if self.learning else 0)
        needs_wholes = any(own.behaviors or not own.coupling.shares_all_episodes for own in self.populations)
        needs_wholes |= self.config.replay.hindsight or self.blueprint.window > 1
        needs_wholes |= self.config.replay.spread_late_rewards and self.learning is not None
        return Turns(slots, round_steps, self.learning is not None, whole_jobs=needs_wholes)

    @property
    def steps(self) -> int:
        return self.steps_by_source.total()

    def reconfigure(self, config: Config) -> None:
        """Go on with other settings. Only those that `erl.config.changes` allows may differ."""
        self.config = self.exploration.config = config
        for population in self.populations:
            population.config = population.coupling.config = config
        if self.learning is not None:
            self.learning.reconfigure(config)

    @property
    def env_values(self) -> dict[str, Any]:
        return self.curriculum.values(self.config.changes)

    def follow_changes(self) -> None:
        """Take the env's values from those of the config's `changes` that are due."""
        if self.curriculum.follow(self.config.changes, self.steps):
            self._begin_lesson()
            self.schedule.plan(self.steps)

    def store(self, episodes: Sequence[Episode], own: Sequence[bool] = ()) -> list[tuple[int, int]]:
        """Put episodes in the replay memory, and return their ids. `own` marks the learner's; by default none is."""
        self.lengths.add(episodes)
        self.scales.add([thinned(episode) for episode in episodes])
        return self.replay.add(episodes, own or [False] * len(episodes))

    def best(self) -> list[Contender]:
        """Each side's champion, or whoever has reached the target."""
        return [own.reached or side.champion.holder() for own, side in zip(self.evaluations, self.sides, strict=True)]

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
            **({"lesson": self.curriculum.lesson} if self.env_values else {}),
        }

    def _to_learn_from(self, episodes: Sequence[Episode]) -> list[Episode]:
        owners = zip(self.schedule.owners(episodes), episodes, strict=True)
        from_any_player = self.config.learner.learns_from_any_player
        return [self.league.to_learn_from(request.job, episode, from_any_player) for (_, request), episode in owners]

    def _round_metrics(self, played: Sequence[Outcome]) -> TableRow:
        """Without the env's numbers where only members played, which would be spikes in the learner's curves."""
        shows_numbers = self.schedule.learner_plays or self.learning is None
        return fresh_return(played, self.sides[0].agents) | (env_numbers(played) if shows_numbers else {})

    def _rate(self, played: Sequence[Outcome]) -> None:
        for request, episode, _ in played:
            for game in unbundled([episode]) if request.counted_as in ("explore", "trial") else ():
                self.league.rate(request.job, game)

    def _move_on(self) -> None:
        if self.curriculum.advance(self.steps, self.evaluations[0].reached is not None):
            self._begin_lesson()
        if self.league.is_open(self.steps) and not (self.exploration.is_warming_up or self.evaluations[0].reached):
            self.league.admit(champions(self.sides), self.steps)
            self.schedule.start_afresh(self.evaluations)

    def _begin_lesson(self) -> None:
        self.schedule.start_afresh([*self.evaluations, *self.populations, self.exploration])
        self._aim()

    def _aim(self) -> None:
        self.evaluations[0].target = self.curriculum.target(self.config.target_return)

    def _inspect(self, episodes: Sequence[Episode]) -> None:
        """An ErlError from here still lets the run be saved."""
        self.health.inspect(episodes)
        owners = zip(episodes, self.schedule.owners(episodes), strict=True)
        for_learner = [episode for episode, (source, _) in owners if self._is_for_learner(source)]
        for inspector in self.inspectors.values():
            inspector.inspect(for_learner)
        for population in self.populations:
            if population.behaviors is not None:
                population.behaviors.inspect(episodes)

    def _is_for_learner(self, source: Source) -> bool:
        return source is self.exploration or self.learning is None or self.learning.takes_all_episodes

    def _learn(self) -> bool:
        """Only in rounds whose steps count for it, so that the rounds between them can't change what it learns."""
        if self.learning is None or self.exploration.is_warming_up:
            return False
        return (self.schedule.learner_plays or self.learning.takes_all_episodes) and self.learning.update()

    def _count_and_store(self, episodes: Sequence[Episode]) -> list[Outcome]:
        owners = self.schedule.owners(episodes)
        for (source, request), episode in zip(owners, episodes, strict=True):
            source.steps += episode.steps
            self.steps_by_source[request.counted_as] += episode.steps
        kept = [k for k, (source, _) in enumerate(owners) if self._is_for_learner(source)]
        stored = self.store([episodes[k] for k in kept], [owners[k][1].counted_as == "explore" for k in kept])
        ids = {k: [own] for k, own in zip(kept, stored, strict=True)}
        if self.learning is not None:
            self.learning.count(sum(episodes[k].steps for k in kept))
        return [Outcome(owners[k][1], episode, ids.get(k, [])) for k, episode in enumerate(episodes)]

    def _teach(self, played: Sequence[Outcome]) -> None:
        """An on-policy learner trains here, so that the next jobs get its latest weights."""
        if self.learning is not None:
            self.learning.observe(played)
            if self.learning.learner.diverged and not self.learning.given_up:
                self.learning.restart(champions(self.sides), self.steps)

    def _rescale(self) -> None:
        self._normalise_with(self.scales.normaliser())

    def _normalise_with(self, normaliser: Normaliser) -> None:
        self.network.normalise_with(normaliser)
        if self.learning is not None:
            self.learning.learner.rescale(normaliser, self._reward_scale())

    def _reward_scale(self) -> RewardScale:
        """A constant in the rewards matters only where an episode can end early, as hindsight's copies may."""
        matters = self.lengths.ends_early or self.config.replay.hindsight
        is_centred = getattr(self.config.learner, "centre_rewards", False) and not matters
        centre = self.scales.reward_centre if is_centred else 0.0
        is_continuing = not (matters or self.lengths.have_terminated)
        return RewardScale(self.scales.reward_scale(centre), centre, self.lengths.mean_horizon, is_continuing)

    def _end_warm_up(self) -> None:
        """A trained start has played in the scales that it came with. Now it is converted, if it can be."""
        self.reconfigure(self.config.for_task(self.network.spec, self.slots, self.lengths))
        config, starts = self.config, [side.champion.start.player for side in self.sides]
        if config.init_from and config.rollout.normalise_observations and not self.blueprint.beyond_kernels:
            self.scales.fixed_normaliser = None
        self.scales.fix_reward_centre()
        self._rescale()
        if config.init_from:
            for side, start in enumerate(starts):
                self.network.load(side, in_scales(start, self.blueprint, side, self.network.normaliser))
            if self.learning is not None:
                self.learning.start_from(starts)
        self.on_warmed_up()
        if config.rollout.scales == "warm-up":
            self.scales.freeze()
        for population in self.populations:
            population.coupling.begin(self.network)
        if self.learning is not None:
            self.learning.begin()

    def state_dict(self) -> dict[str, Any]:
        """All but the replay's rows."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return parts | {"steps": dict(self.steps_by_source), "normaliser": self.network.normaliser}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.steps_by_source = Counter(state["steps"])
        self._aim()
        self._normalise_with(Normaliser(*state["normaliser"]))
        if not self.schedule.planned:
            self.schedule.plan(self.steps)

    def _parts(self) -> dict[str, Any]:
        parts = {
            "replay": self.replay,
            "scales": self.scales,
            "lengths": self.lengths,
            "health": self.health,
            "schedule": self.schedule,
            "league": self.league,
            "curriculum": self.curriculum,
            "learning": self.learning,
            **self.inspectors,
            **{source.key: source for source in [self.exploration, *self.evaluations, *self.populations]},
        }
        return {name: part for name, part in parts.items() if part is not None}
