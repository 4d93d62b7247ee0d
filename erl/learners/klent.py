"""Regularised self-play, after KLENT ("Revisiting Regularized Policy Optimization for ... Two-Player Games", 2026).

Greedy Q-learning knows only the positions that its own best moves reach. Here the policy keeps every good move in use.
It is fitted to a slightly better one, and Q to the returns of the latest games.

Each agent learns from its own turns and rewards. So a player may move twice, or know what the other doesn't.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from erl.errors import ErlError
from erl.learners.built_in import OffPolicy
from erl.learners.config import EngineConfig, Schedules
from erl.learners.dqn.reference import advantages_of, q_of_action
from erl.learners.engines import Stages, Update
from erl.learners.experience import Experience, features_at, features_in_parts
from erl.learners.learner import Critic, Metrics
from erl.learners.ppo.reference import Trajectory, gae
from erl.learners.soap import Soap, matrices_of
from erl.nets import flat
from erl.nets.actors import mlp
from erl.nets.blueprint import Blueprint
from erl.nets.heads import probabilities, to_action
from erl.nets.team import LearnerActor, TeamNetwork
from erl.nets.weights import Networks, gradients
from erl.play import Player, Sampling
from erl.replay import Replay
from erl.settings import Count, Fraction, Function, Positive, Ramp, Size, Widths
from erl.specs import AgentSpec, spans
from erl.state import Saved

_WHERE_MIXED: dict[str, Any] = {
    "alpha": Ramp(start=0.3, end=0.09, steps=100_000),
    "beta": Ramp(start=0.1, end=5.0, steps=100_000),
    "recent_steps": 4096,
    "trace_decay": 0.8,
}
"""Mixed strategies go round in circles unless the policy moves slowly, and learns from fresh games."""


class KLENTConfig(EngineConfig):
    is_off_policy: ClassVar[bool] = False
    takes_priorities: ClassVar[bool] = False
    games_against_itself: ClassVar[float] = 1.0
    automatic: ClassVar[tuple[str, ...]] = ("mixed", *_WHERE_MIXED)

    method: Function = "klent"
    updates_per_step: Size = 1 / 32
    """Updates for each of the learner's steps."""
    batch_size: Positive = 128
    """Moves of each agent in each update."""
    recent_steps: Positive = 50_000
    """It trains on so many of its latest moves. `auto` is 4,096 for a mixed strategy."""
    lr: Ramp = Ramp.constant(2e-3)
    """The learning rate."""
    weight_decay: Size = 0.1
    """Decoupled weight decay, as in AdamW."""
    soap_inputs: Count = 256
    """A layer with up to this many inputs is preconditioned by SOAP. Wider ones are left to Adam."""
    alpha: Ramp = Ramp.constant(0.15)
    """The entropy's weight, for returns with a standard deviation of 1. For a mixed strategy `auto` falls to 0.09."""
    beta: Ramp = Ramp.constant(0.1)
    """The weight of the divergence from the present policy. For a mixed strategy `auto` rises to 5."""
    trace_decay: Fraction = 0.4
    """Lambda, from one of an agent's turns to its next. `auto` is 0.8 for a mixed strategy."""
    mixed: bool = False
    """Whether good play against an opponent has to draw its moves. `auto` is true if the game hides anything."""
    value_hidden: Widths = (256, 256)
    """Widths of the hidden layers of Q."""
    averaging: Fraction = 0.25
    """The actor that is evaluated and saved is an average over about this part of all its updates, the latest."""
    imitation_steps: Count = 20_000
    """An initial policy or a teacher is imitated with a weight that halves in so many steps. 0 turns that off."""

    @property
    def imitation_half_life(self) -> int:
        return self.imitation_steps

    def check(self, blueprint: Blueprint) -> None:
        if blueprint.config.sub_policies > 1 or any(agent.continuous for agent in blueprint.spec.agents):
            raise ErlError("klent makes only discrete choices, with no sub-policies. Set learner.method to sac.")
        if not min(self.beta.start, self.beta.end):
            raise ErlError("learner.beta is 0, which would let the policy jump. Make it larger.")

    def is_mixed(self, blueprint: Blueprint) -> bool:
        """Against fixed opponents, or with none, some best policy draws nothing."""
        return self.mixed and len(blueprint.seats) - len(blueprint.fixed) > 1

    def for_game(self, blueprint: Blueprint) -> dict[str, Any]:
        """What its other settings on `auto` become, once `mixed` is known."""
        return _WHERE_MIXED if self.is_mixed(blueprint) else {name: getattr(self, name) for name in _WHERE_MIXED}

    def beyond_numba(self, blueprint: Blueprint) -> str | None:
        return "learner.method klent"


@dataclass(frozen=True)
class KLENTSchedules(Schedules):
    lr: float
    actor_lr: float
    imitation: float
    alpha: float
    beta: float


class Moves(NamedTuple):
    """Stored steps, with what is to be learned from each."""

    ids: np.ndarray  # [T]
    acting: np.ndarray  # [T, N]
    logits: np.ndarray  # [T, action]: the actor's, as the step was read
    returns: np.ndarray  # [T, N]

    def select(self, which: np.ndarray) -> "Moves":
        return Moves(*(part[which] for part in self))


class KLENTNetworks(Networks):
    """Beside the actors, a network that gives Q for each option.

    Agents with the same spaces share it, since what wins in one seat mostly wins in the other. It is told who asks.
    """

    def __init__(self, team: TeamNetwork, config: KLENTConfig, seed: int) -> None:
        super().__init__(team)
        blueprint, agents = team.blueprint, team.blueprint.spec.agents
        first_alike = [next(k for k, other in enumerate(agents) if other.is_like(agent)) for agent in agents]
        kinds = sorted(set(first_alike))
        self.kind_of = [kinds.index(k) for k in first_alike]
        widths = [[blueprint.features(agents[k]) + len(agents), *config.value_hidden, agents[k].action] for k in kinds]
        with flat.seeded(seed + 1):
            self.q = nn.ModuleList(mlp(own, "relu", layer_norm=True) for own in widths)
        self.add("q", self.q)
        self.parts = {"actor": team.actors, "encoder": team.encoders, "q": self.q}
        self.soaps = {
            name: Soap(self.weights[name], matrices_of(own), config.soap_inputs) for name, own in self.parts.items()
        }

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        return super().tensors() | {"soap": {name: soap.squares for name, soap in self.soaps.items()}}


def improved_policy(logits: Tensor, q: Tensor, mask: Tensor, agent: AgentSpec, alpha: float, beta: float) -> Tensor:
    """The π' that maximises E[Q] + alpha H(π') - beta KL(π', π), over the allowed options. All are [B, action]."""
    return to_action((beta * logits + q) / (alpha + beta), agent, mask, pick=probabilities)


def cross_entropy(logits: Tensor, target: Tensor, mask: Tensor, agent: AgentSpec) -> Tensor:
    """[B], summed over the branches. All are [B, action]."""
    allowed = logits.masked_fill(~mask, -1e30)
    log_probs = torch.cat([allowed[:, branch].log_softmax(dim=1) for branch in spans(agent.branches)], dim=1)
    return -(target * log_probs).sum(dim=1)


class KLENT(OffPolicy[KLENTSchedules, Moves]):
    """The plan of a burst is the moves [updates, trained agents, B] that it trains on."""

    config_class = KLENTConfig
    config: KLENTConfig
    nets: KLENTNetworks
    learns_from_all = False
    _recent: Saved[Moves]
    _read_until: Saved[int] = 0
    _deviation: Saved[float] = 0.0
    """The largest standard deviation that a round's returns have had."""

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        nobody = np.zeros((0, len(self.agents)), np.float32)
        self._recent = Moves(np.zeros(0, np.int64), nobody > 0, np.zeros((0, self.spec.action), np.float32), nobody)

    def build_networks(self, seed: int) -> KLENTNetworks:
        return KLENTNetworks(self.network, self.config, seed)

    @property
    def is_mixed(self) -> bool:
        return self.config.is_mixed(self.blueprint)

    @property
    def averaged(self) -> TeamNetwork:
        return self.nets.target_team

    def sampling(self, steps: int) -> Sampling:
        return self.learned_sampling()

    def learned_sampling(self) -> Sampling:
        return Sampling(np.ones(self.spec.action, np.float32))

    def update(self, replay: Experience, count: int) -> Metrics:
        memory, config = replay.memory, self.config
        if self._read_until < memory.next_id:
            new = self._read(memory, config.alpha.at(replay.steps), config.beta.at(replay.steps))
            self._recent = Moves(*map(np.concatenate, zip(self._recent, new, strict=True)))
            self._read_until = memory.next_id
        self._recent = self._recent.select(np.flatnonzero(self._recent.ids >= memory.oldest)[-config.recent_steps :])
        if not len(self._recent.ids):
            return {}
        metrics = super().update(replay, count)
        for soap in self.nets.soaps.values():
            soap.refresh_if_due(count)
        return metrics

    def _read(self, replay: Replay, alpha: float, beta: float) -> Moves:
        """Its own new moves, and at first the warm-up's, with the targets that the networks give them now."""
        ids = np.arange(max(self._read_until, replay.oldest), replay.next_id)
        stored = replay.read(int(ids[0]), replay.next_id, names=["reward", "remaining", "terminal", "own"])
        logits, value = self._improved(replay, torch.from_numpy(ids % replay.size).to(self.device), alpha, beta)
        acting = (stored["remaining"] > 0) & (stored["own"] | (not self._read_until))[:, None]

        goes_on, zeros = (stored["remaining"] > 1).astype(np.float32), np.zeros_like(value)
        discount = np.float32(self.gamma) * ~(stored["terminal"] & (stored["remaining"] == 1))
        _, to_come = gae(Trajectory(stored["reward"], zeros, zeros, discount, goes_on), lam=1.0)
        self._deviation = max(self._deviation, float(to_come[acting].std()) if acting.any() else 0.0)
        self.reward_scale = 1 / (self._deviation or 1.0)

        reward, next_value = stored["reward"] * np.float32(self.reward_scale), np.roll(value, -1, axis=0)
        _, returns = gae(Trajectory(reward, value, next_value, discount, goes_on), self.config.trace_decay)
        return Moves(ids, acting, logits, returns).select(np.flatnonzero(acting.any(axis=1)))

    @torch.no_grad()
    def _improved(self, replay: Replay, rows: Tensor, alpha: float, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """The actor's logits [T, action], and each agent's value under π' [T, N]."""
        features, mask = features_in_parts(self.network, replay, rows), replay.columns["mask"][rows]
        all_logits, values = advantages_of(self.network, features), []
        for i, logits in enumerate(all_logits):
            agent, q = self.spec.agents[i], self.q_values(i, features)
            policy = improved_policy(logits, q, mask[:, self.spec.action_columns[i]], agent, alpha, beta)
            values.append(q_of_action(q, policy, agent).mean(dim=1))
        return torch.cat(all_logits, dim=1).cpu().numpy(), torch.stack(values, dim=1).cpu().numpy()

    def q_values(self, agent: int, features: Tensor) -> Tensor:
        """[B, the agent's action], from the team's features. Q sees what the actor does, and no more."""
        who = torch.eye(len(self.agents), device=features.device)[agent].expand(len(features), -1)
        seen = features[:, self.blueprint.feature_columns[agent]]
        return self.nets.q[self.nets.kind_of[agent]](torch.cat([seen, who], dim=1))

    def schedules(self, replay: Replay, steps: int) -> KLENTSchedules:
        lr, alpha, beta = (ramp.at(steps) for ramp in (self.config.lr, self.config.alpha, self.config.beta))
        return KLENTSchedules(lr, lr * (steps >= self.actor_rests_until), self.imitation(steps), alpha, beta)

    def draw(self, replay: Replay, updates: int, rng: np.random.Generator) -> Moves:
        """An agent with no recent move gets another's, which then counts for nothing."""
        own = (np.flatnonzero(self._recent.acting[:, agent]) for agent in self.blueprint.trained_agents)
        places = [rng.choice(moves if len(moves) else 1, (updates, self.config.batch_size)) for moves in own]
        return self._recent.select(np.stack(places, axis=1))

    def updates(self, plan: Moves) -> Iterable[Update]:
        parts = (torch.from_numpy(part).to(self.device) for part in plan)
        return (Update(list(inputs)) for inputs in zip(*parts, strict=True))

    def step(self, replay: Replay, now: KLENTSchedules, inputs: list[Tensor], stages: Stages) -> Tensor:
        """Returns the mean squared error of Q."""
        nets, batches = self.nets, zip(self.blueprint.trained_agents, *inputs, strict=True)
        losses = [self.losses(replay, now, agent, Moves(*batch)) for agent, *batch in batches]
        policy_loss, q_loss = (torch.stack(own).mean() for own in zip(*losses, strict=True))
        for name, grad in gradients(policy_loss + q_loss, **nets.parts).items():
            weights = nets.weights[name]
            nets.soaps[name].descend(grad, now.lr if name == "q" else now.actor_lr, self.config.weight_decay)
            weights.follow(1 / (1 + self.config.averaging * weights.steps))
        return q_loss.detach()

    def losses(self, replay: Replay, now: KLENTSchedules, i: int, batch: Any) -> tuple[Tensor, Tensor]:
        """One agent's cross-entropy with π', and the squared error of its Q. `batch` is B `Moves` as tensors."""
        agent, columns, rows = self.spec.agents[i], self.spec.action_columns[i], batch.ids % replay.size
        action, mask = (replay.columns[name][rows, columns] for name in ("action", "mask"))
        features, acting = features_at(self.network, replay, rows), batch.acting[:, i]
        logits = self.network.actor(i)(features[:, self.blueprint.feature_columns[i]])
        q = self.q_values(i, features)
        target = improved_policy(batch.logits[:, columns], q.detach(), mask, agent, now.alpha, now.beta)
        policy_loss = (cross_entropy(logits, target, mask, agent) * acting).mean()
        error = q_of_action(q, action, agent) - batch.returns[:, i, None]
        imitation = now.imitation * self.teacher.loss(features, replay, rows) if self.teacher else 0
        return policy_loss + imitation, (error.square() * acting[:, None]).mean()

    def critic(self, side: int) -> Critic:
        """The expected Q of a side's choices, which come as probabilities."""
        agents, members = self.spec.agents, list(self.blueprint.sides.values())[side]

        def expected_q(states: Tensor, actions: Tensor) -> Tensor:
            choices = zip(members, actions.split([agents[i].action for i in members], dim=1), strict=True)
            values = [q_of_action(self.q_values(i, states), probs, agents[i]).mean(dim=1) for i, probs in choices]
            return torch.stack(values).sum(dim=0)

        return expected_q

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self._recent = self._recent.select(np.zeros(0, int))
