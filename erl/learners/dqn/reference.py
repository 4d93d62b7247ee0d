"""Double, dueling DQN (Mnih et al., 2015). The genome is the network that ranks the actions, and so acts greedily.

In a team, each agent learns the value of its own choices, for its own reward.
"""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from erl.learners.built_in import OffPolicy
from erl.learners.dqn.config import DQNConfig, DQNSchedules
from erl.learners.dqn.kernel import CompiledDQN
from erl.learners.engines import Stages, Update
from erl.learners.experience import Experience, RowRuns, features_at
from erl.learners.learner import Critic, Metrics, RewardScale
from erl.nets.heads import centre_branches, to_action
from erl.nets.team import TeamNetwork
from erl.nets.weights import Networks, gradients
from erl.play import Normaliser, Sampling
from erl.replay import Replay
from erl.specs import AgentSpec, spans

_VALUE_SCALE = 0.1
"""Multiplies rewards of a size near 1, so that the values of a hundred steps' worth stay near 10."""


class DQNNetworks(Networks):
    def __init__(self, team: TeamNetwork, config: DQNConfig, seed: int) -> None:
        super().__init__(team)
        self.value, self.target_value = (config.value_network(team.blueprint, seed) for _ in range(2))
        self.add("value", self.value, self.target_value)


def dueling_q(advantages: Tensor, value: Tensor, agent: AgentSpec) -> Tensor:
    """Q = V + A - mean A in each branch (Wang et al., 2016; Tavakoli et al., 2018). [B, action] and [B]."""
    return value[:, None] + centre_branches(advantages, agent)


def q_of_action(q: Tensor, action: Tensor, agent: AgentSpec) -> Tensor:
    """[B, branches]: each branch's value of a one-hot action. Both are [B, action]."""
    return torch.stack([(q * action)[:, branch].sum(dim=1) for branch in spans(agent.branches)], dim=1)


def advantages_of(team: TeamNetwork, features: Tensor) -> list[Tensor]:
    """Each agent's [B, action]: its actor's outputs."""
    return [team.actor(i)(features[:, columns]) for i, columns in enumerate(team.blueprint.feature_columns)]


class DQN(OffPolicy[DQNSchedules, np.ndarray]):
    """The plan of a burst is the uniform numbers [updates, draws_per_batch] that draw its batches."""

    config_class = DQNConfig
    config: DQNConfig
    nets: DQNNetworks

    def build_networks(self, seed: int) -> DQNNetworks:
        return DQNNetworks(self.network, self.config, seed)

    def compiled(self) -> CompiledDQN:
        return CompiledDQN(self.nets, self.config, self.current_teacher)

    def sampling(self, steps: int) -> Sampling:
        """Epsilon-greedy."""
        epsilon = self.config.epsilon
        return Sampling(np.zeros(self.spec.action, np.float32), epsilon.end if self.teacher else epsilon.at(steps))

    def draw(self, replay: Replay, updates: int, rng: np.random.Generator) -> np.ndarray:
        return rng.random((updates, self.draws_per_batch))

    def updates(self, plan: np.ndarray) -> Iterable[Update]:
        return (Update([uniform]) for uniform in torch.from_numpy(plan).to(self.device))

    def schedules(self, replay: Replay, steps: int) -> DQNSchedules:
        lr = self.config.lr.at(steps)
        return DQNSchedules(
            **vars(self.replay_schedules(replay, steps)),
            lr=lr,
            actor_lr=lr * (steps >= self.actor_rests_until),
            imitation=self.imitation(steps),
        )

    def step(self, replay: Replay, now: DQNSchedules, inputs: list[Tensor], stages: Stages) -> Tensor:
        """Returns the mean squared TD error."""
        (uniform,) = inputs
        nets, config = self.nets, self.config
        rows, weight, context = self.batch_rows(replay, uniform, now.beta, config.n_step)
        loss, errors = self.loss(replay, now, rows, weight, context)
        replay.prioritize(rows, errors.abs().mean(dim=1))
        for name, grad in gradients(loss, actor=nets.team.actors, encoder=nets.team.encoders, value=nets.value).items():
            weights = nets.weights[name]
            weights.descend(grad, now.lr if name == "value" else now.actor_lr, 0, config.gradient_clip)
            weights.follow(config.tau * (weights.steps % config.target_period == 0).float())
        return errors.square().mean()

    def loss(
        self, replay: Replay, now: DQNSchedules, rows: Tensor, weight: Tensor, context: RowRuns | None = None
    ) -> tuple[Tensor, Tensor]:
        """The Huber loss, and the TD errors [B, all agents' branches]."""
        batch = replay.transitions(rows, self.config.n_step, now.gamma, centre=now.reward_centre)
        later = self.next_values(replay, batch.next_rows, context)
        targets = batch.reward * now.reward_scale + batch.discount * later
        features = features_at(self.network, replay, rows, context)
        q = self.q_values(self.network, self.nets.value, features)
        parts = []
        for i, (agent, columns) in enumerate(zip(self.spec.agents, self.spec.action_columns, strict=True)):
            parts.append(
                (q_of_action(q[i], batch.action[:, columns], agent) - targets[:, i, None]) * batch.acting[:, i, None]
            )
        errors = torch.cat(parts, dim=1)
        losses = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        imitation = now.imitation * self.teacher.loss(features, replay, rows, context) if self.teacher else 0
        return (losses * weight[:, None]).mean() + imitation, errors.detach()

    @torch.no_grad()
    def next_values(self, replay: Replay, rows: Tensor, context: RowRuns | None = None) -> Tensor:
        """[B, N]: the value of the best allowed action, as a mean over branches (van Hasselt et al., 2016)."""
        team, target = self.network, self.nets.target_team
        q = self.q_values(target, self.nets.target_value, features_at(target, replay, rows, context))
        ranks = advantages_of(team, features_at(team, replay, rows, context)) if self.config.double else q
        mask, values = replay.columns["mask"][rows], []
        for i, (agent, columns) in enumerate(zip(self.spec.agents, self.spec.action_columns, strict=True)):
            best = to_action(ranks[i], agent, mask[:, columns])
            values.append(q_of_action(q[i], best, agent).mean(dim=1))
        return torch.stack(values, dim=1)

    def q_values(self, team: TeamNetwork, value: nn.Module, features: Tensor) -> list[Tensor]:
        """Each agent's [B, action]. Without `dueling`, the actor's outputs are the values."""
        advantages = advantages_of(team, features)
        if not self.config.dueling:
            return advantages
        return [dueling_q(*each) for each in zip(advantages, value(features).T, self.spec.agents, strict=True)]

    def critic(self, side: int) -> Critic:
        """The expected Q of a side's choices, which come as probabilities."""
        agents, members = self.spec.agents, list(self.blueprint.sides.values())[side]

        def expected_q(states: Tensor, actions: Tensor) -> Tensor:
            features = states[:, : self.blueprint.state_width]  # operators' states end with the mask
            q = self.q_values(self.network, self.nets.value, features)
            choices = zip(members, actions.split([agents[i].action for i in members], dim=1), strict=True)
            return torch.stack([q_of_action(q[i], probs, agents[i]).mean(dim=1) for i, probs in choices]).sum(dim=0)

        return expected_q

    @torch.no_grad()
    def measure(self, replay: Experience) -> Metrics:
        """The first agent's value of its stored actions."""
        memory, size = replay.memory, self.config.batch_size
        rows = memory.draw_uniformly(torch.arange(size, device=self.device) / size)
        rows = rows[memory.columns["remaining"][rows, 0] > 0]
        q = self.q_values(self.network, self.nets.value, features_at(self.network, memory, rows))[0]
        action = memory.columns["action"][rows, self.spec.action_columns[0]]
        return {"q_value": self.in_env_units(float(q_of_action(q, action, self.spec.agents[0]).mean()))}

    @property
    def averaged(self) -> TeamNetwork:
        return self.nets.target_team

    def rescale(self, normaliser: Normaliser, rewards: RewardScale) -> None:
        """After a first early ending, rewards are no longer centred. The values learned so far get the centre back.

        Else they would be off by `centre / (1 - gamma)`, and that ending would look far worse or better than it is.
        """
        lost_centre = 0.0 if rewards.centre else self.rewards.centre
        super().rescale(normaliser, rewards)
        self.reward_scale = rewards.scale * _VALUE_SCALE
        if lost_centre and self.gamma < 1:
            for value in self.nets.value, self.nets.target_value:
                value[-1].get_parameter("bias").data += self.reward_scale * lost_centre / (1 - self.gamma)
