"""What the loop asks of a learner, and what all learners do alike: keep, save and restart their networks."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.learners.config import LearnerConfig
from erl.learners.experience import Experience, RowRuns, features_at
from erl.nets.rescaling import in_scales
from erl.nets.team import LearnerActor, TeamActors, TeamNetwork
from erl.nets.weights import Networks
from erl.play import Job, Normaliser, Player, Sampling
from erl.replay import Replay
from erl.state import Decoder, Saved, Stateful, encode

_HALF_LIVES = 20
"""After so many, its weight no longer counts, and it isn't asked."""

BURST = 50
"""The most updates that the loop asks for at once. A run can be interrupted between two bursts."""
Critic = Callable[[Tensor, Tensor], Tensor]
"""states [B, n], actions [B, m] -> values [B]."""
Metrics = dict[str, float]
"""For metrics.csv."""
NO_STEPS = np.zeros(0, np.int64)
_LARGEST_WEIGHT = 1e6


class Teacher:
    """A trained start that a learner imitates while its new critic is still poor (Schmitt et al., 2018)."""

    def __init__(self, student: TeamNetwork, players: Sequence[Player]) -> None:
        self.players = list(players)
        self._student = student
        self.network = TeamNetwork(student.blueprint, seed=0, device=student.genome.device)
        for side, player in enumerate(players):
            self.network.load(side, player)
        is_continuous = [k < agent.continuous for agent in student.spec.agents for k in range(agent.action)]
        self._is_continuous = torch.tensor(is_continuous, device=student.genome.device)

    @staticmethod
    def weight(steps: int, half_life: int) -> float:
        """Of its loss, so many steps after the student's actor began to learn."""
        return 0.5 ** (max(0, steps) / half_life) if steps < _HALF_LIVES * half_life else 0.0

    def loss(self, features: Tensor, replay: Replay, rows: Tensor, context: RowRuns | None = None) -> Tensor:
        """The squared distance of the student's actions and logits from the teacher's. `features` are the student's.

        Before tanh, an evolved actor's outputs can be huge. A student who copied them would have no entropy left.
        """
        with torch.no_grad():
            taught = self._squashed(TeamActors(self.network)(features_at(self.network, replay, rows, context)))
        gaps = (self._squashed(TeamActors(self._student)(features)) - taught).square()
        acting = replay.columns["remaining"][rows] > 0
        of_agents = [gaps[:, columns].sum(dim=1) for columns in self._student.spec.action_columns]
        return (torch.stack(of_agents, dim=1) * acting).sum(dim=1).mean()

    def _squashed(self, raw: Tensor) -> Tensor:
        return torch.where(self._is_continuous, raw.tanh(), raw)

    def genome(self) -> np.ndarray:
        """Its actors for the student's present observation scales."""
        blueprint, scales = self._student.blueprint, self._student.normaliser
        players = (in_scales(player, blueprint, side, scales) for side, player in enumerate(self.players))
        return np.concatenate([player.genome for player in players])


class Sampled(NamedTuple):
    """An episode, or a piece of one, whose actions were drawn by the learner's `sampling` or `member_sampling`."""

    job: Job
    ids: tuple[int, int]
    """Where its steps lie in the replay memory: the first id, and the one after the last."""


class RewardScale(NamedTuple):
    """`(reward - centre) * scale` has a size near 1."""

    scale: float = 1.0
    centre: float = 0.0
    horizon: Callable[[float], float] = lambda gamma: 0.0
    """From a discount to the discounted count of a step and all after it, on average."""
    is_continuing: bool = False
    """Only time limits have ended episodes so far."""


class Learner(Stateful):
    """Improves an actor from experience. The options are the settings of its `config_class`.

    An off-policy learner trains in `update`, while the next episodes are being played. An on-policy one trains in
    `observe`, so that the episodes planned right after it are played by its latest weights.
    """

    config_class: ClassVar[type[LearnerConfig]] = LearnerConfig
    bursts: Saved[int]
    reward_scale: Saved[float]
    actor_rests_until: Saved[int]
    learns_from_all = True
    """False if others' episodes teach it little. It then starts again from a member who sets a record."""
    stretch = 0
    """Above 0, it plays exactly this many steps between two calls of `observe`, where the env can be paused."""

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        self.seed = seed
        self.config = self.config_class(**options)
        self.network: TeamNetwork = actor.network
        """The weights that are being trained."""
        self.blueprint, self.spec, self.device = self.network.blueprint, self.network.spec, self.network.genome.device
        self.agents = range(len(self.spec.agents))
        self.reward_scale = 1.0
        """What the learner multiplies rewards by."""
        self.rewards = RewardScale()
        """The run's. The learner takes their centre off every reward."""
        self.teacher: Teacher | None = None
        self.bursts = 0
        self.fresh = NO_STEPS
        """The ids of the steps that an on-policy learner has yet to learn from."""
        self.actor_rests_until = 0
        """Before this step only the critics learn, so that a new critic can't spoil a trained actor."""

    @cached_property
    def nets(self) -> Networks:
        """Built as they are first needed. In a run that is after the warm-up, which may settle their sizes."""
        return self.build_networks(self.seed)

    def build_networks(self, seed: int) -> Networks:
        """Untrained ones, around `self.network`."""
        return Networks(self.network)

    @property
    def engine_name(self) -> str:
        """Of what does the arithmetic of its updates."""
        return "torch"

    @property
    def averaged(self) -> TeamNetwork:
        """The weights that are evaluated and injected: a running average, where the learner keeps one."""
        return self.network

    @property
    def is_mixed(self) -> bool:
        """Whether it learns a mixed strategy for a game. Its actor then always plays by `learned_sampling`."""
        return False

    @property
    def gamma(self) -> float:
        """The discount that is in effect."""
        return self.config.gamma

    def reconfigure(self, config: LearnerConfig) -> None:
        """Go on with other settings, which change no shape."""
        self.config = config

    def begin(self) -> None:
        """The warm-up has ended, and has settled the config."""

    def due(self, owed: int) -> int:
        """How many updates it wants now, when `updates_per_step` owes it this many."""
        return owed

    def update(self, replay: Experience, count: int) -> Metrics:
        raise NotImplementedError

    def observe(self, played: Sequence[Sampled], replay: Experience) -> tuple[int, Metrics]:
        """Take a round's sampled episodes, before the next round is planned. Returns the updates that it made."""
        return 0, {}

    def fresh_batch(self, played: Sequence[Sampled], replay: Experience, size: int) -> np.ndarray:
        """For `observe`: the ids of the steps played since the last batch, once there are `size` of them."""
        self.fresh = np.concatenate([self.fresh, *(np.arange(*piece.ids) for piece in played)])
        if len(self.fresh) < size:
            return NO_STEPS
        ids, self.fresh = self.fresh[self.fresh >= replay.memory.oldest], NO_STEPS
        return ids

    def measure(self, replay: Experience) -> Metrics:
        """More metrics than `update` gives, which cost a pass of their own. It changes nothing."""
        return {}

    def sampling(self, steps: int) -> Sampling | None:
        """How its own episodes draw their actions. None is the run's exploration noise."""
        return None

    def member_sampling(self, steps: int) -> Sampling | None:
        """How the members of its population draw theirs. None is without noise."""
        return None

    def learned_sampling(self) -> Sampling | None:
        """The distribution that it has learned around its actor's outputs, if that can be saved with the actor."""
        return None

    def explorers(self) -> tuple[Player, ...]:
        """Who plays each side in the learner's own episodes."""
        return self.network.players()

    def critic(self, side: int) -> Critic | None:
        """What a side's actions are worth, in scaled rewards; None for a learner with no such critic."""
        return None

    def improve(self, side: int, genomes: Tensor, replay: Experience, steps: int) -> Tensor:
        """A side's genomes [P, D] after so many gradient steps up the critic. Unchanged, where it can't."""
        return genomes

    def in_env_units(self, value: Any, agents: Sequence[int] = (0,)) -> Any:
        """The sum of those agents' values from its critics, as a sum of the env's own rewards."""
        return value / self.reward_scale + len(agents) * self.rewards.centre * self.rewards.horizon(self.gamma)

    def imitation(self, steps: int) -> float:
        """The weight of the teacher's loss."""
        half_life = self.config.imitation_half_life
        return Teacher.weight(steps - self.actor_rests_until, half_life) if self.teacher and half_life else 0.0

    def rescale(self, normaliser: Normaliser, rewards: RewardScale) -> None:
        """The run's latest scales."""
        self.rewards = rewards
        self.network.normalise_with(normaliser)
        self.averaged.normalise_with(normaliser)

    @property
    def diverged(self) -> bool:
        return not all(bool((weights.params.abs() < _LARGEST_WEIGHT).all()) for weights in self.nets.weights.values())

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        """Take these weights and forget all else. The actor may stand still until step `rest_until`."""
        for side, player in enumerate(players):
            self.network.load(side, player)
        self.actor_rests_until = rest_until
        self.nets.take(self.build_networks(seeds.derive(self.seed, "restart", attempt)))
        self._learn_from(players)

    def imitate(self, players: Sequence[Player], steps: int) -> None:
        """From that step on, if it has an imitation loss."""
        if self.config.imitation_half_life:
            self.actor_rests_until = max(self.actor_rests_until, steps)
            self._learn_from(players)

    def _learn_from(self, players: Sequence[Player]) -> None:
        if players and self.config.imitation_half_life:
            self.teacher = Teacher(self.network, players)

    def state_dict(self) -> dict[str, Any]:
        """NumPy arrays and JSON values, from which `load_state_dict` goes on exactly."""
        teacher = self.teacher.players if self.teacher else []
        return super().state_dict() | encode({"weights": self.nets.tensors(), "teacher": teacher})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensors in self.nets.tensors().items():
            for key, tensor in tensors.items():
                tensor.copy_(torch.from_numpy(state["weights"][name][key]))
        super().load_state_dict(state)
        self._learn_from(Decoder().decode(list[Player], state["teacher"]))
