"""IMPALA (Espeholt et al., 2018): it learns while others play, and V-trace corrects for who played."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from erl.episode import Player, Sampling
from erl.learners.experience import Experience
from erl.learners.learner import Lesson, Played
from erl.learners.policy_gradient.config import IMPALAConfig
from erl.learners.policy_gradient.learner import PolicyGradient, features_of
from erl.learners.policy_gradient.networks import Done, chances
from erl.learners.policy_gradient.targets import vtrace
from erl.nets.team import LearnerActor
from erl.replay import Replay


class IMPALA(PolicyGradient):
    """The options are the settings of `IMPALAConfig`."""

    config_class = IMPALAConfig
    config: IMPALAConfig
    counters = (*PolicyGradient.counters, "queue", "played_chances")

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, IMPALAConfig(**options))
        self.queue = np.zeros(0, np.int64)
        """The ids of the steps that wait to be learned from, oldest first."""
        self.played_chances = np.zeros((0, len(self.blueprint.spec.agents)), np.float32)
        """[steps, N]: for each of them, the log chance that its player gave the action."""
        self._earlier: list[tuple[Player, ...]] = []

    def explorers(self) -> tuple[Player, ...]:
        return self._earlier[0] if self._earlier else self.network.players()

    def member_sampling(self, steps: int) -> Sampling:
        return self.sampling(steps)

    def observe(self, played: Sequence[Played], replay: Experience) -> Lesson:
        played = sorted((own for own in played if own.ids[1] > own.ids[0]), key=lambda own: own.ids)
        queue = np.concatenate([self.queue, *(np.arange(*own.ids) for own in played)])
        chances = np.concatenate([self.played_chances, *(self._chances_of(own, replay.memory) for own in played)])
        is_stored = queue >= replay.memory.oldest
        self.queue, self.played_chances = queue[is_stored], chances[is_stored]
        self._earlier = [*self._earlier, self.network.players()][-self.config.lag - 1 :]
        return Lesson(0, {})

    def due(self, owed: int) -> int:
        return len(self.queue) // self.config.batch_steps

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        config, size = self.config, self.config.batch_steps
        for _ in range(count):
            ids, self.queue = np.split(self.queue, [size])
            played, self.played_chances = np.split(self.played_chances, [size])
            reading = self.read(ids, replay.memory)
            ratio = np.exp((reading.log_chance.cpu().numpy() - played).clip(max=80))
            targets = vtrace(reading.trajectory, ratio, config.trace_decay, config.most_rho, config.most_c)
            figures = self.fit(reading, targets, replay, np.arange(size)[None], clip=1.0)
        return figures

    @torch.no_grad()
    def _chances_of(self, played: Played, replay: Replay) -> np.ndarray:
        """[T, N]. A job holds all that its actions were drawn from, so workers need not record them."""
        player = self.nets.target_team  # IMPALA has no target network, so that one is spare
        for side, weights in enumerate(played.job.players):
            assert weights is not None
            player.load(side, weights)
        assert played.job.sampling is not None
        log_std = torch.from_numpy(played.job.sampling.scale[self.is_continuous]).to(self.device).log()
        rows = torch.arange(*played.ids, device=self.device) % replay.size
        return chances(player, log_std, features_of(player, rows, replay), Done.at(rows, replay))[0].cpu().numpy()

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self._earlier = []

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"earlier": self._earlier}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._earlier = [tuple(map(Player.from_state, players)) for players in state["earlier"]]
