"""The PyTorch engine. In a team each agent learns the value of its own choices, for its own reward."""

import numpy as np
import torch
from torch import Tensor, nn

from erl.kernels.dqn import Rule
from erl.learners.dqn.config import DQNConfig
from erl.learners.valued import ValuedNetworks
from erl.nets.heads import centre_branches, to_action
from erl.nets.team import Percepts, TeamNetwork
from erl.replay import Replay
from erl.specs import AgentSpec, spans


def dueling_q(advantages: Tensor, value: Tensor, agent: AgentSpec) -> Tensor:
    """Q = V + A - mean A in each branch (Wang et al., 2016; Tavakoli et al., 2018). [B, action] and [B]."""
    return value[:, None] + centre_branches(advantages, agent)


def chosen(q: Tensor, action: Tensor, agent: AgentSpec) -> Tensor:
    """[B, branches]: each branch's value of a one-hot action. Both are [B, action]."""
    return torch.stack([(q * action)[:, branch].sum(dim=1) for branch in spans(agent.branches)], dim=1)


def q_values(team: TeamNetwork, value: nn.Module | None, features: Tensor) -> list[Tensor]:
    """Each agent's [B, action]. With no `value` network the actor's outputs are the values."""
    raw = [team.actor(i)(features[:, own]) for i, own in enumerate(team.blueprint.feature_columns)]
    if value is None:
        return raw
    return [dueling_q(*each) for each in zip(raw, value(features).T, team.spec.agents, strict=True)]


class TorchEngine:
    name = "torch"

    def __init__(self, nets: ValuedNetworks, config: DQNConfig) -> None:
        self._nets = nets
        self._n_step = config.n_step
        self._value = nets.value if config.dueling else None
        self._target_value = nets.target_value if config.dueling else None

    def burst(self, replay: Replay, rule: Rule, uniform: np.ndarray) -> float:
        """uniform: [updates, B]. Returns the last update's mean squared TD error."""
        for own in torch.from_numpy(uniform).to(replay.device):
            rows, weight = replay.draw(own, rule.own, rule.beta)
            loss, errors = self.loss(replay, rule, rows, weight)
            if replay.priorities is not None:
                replay.priorities.update(rows, errors.abs().mean(dim=1), rule.alpha, rule.epsilon)
            for name, grad in self._nets.gradients(loss).items():
                weights = self._nets.weights[name]
                weights.descend(grad, rule.lr if name == "value" else rule.actor_lr, 0, rule.gradient_clip)
                weights.follow(rule.tau * (weights.steps % rule.target_period == 0).float())
        return float(errors.square().mean())

    def loss(self, replay: Replay, rule: Rule, rows: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The Huber loss, and the TD errors [B, all agents' branches]."""
        team, spec = self._nets.team, self._nets.team.spec
        steps = replay.transitions(rows, self._n_step, rule.gamma)
        targets = steps.reward * rule.reward_scale + steps.discount * self._later(replay, steps.next_rows, rule.double)
        q = q_values(team, self._value, _features(team, replay, rows))
        parts = []
        for i, (agent, columns) in enumerate(zip(spec.agents, spec.action_columns, strict=True)):
            parts.append((chosen(q[i], steps.action[:, columns], agent) - targets[:, [i]]) * steps.acting[:, [i]])
        errors = torch.cat(parts, dim=1)
        losses = nn.functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        return (losses * weight[:, None]).mean(), errors.detach()

    @torch.no_grad()
    def _later(self, replay: Replay, rows: Tensor, double: bool) -> Tensor:
        """[B, N]: the value of the best allowed action, as a mean over branches (van Hasselt et al., 2016)."""
        team, target = self._nets.team, self._nets.target_team
        q = q_values(target, self._target_value, _features(target, replay, rows))
        ranks = q_values(team, None, _features(team, replay, rows)) if double else q
        mask, values = replay.columns["mask"][rows], []
        for i, (agent, columns) in enumerate(zip(team.spec.agents, team.spec.action_columns, strict=True)):
            best = to_action(ranks[i], agent, mask[:, columns])
            values.append(chosen(q[i], best, agent).mean(dim=1))
        return torch.stack(values, dim=1)


def _features(team: TeamNetwork, replay: Replay, rows: Tensor) -> Tensor:
    return team.features(Percepts(*replay.window(rows, team.blueprint.window)))
