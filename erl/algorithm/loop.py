"""The algorithm: all of a run's state, and the round that changes it. It does no input or output."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from erl.algorithm.allocator import Claims, build_allocator
from erl.algorithm.breeding import RANDOM_ORIGIN, TRAINED_ORIGIN, build_populations
from erl.algorithm.champion import Champion, Contender
from erl.algorithm.checkups import Checkups
from erl.algorithm.confirmation import Confirmation
from erl.algorithm.exploration import Exploration
from erl.algorithm.health import Health
from erl.algorithm.jobs import FreshJobs
from erl.algorithm.learning import Learning
from erl.algorithm.scales import build_scales, thinned
from erl.algorithm.schedule import Asked, EpisodeSchedule, Schedule
from erl.algorithm.side import Side, champions
from erl.algorithm.slot_schedule import SlotSchedule
from erl.algorithm.source import Outcome, Report, Request, Row, Source
from erl.algorithm.states import States
from erl.algorithm.trials import Trials
from erl.algorithm.warm_up import WarmUp
from erl.config.schema import Config
from erl.episode import Episode, Job, Normaliser, Player
from erl.learners.methods import build_learner
from erl.nets.team import TeamNetwork
from erl.replay import Replay
from erl.rollout.batch import Batch

Play = Callable[[Batch, Callable[[], bool]], list[Episode]]
"""Plays a batch of jobs. Meanwhile it calls the given function, until that returns False."""


class Loop:
    def round(self, play: Play) -> Report:
        """Play the planned jobs while the learner trains, hand each source its episodes, and plan the next jobs."""
        episodes = play(self.schedule.batch(self.config.steps - self.steps, str(self.replay.device)), self._learn)
        self.health.inspect(episodes)
        for source in self.sources:
            source.inspect(episodes)
        self.can_be_saved = False

        played = self._store(episodes)
        served = self.schedule.settle(played, self.allocator.shares(), self.sources)
        for source, outcomes in served.items():
            source.record(outcomes)
        self._teach(played)
        self._rescale(episodes)

        report = Report(self.steps)
        for source in served:
            source.conclude(report)  # a population tells its evolver, and trials crown a champion
        self.allocator.observe(report.scores)
        report.metrics |= self.progress() | _env_statistics(episodes)

        self._plan()  # a population injects the learner, and asks its evolver for a generation
        self.can_be_saved = True
        return report

    def __init__(
        self, config: Config, network: TeamNetwork, slots: int = 1, can_pause: bool = False, takes_turns: bool = False
    ) -> None:
        """`network` holds the weights to start from, and the learner trains it. The rest is as in `EnvFacts`."""
        self.config = config
        self.blueprint = network.blueprint
        self.replay = Replay(network.spec, config.replay, network.genome.device)
        self.health = Health(one_side=len(self.blueprint.sides) == 1)
        self.scales = build_scales(config, self.blueprint)
        self.steps_by_source: Counter[str] = Counter()
        self.can_be_saved = True
        """The planned jobs are part of the state, so only the second half of a round leaves it incomplete."""

        origin = TRAINED_ORIGIN if config.init_from else RANDOM_ORIGIN
        self.sides = [
            Side(index, name, agents, Champion(network.player(index), origin))
            for index, (name, agents) in enumerate(self.blueprint.sides.items())
        ]
        self.learning: Learning | None = None
        if config.learner.enabled:
            self.learning = Learning(build_learner(config.learner, network, config.seed), self.replay, config)
            if config.init_from:
                self.learning.start_from(champions(self.sides), steps=config.exploration.warmup_steps)
        self.network = self.learning.learner.averaged if self.learning else network
        """Whose encoder the main population plays with."""
        self._update_part = min(1.0, (config.rollout.update_slots or slots) / slots)
        self._add_sources(slots, can_pause, takes_turns)
        self._plan()

    def _add_sources(self, slots: int, can_pause: bool, takes_turns: bool) -> None:
        config, sides, learning = self.config, self.sides, self.learning
        self._jobs = FreshJobs(config.seed, config.exploration)
        self._warm_up = WarmUp(config, sides, self._jobs, self._warm_up_players, on_end=self._begin_learning)
        is_forgetful = self.blueprint.window == 1  # a memory would be lost at each pause
        self._exploration = Exploration(self._jobs, sides, learning, can_pause and is_forgetful)
        self.confirmation = Confirmation(config.target_return, sides, self._jobs)
        states = States(self.replay, self.network)
        self.populations = [
            build_populations(config, side, sides, states, learning, self._exploration) for side in sides
        ]
        """For each side."""
        self.schedule: Schedule = EpisodeSchedule(config.rollout.round_steps, learning is None, self._exploration)
        if takes_turns:
            is_described = any(population.behaviors for own in self.populations for population in own)
            needs_wholes = is_described or config.replay.hindsight or not is_forgetful
            round_steps = max(config.rollout.round_steps, learning.learner.stretch if learning else 0)
            self.schedule = SlotSchedule(round_steps, learning is None, slots, needs_wholes)

        is_contest = bool(learning and self.populations[0] and config.evolution.step_share == "auto")
        claims = [self._claims(side, is_contest) for side in sides]
        urgent = [self._warm_up, self.confirmation]
        self.allocator = build_allocator(config.evolution, urgent, claims, self.schedule.spent)
        self.sources: list[Source] = [*urgent, self._exploration]
        for own in claims:
            self.sources += [own.trials, *own.checkups, *own.populations]

    def _claims(self, side: Side, is_contest: bool) -> Claims:
        populations = self.populations[side.index]
        trials = Trials(side, self.sides, self._jobs, self.learning, self.config.evolution.trial_share != "auto")
        checkups = Checkups(side, self.sides, [self._exploration, *populations], self.schedule.spent, self.config.seed)
        return Claims(
            self._exploration if self.learning else None, populations, trials, [checkups] if is_contest else []
        )

    @property
    def steps(self) -> int:
        return self.steps_by_source.total()

    def preload(self, episodes: Sequence[Episode]) -> None:
        """Store recorded episodes. No env played them, so they are not counted as steps."""
        self.replay.add(episodes, [False] * len(episodes))
        self.scales.add(episodes)

    def best(self) -> list[Contender]:
        """For each side, the best player that the training episodes so far speak for. It is what a run saves."""
        if self.confirmation.reached:
            return [side.champion.holder for side in self.sides]
        if self.learning is None or self.learning.learner.diverged:
            return [side.champion.best(None) for side in self.sides]
        learners = [self.learning.contender(side.index, self.steps) for side in self.sides]
        is_random = self.learning.updates and not self.config.init_from  # a champion, until its first trial ends
        choose = Champion.best_trained if is_random else Champion.best
        return [choose(side.champion, learner) for side, learner in zip(self.sides, learners, strict=True)]

    def progress(self) -> Row:
        """The columns of metrics.csv that always have a value."""
        steps = self.steps_by_source
        return {
            **(self.learning.figures if self.learning else {}),
            "steps": self.steps,
            "population_steps": steps["population"] + steps["island"],
            "generation": sum(population.evolver.generation for population in self.populations[0]),
            "updates": self.learning.updates if self.learning else 0,
            "island_steps": steps["island"],
            "trial_steps": steps["trial"],
            "checkup_steps": steps["checkup"],
            "faults": self.health.faults,
            **{side.column("champion_return"): side.champion.holder.mean for side in self.sides},
        }

    def _plan(self) -> None:
        filler = self._warm_up if self._warm_up.active else self._exploration
        self.schedule.plan(self.allocator.shares(), self.steps, filler)

    def _learn(self) -> bool:
        return self.learning is not None and not self._warm_up.active and self.learning.update(self.steps)

    def _teach(self, played: Sequence[tuple[Source, Outcome]]) -> None:
        """An on-policy learner trains here, so that the next jobs get its latest weights."""
        if self.learning is not None:
            self.learning.observe([outcome for _, outcome in played], self.steps)
            self.learning.mend(champions(self.sides), self.steps)
            self.learning.follow([side.champion.holder for side in self.sides], self.steps)

    def _store(self, episodes: Sequence[Episode]) -> list[tuple[Source, Outcome]]:
        """Put the episodes in the replay memory, count their steps, and pair each with the source that asked for it."""
        asked = [self.schedule.asked_for(episode) for episode in episodes]
        stored_at = self.replay.add(episodes, [request.by_learner for _, request in asked])
        played = []
        for (source, request), episode, ids in zip(asked, episodes, stored_at, strict=True):
            self.steps_by_source[source.name] += episode.steps
            played.append((source, Outcome(request, episode, ids)))
        if self.learning is not None:
            idleness = 1 - self.allocator.effort(self._exploration) * self._update_part
            self.learning.idle_steps += idleness * sum(episode.steps for episode in episodes)
            self.learning.remember([outcome.ids for _, outcome in played if outcome.request.by_learner])
        return played

    def _rescale(self, episodes: Sequence[Episode]) -> None:
        self.scales.add([thinned(episode) for episode in episodes])
        is_fixed = self.config.init_from or not self.config.rollout.normalise_observations
        self._normalise_with(self.network.normaliser if is_fixed else self.scales.normaliser())
        if self._warm_up.active:  # no champion has played yet, so it has no scales of its own to keep
            for side in self.sides:
                side.champion.holder.player = self.network.player(side.index)

    def _normalise_with(self, normaliser: Normaliser) -> None:
        self.network.normalise_with(normaliser)
        if self.learning is not None:
            self.learning.learner.rescale(normaliser, self.scales.reward_scale())

    def _warm_up_players(self) -> tuple[Player | None, ...]:
        return champions(self.sides) if self.config.init_from else (None,) * len(self.sides)

    def _begin_learning(self) -> None:
        self.scales.end_warm_up()
        if self.learning is not None:
            self.learning.begin()

    def state_dict(self) -> dict[str, Any]:
        """All but the replay's rows."""
        requests = _stored(self.schedule.requests())
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        steps = dict(self.steps_by_source)
        return parts | {"requests": requests, "steps": steps, "normaliser": self.network.normaliser}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.schedule.restore(_restored(state["requests"], {source.key: source for source in self.sources}))
        self.steps_by_source = Counter(state["steps"])
        self._normalise_with(Normaliser(*state["normaliser"]))

    def _parts(self) -> dict[str, Any]:
        parts = {
            "replay": self.replay,
            "scales": self.scales,
            "health": self.health,
            "jobs": self._jobs,
            "schedule": self.schedule,
            "allocator": self.allocator,
            "learning": self.learning,
            **{source.key: source for source in self.sources},
        }
        return {name: part for name, part in parts.items() if part is not None}


def _stored(requests: Sequence[Asked]) -> list[list[Any]]:
    """A job that shares its players with the one before leaves them out."""
    stored, players = [], None
    for source, (job, tag, by_learner) in requests:
        stored.append([source.key, vars(job) | ({"players": []} if job.players is players else {}), tag, by_learner])
        players = job.players
    return stored


def _restored(stored: list[list[Any]], sources: dict[str, Source]) -> list[Asked]:
    requests: list[Asked] = []
    for key, fields, tag, by_learner in stored:
        job = Job.from_state(fields)
        job = job if job.players else replace(job, players=requests[-1][1].job.players)
        requests.append((sources[key], Request(job, tag, by_learner)))
    return requests


def _env_statistics(episodes: Sequence[Episode]) -> Row:
    return {f"env/{name}": value for episode in episodes for name, value in episode.stats.items()}
