"""TD3 owns the networks, draws each burst's randomness, and has an engine do the arithmetic."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.episode import Normaliser, Player
from erl.errors import ErlError
from erl.learners.experience import Experience
from erl.learners.learner import BURST, Critic, Learner
from erl.learners.td3.compiled import NumbaEngine
from erl.learners.td3.config import TD3Config
from erl.learners.td3.critics import TeamCritic
from erl.learners.td3.engine import Draws, Engine, Rule
from erl.learners.td3.graphed import GraphedEngine
from erl.learners.td3.networks import Networks
from erl.learners.td3.reference import TorchEngine
from erl.nets.team import LearnerActor, soft_action
from erl.replay import Replay

_DIVERGED = 1e6


def _outcomes_come_late(memory: Replay) -> bool:
    """Whether there is news to carry back many steps: a termination, a rare reward, or another agent's answer."""
    rows = memory.read(memory.oldest, memory.next_id)
    rewards = rows["reward"][rows["remaining"] > 0]
    return bool(rows["terminal"].any() or (rewards == 0).mean() > 0.5 or rows["reward"].shape[1] > 1)


class TD3(Learner):
    """The options are the settings of `TD3Config`."""

    config_class = TD3Config

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed)
        self.config = TD3Config(**options)
        self.device = self.network.genome.device
        self.nets = Networks(self.network, self.config, seed)
        self.averaged = self.nets.target_team
        self.engine = self._choose_engine()
        self.bursts = 0
        self.outcomes_come_late = True
        self.actor_rests_until = 0
        """Before this step only the critics learn, so that a new critic can't spoil a trained actor."""

    @property
    def engine_name(self) -> str:  # type: ignore[override]
        return self.engine.name

    def begin(self, replay: Experience) -> None:
        if not _outcomes_come_late(replay.memory):
            self._expect_prompt_outcomes()

    def _expect_prompt_outcomes(self) -> None:
        """Settle the `auto` settings as plain TD3 has them. The critics may begin afresh, so call it before updates."""
        self.outcomes_come_late = False
        before = self.config.activation
        self.config = self.config.for_prompt_outcomes()
        if self.config.activation != before and not self.config.critic_factory:
            self.nets.build_critics(self.config, self.seed)
            self.engine = self._choose_engine()

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        return {"critic_loss": self.train(replay.memory, count, replay.steps)}

    def train(self, memory: Replay, count: int, steps: int, actor_only: bool = False) -> float:
        """Make `count` updates, with the ramps as at `steps`. Returns the last one's mean squared TD error."""
        loss = math.nan
        for done in range(0, count, BURST):
            loss = self._burst(memory, min(BURST, count - done), steps, actor_only)
        return loss

    def improve(self, side: int, genomes: Tensor, replay: Experience, updates: float) -> Tensor:
        actor = self.nets.weights["actor"]
        columns = self.network.genome_columns[side]
        saved = [tensor.clone() for tensor in vars(actor).values()]
        improved = genomes.clone()
        for genome in improved:
            actor.restart(saved[0])
            actor.params[columns] = genome
            self.train(replay.memory, round(updates / self.config.actor_period), replay.steps, actor_only=True)
            genome.copy_(actor.params[columns])
        for tensor, before in zip(vars(actor).values(), saved, strict=True):
            tensor.copy_(before)
        return torch.where(improved.isfinite().all(dim=1, keepdim=True), improved, genomes)

    def critic(self, side: int) -> Critic:
        return functools.partial(self.value, side)

    def rescale(self, normaliser: Normaliser, reward_scale: float) -> None:
        super().rescale(normaliser, reward_scale)
        if self.config.normalise_rewards:
            self.reward_scale = reward_scale

    def value(self, side: int, states: Tensor, actions: Tensor) -> Tensor:
        """[B]: what the first critics make of a side's actions, with the learner playing any other sides."""
        blueprint, members = self.blueprint, list(self.blueprint.sides.values())[side]
        given = dict(
            zip(members, actions.split([blueprint.spec.agents[i].action for i in members], dim=1), strict=True)
        )
        parts = [
            given[i] if i in given else soft_action(blueprint, i, self.nets.team.actor(i), states)
            for i in range(len(blueprint.spec.agents))
        ]
        joint = torch.cat(parts, dim=1)
        return torch.stack([self.nets.critic.value(i, states, joint) for i in members]).sum(dim=0)

    @property
    def diverged(self) -> bool:
        return not all(bool((weights.params.abs() < _DIVERGED).all()) for weights in self.nets.weights.values())

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self.actor_rests_until = rest_until
        seed = seeds.derive(self.seed, "restart", attempt)
        fresh = TeamCritic(self.blueprint, self.config, seed + 1, self.device)
        self.nets.critic.weights.copy_(fresh.weights)
        for weights in self.nets.weights.values():
            weights.restart(weights.params)

    def state_dict(self) -> dict[str, Any]:
        weights = {
            name: {key: tensor.cpu().numpy().copy() for key, tensor in vars(weights).items()}
            for name, weights in self.nets.weights.items()
        }
        return {"weights": weights} | {name: getattr(self, name) for name in (*self._COUNTERS, "outcomes_come_late")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if not state.get("outcomes_come_late", True):
            self._expect_prompt_outcomes()
        for name, weights in self.nets.weights.items():
            for key, tensor in vars(weights).items():
                tensor.copy_(torch.from_numpy(state["weights"][name][key]))
        for name in self._COUNTERS:
            setattr(self, name, state[name])

    _COUNTERS = ("bursts", "reward_scale", "actor_rests_until")

    def _choose_engine(self) -> Engine:
        obstacle = self.config.beyond_numba(self.blueprint) or (self.device.type != "cpu" and f"--device {self.device}")
        if obstacle and self.config.engine == "numba":
            raise ErlError(f"the Numba engine can't run with {obstacle}. Set learner.engine to auto or torch.")
        if self.device.type == "cuda" and self.config.engine == "auto":
            return GraphedEngine(self.nets)
        if obstacle or self.config.engine == "torch":
            return TorchEngine(self.nets)
        return NumbaEngine(self.nets, self.config)

    def _burst(self, replay: Replay, updates: int, steps: int, actor_only: bool) -> float:
        self.bursts += 1
        draws = self.draw(updates, seeds.generator(self.seed, "burst", self.bursts))
        with torch.enable_grad():
            return self.engine.burst(
                replay, self.rule(replay, steps), draws, actor_only, self.config.master_lr.at(steps)
            )

    def draw(self, updates: int, rng: np.random.Generator) -> Draws:
        config, spec, size = self.config, self.blueprint.spec, self.config.batch_size
        subs = self.blueprint.config.sub_policies
        masters = len(spec.agents) * subs if subs > 1 else 0
        uniform = rng.random((updates, size))
        target_noise = rng.standard_normal((updates, spec.action, size), np.float32)
        target_noise *= config.target_noise
        np.clip(target_noise, -config.target_noise_clip, config.target_noise_clip, out=target_noise)
        actor_noise = np.zeros((updates, spec.action + masters, size), np.float32)

        def gumbel(like: np.ndarray) -> np.ndarray:
            return -np.log(rng.standard_exponential(like.shape, np.float32) + np.float32(1e-20))

        for branch in spec.branch_columns:
            target_noise[:, branch] = config.target_noise * gumbel(target_noise[:, branch])
        for choice in [*spec.branch_columns, slice(spec.action, None)]:
            actor_noise[:, choice] = gumbel(actor_noise[:, choice])
        return Draws(uniform, target_noise, actor_noise)

    def rule(self, replay: Replay, steps: int) -> Rule:
        config, sampling = self.config, replay.config
        return Rule(
            gamma=config.gamma,
            n_step=config.lookahead,
            reward_scale=self.reward_scale,
            own=round(sampling.own_fraction * config.batch_size),
            alpha=sampling.alpha,
            beta=sampling.beta.at(steps),
            epsilon=sampling.epsilon,
            huber=config.huber or math.inf,
            central=config.critic_view == "central",
            normalise_gradient=config.normalise_gradient,
            penalty=config.penalty.at(steps),
            actor_lr=config.actor_lr.at(steps) * (steps >= self.actor_rests_until),
            critic_lr=config.critic_lr.at(steps),
            weight_decay=config.weight_decay,
            gradient_clip=config.gradient_clip,
            actor_period=config.actor_period,
            target_period=config.target_period,
            tau=config.tau,
        )
