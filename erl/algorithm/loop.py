"""The algorithm: all of a run's state, and how a round's episodes change it. It does no input or output.

A round plays `batch()` while the learner calls `train()`, then hands the episodes to `absorb()`. The planned jobs
are part of the state, so it can be saved at any time except inside `absorb`.
"""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from erl.algorithm.health import Health
from erl.algorithm.schedule import EXPLORE, WARM_UP, Assignment, Schedule
from erl.algorithm.side import Side
from erl.algorithm.states import States
from erl.algorithm.statistics import Statistics
from erl.config.schema import Config
from erl.episode import Episode, Job, Normaliser, Player
from erl.errors import ErlError
from erl.learners.learner import BURST, Learner
from erl.nets.blueprint import Blueprint
from erl.nets.team import TeamNetwork
from erl.replay import Replay
from erl.rollout.runner import Batch

log = logging.getLogger(__name__)
_MOST_RESTARTS = 3
Row = dict[str, Any]


class Report(NamedTuple):
    """A round's rows for metrics.csv, generations.csv and champions.csv."""

    metrics: Row
    generations: list[Row]
    champions: list[Row]


class Loop:
    def __init__(
        self, config: Config, blueprint: Blueprint, slots: int, device: torch.device, start: TeamNetwork | None
    ) -> None:
        self.config, self.blueprint, spec = config, blueprint, blueprint.spec
        self.replay = Replay(spec, config.replay, device)
        self.learner = Learner(blueprint, config.learner, config.seed, device) if config.learner.enabled else None
        self._network = self.learner.nets.target_team if self.learner else TeamNetwork(blueprint, config.seed, device)
        self.statistics, self.health = Statistics(blueprint), Health(len(blueprint.sides) == 1)
        self.normaliser = Normaliser(np.zeros(spec.vector, np.float32), np.ones(spec.vector, np.float32))
        if start is not None:
            self._start_from(start)
        states = States(self.replay, self._network)
        self.sides = [Side(index, config, states, self.learner) for index in range(len(blueprint.sides))]
        self.schedule = Schedule(config, self.sides, self.learner.nets.team if self.learner else None, slots)
        self.spent: Counter[str] = Counter()
        """Steps by source."""
        self.warm = self._reward_is_scaled = False
        self._plan()

    @property
    def steps(self) -> int:
        return self.spent.total()

    @property
    def champions(self) -> tuple[Player, ...]:
        return tuple(side.champion.holder.player for side in self.sides)

    @property
    def learning(self) -> bool:
        return self.learner is not None and self.learner.restarts <= _MOST_RESTARTS

    def preload(self, episodes: Sequence[Episode]) -> None:
        """Store recorded episodes. No env played them, so they are not counted as steps."""
        self.replay.add(episodes, [False] * len(episodes))
        for episode in episodes:
            self.statistics.add(episode)

    def batch(self) -> Batch:
        jobs, left = [assignment.job for assignment in self._assignments], self.config.steps - self.steps
        return Batch(jobs, self.normaliser, self._spare, left, str(self.replay.device))

    def train(self) -> bool:
        """Make one burst of the updates that are due. Returns whether there were any."""
        if self.learner is None or not (self.warm and self.learning):
            return False
        due = int(self.steps * self.config.learner.updates_per_step) - self.learner.updates
        if due > 0:
            self.learner.update(self.replay, min(due, BURST), self.steps)
        return due > 0

    def absorb(self, episodes: Sequence[Episode]) -> Report:
        self._mend_learner()
        spare = Assignment(self._spare, EXPLORE if self.warm else WARM_UP)
        assignments = [spare if episode.job is None else self._assignments[episode.job] for episode in episodes]
        own = [self._is_learners(assignment) for assignment in assignments]
        returns: dict[str, list[float]] = {}
        for assignment, episode, ids, learners in zip(
            assignments, episodes, self.replay.add(episodes, own), own, strict=True
        ):
            side = self.sides[assignment.side]
            result = episode.return_of(side.agents)
            self.spent[assignment.source] += episode.steps
            if assignment.source == "trial":
                side.champion.record(str(assignment.who), result)
            elif assignment.source in side.populations:
                side.populations[assignment.source].record(int(assignment.who), episode, result, ids)
            if learners:
                for each in self.sides:
                    each.remember(ids)
                name = "exploration_return" if assignment.source == EXPLORE else "learner_return"
                returns.setdefault(self._column(name, side), []).extend([result] if episode.complete else [])
        booked = zip(assignments, episodes, strict=True)
        self.schedule.charge([(a.account, e.steps, e.complete) for a, e in booked], self.steps)
        self._learn_units(episodes)
        explored = [e for a, e in zip(assignments, episodes, strict=True) if a.source == EXPLORE and e.complete]
        for side in self.sides if explored else ():
            side.earnings.learner_scored(fmean(episode.return_of(side.agents) for episode in explored), self.steps)
        report = Report({name: fmean(values) for name, values in returns.items() if values}, [], [])
        for side in self.sides if self.warm else ():
            self._select(side, report)
        report.metrics.update(self.progress() | {f"env/{k}": v for e in episodes for k, v in e.stats.items()})
        self._plan()
        return report

    def progress(self) -> Row:
        """The columns of metrics.csv that always have a value."""
        row: Row = {
            "steps": self.steps,
            "population_steps": self.spent["population"] + self.spent["island"],
            "generation": sum(population.evolver.generation for population in self.sides[0].populations.values()),
            "updates": self.learner.updates if self.learner else 0,
            "island_steps": self.spent["island"],
            "trial_steps": self.spent["trial"],
            "critic_loss": self.learner.loss if self.learner else math.nan,
            "faults": self.health.faults,
        }
        for side in self.sides:
            row[self._column("champion_return", side)] = side.champion.holder.mean
        return row

    def _column(self, name: str, side: Side) -> str:
        return f"{name}/{side.name}" if side.index else name

    def _is_learners(self, assignment: Assignment) -> bool:
        challenger = self.sides[assignment.side].champion.challenger
        on_trial = assignment.who == "challenger" and challenger is not None and challenger.source == "learner"
        return on_trial or (assignment.source == EXPLORE and self.learner is not None)

    def _select(self, side: Side, report: Report) -> None:
        """Crown a challenger that has earned it, and close each generation that has been evaluated."""
        if side.champion.judge():
            holder = side.champion.holder
            facts = {"source": holder.source, "return": holder.mean, "episodes": len(holder.returns)}
            report.champions.append(
                {"steps": self.steps, "side": side.name} | facts | {"ancestry": " > ".join(holder.ancestry)}
            )
            for other in self.sides:
                if other is not side:
                    other.champion.opponent_changed()
        side.earnings.champion_scored(side.champion.holder.mean, side.champion.holder.source, self.steps)
        for population in side.populations.values():
            if population.evaluated:
                report.generations.append(row := side.end(population, self.steps))
                report.metrics.update(
                    {self._column(key, side): row[key] for key in ("best_fitness", "mean_fitness", "diversity")}
                )

    def _plan(self) -> None:
        if self.warm:
            self._assignments, self._spare = self.schedule.plan(self.steps), self.schedule.spare(self.steps)
            return
        players = self.champions if self.config.init_from else (None,) * len(self.sides)
        *self._assignments, spare = self.schedule.warm_up(self.config.exploration.warmup_steps - self.steps, players)
        self._spare = spare.job

    def _learn_units(self, episodes: Sequence[Episode]) -> None:
        """Fix the observation statistics as the warm-up ends, and the reward scale once there is any reward."""
        if not self.warm:
            for episode in episodes:
                self.statistics.add(episode)
            self.warm = self.steps >= self.config.exploration.warmup_steps and len(self.replay) > 0
            if self.config.rollout.normalise_observations and not self.config.init_from:
                self._normalise_with(self.statistics.normaliser())
            if self.warm and self.learner and not self.statistics.outcomes_come_late():
                self.learner.expect_prompt_outcomes()
        elif not self._reward_is_scaled:
            for episode in episodes:
                self.statistics.add_rewards(episode)
        if self.warm and not self._reward_is_scaled and (scale := self.statistics.reward_scale()):
            self._reward_is_scaled = True
            if self.learner and self.config.learner.normalise_rewards:
                self.learner.reward_scale = scale

    def _normalise_with(self, normaliser: Normaliser) -> None:
        self.normaliser = normaliser
        (self.learner or self._network).normalise_with(normaliser)

    def _start_from(self, start: TeamNetwork) -> None:
        self._normalise_with(Normaliser(start.shift.numpy(), start.scale.numpy()))
        players = [start.player(side) for side in range(len(self.blueprint.sides))]
        for side, player in enumerate(players):
            self._network.seat(side, player)
        if self.learner:
            self.learner.start_from(players, rest_until=2 * self.config.exploration.warmup_steps)

    def _mend_learner(self) -> None:
        """A diverged learner never plays and is never injected: it starts again from the champion."""
        if self.learner is None or not self.learning or not self.learner.diverged:
            return
        self.learner.restarts += 1
        self.learner.start_from(list(self.champions), rest_until=self.steps + self.config.exploration.warmup_steps)
        advice = "Lower learner.critic_lr and learner.actor_lr, or set learner.gradient_clip."
        if not self.learning and not self.config.evolution.pop_size:
            raise ErlError(f"the learner diverged {self.learner.restarts} times by step {self.steps:,}. {advice}")
        outcome = "It starts again from the champion" if self.learning else "Evolution goes on without it"
        log.warning("The learner diverged at step %s. %s. %s", f"{self.steps:,}", outcome, advice)

    def state_dict(self) -> dict[str, Any]:
        """All but the replay's rows."""
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        jobs = [
            [a.job.players, a.job.seed, a.job.noise, *a[1:]]
            for a in [*self._assignments, Assignment(self._spare, EXPLORE)]
        ]
        flags = {"warm": self.warm, "reward_is_scaled": self._reward_is_scaled}
        return parts | flags | {"jobs": jobs, "spent": dict(self.spent), "normaliser": self.normaliser}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        *self._assignments, spare = (
            Assignment(Job(tuple(p and Player(*p) for p in players), seed, noise), *rest)
            for players, seed, noise, *rest in state["jobs"]
        )
        self._spare, self.spent = spare.job, Counter(state["spent"])
        self.warm, self._reward_is_scaled = state["warm"], state["reward_is_scaled"]
        self._normalise_with(Normaliser(*state["normaliser"]))
        if self.learner is None:  # its encoder never changes, and may have come from another run
            for side, player in enumerate(self.champions):
                self._network.seat(side, player)

    def _parts(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in ("replay", "statistics", "health", "schedule", "learner")}
        return {name: part for name, part in parts.items() if part is not None} | {
            f"side {s.index}": s for s in self.sides
        }
