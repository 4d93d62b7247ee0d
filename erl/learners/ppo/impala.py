"""IMPALA (Espeholt et al., 2018): A2C that learns while others play, with V-trace to correct for who played."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from erl.learners.experience import Experience, actions_at, features_in_parts
from erl.learners.learner import Metrics, Sampled
from erl.learners.ppo.config import IMPALAConfig
from erl.learners.ppo.kernel import backward_sums
from erl.learners.ppo.reference import PolicyGradient, Trajectory
from erl.nets.distributions import team_log_probs
from erl.nets.team import LearnerActor, TeamNetwork
from erl.play import Player, Sampling
from erl.replay import Replay
from erl.state import Saved


def vtrace(
    steps: Trajectory, ratio: np.ndarray, lam: float, most_rho: float, most_c: float
) -> tuple[np.ndarray, np.ndarray]:
    """Advantages, and the value's targets. `ratio` is the learner's probability of each action over the player's."""
    rho = ratio.clip(max=most_rho)
    correction = rho * steps.td_error
    backward_sums(correction, lam * ratio.clip(max=most_c) * steps.discount * steps.goes_on)
    next_correction = np.roll(correction, -1, axis=0) * steps.goes_on
    return rho * (steps.td_error + steps.discount * next_correction), steps.value + correction


class IMPALA(PolicyGradient):
    config_class = IMPALAConfig
    config: IMPALAConfig
    queue: Saved[np.ndarray]
    behavior_log_probs: Saved[np.ndarray]
    _earlier: Saved[list[tuple[Player, ...]]]

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        self.queue = np.zeros(0, np.int64)
        """The ids of the steps that wait to be learned from, oldest first."""
        self.behavior_log_probs = np.zeros((0, len(self.agents)), np.float32)
        """[steps, N]: for each of them, the log probability that its player gave the action."""
        self._behavior_policy = TeamNetwork(
            replace(self.blueprint.seated, frozen=self.network.frozen()), seed, self.device
        )
        self._earlier = []

    def explorers(self) -> tuple[Player, ...]:
        return self._earlier[0] if self._earlier else self.network.players()

    def member_sampling(self, steps: int) -> Sampling:
        return self.sampling(steps)

    def observe(self, played: Sequence[Sampled], replay: Experience) -> tuple[int, Metrics]:
        pieces = sorted((piece for piece in played if piece.ids[1] > piece.ids[0]), key=lambda piece: piece.ids)
        queue = np.concatenate([self.queue, *(np.arange(*piece.ids) for piece in pieces)])
        new_log_probs = [self._log_probs_of(piece, replay.memory) for piece in pieces]
        log_probs = np.concatenate([self.behavior_log_probs, *new_log_probs])
        is_stored = queue >= replay.memory.oldest
        self.queue, self.behavior_log_probs = queue[is_stored], log_probs[is_stored]
        self._earlier = [*self._earlier, self.network.players()][-self.config.lag - 1 :]
        return 0, {}

    def due(self, owed: int) -> int:
        return len(self.queue) // self.config.batch_steps

    def update(self, replay: Experience, count: int) -> Metrics:
        config = self.config
        for _ in range(count):
            ids, self.queue = np.split(self.queue, [config.batch_steps])
            behavior_log_prob, self.behavior_log_probs = np.split(self.behavior_log_probs, [config.batch_steps])
            batch, trajectory = self.read(ids, replay.memory)
            ratio = np.exp((batch.old_log_prob.cpu().numpy() - behavior_log_prob).clip(max=80))
            targets = vtrace(trajectory, ratio, config.trace_decay, config.most_rho, config.most_c)
            _, metrics = self.learn(batch, trajectory, targets, replay)
        return metrics

    @torch.no_grad()
    def _log_probs_of(self, played: Sampled, replay: Replay) -> np.ndarray:
        """[T, N]. A job holds all that its actions were drawn from, so workers need not record them."""
        policy, job = self._behavior_policy, played.job
        for side, player in enumerate(job.players):
            if player is not None:  # else it is an opponent, whose steps are not learned from
                policy.load(side, player)
        assert job.sampling is not None
        log_std = torch.from_numpy(job.sampling.scale[self.is_continuous]).to(self.device).log()
        rows = torch.arange(*played.ids, device=self.device) % replay.size
        features = features_in_parts(policy, replay, rows)
        return team_log_probs(policy, log_std, features, *actions_at(replay, rows))[0].cpu().numpy()

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self._earlier = []
