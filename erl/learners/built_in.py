"""What the built-in learners share: an update in PyTorch, and the choice of the engine that runs it."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from erl import seeds
from erl.errors import ErlError
from erl.learners.config import EngineConfig, LearnerConfig, ReplaySchedules, Schedules
from erl.learners.engines import Eager, Engine, Graphed, Stages, Update
from erl.learners.experience import Experience, RowRuns
from erl.learners.learner import BURST, Learner, Metrics, Teacher
from erl.nets.team import LearnerActor
from erl.replay import Replay

Now = TypeVar("Now", bound=Schedules)
Plan = TypeVar("Plan")


class BatchRows(NamedTuple):
    rows: Tensor  # [B]
    weight: Tensor  # [B]: importance weights
    context: RowRuns | None


class BuiltIn(Learner, Generic[Now, Plan]):
    """`Now` is its schedules, and a `Plan` is all else that a burst of updates needs, such as its random draws."""

    config: EngineConfig
    loss_names: ClassVar[tuple[str, ...]] = ("critic_loss",)
    """Of what `step` returns."""
    has_fixed_shapes = True
    """A CUDA graph is recorded for each shape of the inputs, so a learner whose shapes vary runs without one."""

    def __init__(self, actor: LearnerActor, seed: int, **options: Any) -> None:
        super().__init__(actor, seed, **options)
        self.config.check(self.blueprint)
        if self.config.engine == "numba" and (obstacle := self._beyond_numba()):
            raise ErlError(f"the Numba engine can't run with {obstacle}. Set learner.engine to auto or torch.")

    def updates(self, plan: Plan) -> Iterable[Update]:
        """The plan, as the arguments of each `step`."""
        raise NotImplementedError

    def step(self, replay: Replay, now: Now, inputs: list[Tensor], stages: Stages) -> Tensor:
        """One update, which never waits for the device. Returns its losses."""
        raise NotImplementedError

    def compiled(self) -> Engine[Now, Plan]:
        """The engine that does the same with a kernel."""
        raise NotImplementedError

    @cached_property
    def engine(self) -> Engine[Now, Plan]:
        if self._planned_engine() == Eager.name:
            return Eager(self)
        return Graphed(self) if self._planned_engine() == Graphed.name else self.compiled()

    @property
    def engine_name(self) -> str:
        return self.engine.name if "engine" in vars(self) else self._planned_engine()

    def _planned_engine(self) -> str:
        if self.config.engine == "torch":
            return Eager.name
        if not self._beyond_numba():
            return "numba"
        return Graphed.name if self.device.type == "cuda" and self.has_fixed_shapes else Eager.name

    def _beyond_numba(self) -> str | None:
        device = None if self.device.type == "cpu" else f"--device {self.device}"
        return self.config.beyond_numba(self.blueprint) or device

    def reconfigure(self, config: LearnerConfig) -> None:
        super().reconfigure(config)
        vars(self).pop("engine", None)

    def current_teacher(self) -> Teacher:
        """For a kernel, while `imitation` is above zero."""
        assert self.teacher is not None
        return self.teacher


class OffPolicy(BuiltIn[Now, Plan]):
    """It trains on batches from the replay memory, in bursts."""

    def schedules(self, replay: Replay, steps: int) -> Now:
        """After so many of its steps."""
        raise NotImplementedError

    def draw(self, replay: Replay, updates: int, rng: np.random.Generator) -> Plan:
        """All the randomness of so many updates, so that every engine sees the same."""
        raise NotImplementedError

    @property
    def draws_per_batch(self) -> int:
        """One for each row, or with a memory for each sequence."""
        return getattr(self.config, "batch_size", 1) // self.config.sequence_steps(self.blueprint)

    def batch_rows(self, replay: Replay, uniform: Tensor, beta: float, n_step: int) -> BatchRows:
        """From `draws_per_batch` numbers. `n_step` is the furthest that a target looks ahead."""
        rows, weight = replay.draw(uniform, replay.own_rows(len(uniform)), beta)
        steps, window = self.config.sequence_steps(self.blueprint), self.blueprint.window
        if steps == 1:
            return BatchRows(rows, weight, None)
        rows = replay.sequences(rows, steps)
        starts = replay.earlier(rows[: len(uniform)], window - steps)
        return BatchRows(rows, weight.repeat(steps), RowRuns(starts, window + n_step))

    def replay_schedules(self, replay: Replay, steps: int) -> ReplaySchedules:
        return ReplaySchedules(self.gamma, self.reward_scale, self.rewards.centre, replay.config.beta.at(steps))

    def update(self, replay: Experience, count: int) -> Metrics:
        return {"critic_loss": self.train(replay.memory, count, replay.steps)}

    def train(self, replay: Replay, count: int, steps: int) -> float:
        """Make `count` updates, with the schedules as at `steps`. Returns the last one's mean squared TD error."""
        if not len(replay):
            raise ErlError("the replay memory is still empty. Play a round before you train on it.")
        loss = math.nan
        for plan in self.plans(replay, count):
            (loss,) = self.engine.burst(replay, self.schedules(replay, steps), plan)
        return loss

    def plans(self, replay: Replay, count: int) -> Iterable[Plan]:
        """Those of the next bursts, which make `count` updates in all."""
        for done in range(0, count, BURST):
            self.bursts += 1
            yield self.draw(replay, min(BURST, count - done), seeds.generator(self.seed, "burst", self.bursts))
