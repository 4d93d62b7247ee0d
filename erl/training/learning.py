"""A learner in training: its own count of steps, the updates that are due, and what becomes of it when it diverges."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from erl.config.schema import Config
from erl.errors import ErlError
from erl.learners.config import LearnerConfig
from erl.learners.experience import Experience
from erl.learners.learner import BURST, Learner, Sampled
from erl.nets.blueprint import Blueprint
from erl.nets.rescaling import in_scales
from erl.play import Player
from erl.replay import Replay
from erl.state import Saved, Stateful
from erl.training.duel import Contender
from erl.training.source import Outcome

log = logging.getLogger(__name__)
_MOST_RESTARTS = 3
_METRICS_PERIOD = 500  # updates
_BURST_WORK = {"cpu": 3e9, "cuda": 3e11}
"""Multiplications in the forward passes of a burst. A stop has to wait for one."""
_ADVICE = "Lower its learning rates, such as learner.critic_lr and learner.actor_lr, or set learner.gradient_clip."


def burst_size(config: LearnerConfig, blueprint: Blueprint, device: torch.device) -> int:
    return max(1, min(BURST, int(_BURST_WORK[device.type] / config.update_work(blueprint))))


class Learning(Stateful):
    learner: Saved[Learner]
    steps: Saved[int]
    updates: Saved[int]
    restarts: Saved[int]
    metrics: Saved[dict[str, float]]
    _earned_updates: Saved[float]

    def __init__(self, learner: Learner, replay: Replay, config: Config) -> None:
        if not learner.learns_from_all and (config.replay.prioritized or config.replay.hindsight):
            raise ErlError("an on-policy learner samples nothing, so --per and --her would do nothing. Drop them.")
        if config.replay.prioritized and config.replay.own_fraction:
            log.info("Priorities choose the whole of each batch, so replay.own_fraction is not used.")
        self.learner = learner
        self.takes_all_episodes = config.evolution.replay_episodes == "all"
        self.steps = 0
        """Those that count for it: its own, or everyone's if it takes all episodes. Its schedules follow them."""
        self.updates = 0
        self.restarts = 0
        self.metrics = {"critic_loss": math.nan}
        """Those of the latest update."""
        self._earned_updates = 0.0
        self.config = config
        self._experience = Experience(replay, learner.network, config.learner.gamma, config.seed)

    @property
    def given_up(self) -> bool:
        return self.restarts > _MOST_RESTARTS

    @property
    def can_improve(self) -> bool:
        return self.config.learner.updates_per_step > 0 and not self.given_up

    def reconfigure(self, config: Config) -> None:
        self.config = config
        self._experience.gamma = config.learner.gamma
        self.learner.reconfigure(config.learner)

    def count(self, steps: int) -> None:
        self.steps += steps
        self._earned_updates += steps * self.config.learner.updates_per_step
        self._experience.steps = self.steps

    def update(self) -> bool:
        """Make one burst of the updates that are due. Returns whether there were any."""
        due = self.learner.due(int(self._earned_updates + 1e-6) - self.updates)
        if due <= 0 or self.given_up or not len(self._experience):
            return False
        count = min(due, burst_size(self.config.learner, self.learner.blueprint, self.learner.device))
        self.metrics |= self.learner.update(self._experience, count)
        if -self.updates % _METRICS_PERIOD < count:
            self.metrics |= self.learner.measure(self._experience)
        self.updates += count
        return True

    def observe(self, outcomes: Sequence[Outcome]) -> None:
        """Show the learner those of a round's stored episodes that were sampled in its own way."""
        played = [
            Sampled(request.job, (first + start, first + stop))
            for request, each, ids in outcomes
            if request.job.sampling is not None
            for first, _ in ids
            for start, stop in each.segment.spans()
        ]
        if played and self.can_improve:
            updates, metrics = self.learner.observe(played, self._experience)
            self.updates += updates
            self.metrics |= metrics

    def contender(self, side: int, run_steps: int) -> Contender | None:
        """Its averaged actor as it is now. A learner that has diverged never plays."""
        if self.given_up or self.learner.diverged:
            return None
        learner = self.learner
        actor = Contender(learner.averaged.player(side), "learner", [f"the learner at step {run_steps}"])
        return replace(actor, sampling=learner.learned_sampling(), is_mixed=True) if learner.is_mixed else actor

    def actor_updates(self, steps: int) -> int:
        return round(steps * self.config.learner.actor_updates_per_step)

    def improve(self, side: int, genomes: Tensor, steps: int) -> Tensor:
        return self.learner.improve(side, genomes, self._experience, steps)

    def start_from(self, players: Sequence[Player]) -> None:
        """Take a trained actor. It rests for a warm-up's length, while its new critic learns."""
        network = self.learner.network
        players = [in_scales(player, network.blueprint, k, network.normaliser) for k, player in enumerate(players)]
        self.learner.restart(players, self.restarts, rest_until=self.steps + self.config.exploration.warmup_steps)

    def imitate(self, players: Sequence[Player]) -> None:
        """Keep all that was learned, and follow those actors with a weight that fades."""
        self.learner.imitate(players, self.steps)

    def restart(self, champions: Sequence[Player], run_steps: int) -> None:
        """After it has diverged."""
        self.restarts += 1
        self.start_from(champions)
        if self.given_up and not self.config.evolution.pop_size:
            raise ErlError(f"the learner diverged {self.restarts} times by step {run_steps:,}. {_ADVICE}")
        outcome = "Evolution goes on without it" if self.given_up else "It starts again from the champion"
        log.warning("The learner diverged at step %s. %s. %s", f"{run_steps:,}", outcome, _ADVICE)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"draws": self._experience.draws}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._experience.steps, self._experience.draws = self.steps, state["draws"]
