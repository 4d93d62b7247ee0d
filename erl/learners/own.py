"""A user's learner, which needs no base class, as a `Learner`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from erl import seeds
from erl.episode import Player
from erl.errors import ErlError
from erl.learners.experience import Experience
from erl.learners.learner import Critic, Learner
from erl.nets import flat
from erl.nets.own_parts import OwnState
from erl.nets.team import LearnerActor


class OwnLearner(Learner):
    """`build(actor)` gives an object with `update`, and perhaps `critic`, `state_dict` and `load_state_dict`."""

    def __init__(self, actor: LearnerActor, seed: int, build: Callable[[LearnerActor], Any]) -> None:
        super().__init__(actor, seed)
        if len(self.blueprint.sides) > 1:
            raise ErlError("a learner of your own trains one side. Drop `sides`, or use a built-in learner.method.")
        self._actor = actor
        self._build = build
        self._calls = 0
        self.own = self._new(attempt=0)
        self._state = OwnState(self.own, "learner")

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        self._calls += 1
        with flat.seeded(seeds.derive(self.seed, "update", self._calls)), torch.enable_grad():
            figures = self.own.update(replay, count)
        flat.rebind(self._actor, self.network.genome)
        return _as_figures(figures, type(self.own).__name__)

    def critic(self, side: int) -> Critic | None:
        if getattr(self.own, "critic", None) is None:
            return None

        def value(states: Tensor, actions: Tensor) -> Tensor:
            features = states[:, : self._actor.in_features]  # operators' states end with the action mask
            return self.own.critic(features, actions).squeeze(-1)

        return value

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        super().restart(players, attempt, rest_until)
        self.own = self._state.part = self._new(attempt)

    def state_dict(self) -> dict[str, Any]:
        return {"players": self.network.players(), "calls": self._calls, "own": self._state.save()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._calls = state["calls"]
        self.network.load(0, Player(*state["players"][0]))
        self.own = self._state.part = self._new(attempt=0)  # so that any copies of the actor are of the trained one
        self._state.load(state["own"])
        flat.rebind(self._actor, self.network.genome)

    def _new(self, attempt: int) -> Any:
        with flat.seeded(seeds.derive(self.seed, "own learner", attempt)):
            own = self._build(self._actor)
        flat.rebind(self._actor, self.network.genome)
        return own


def _as_figures(figures: Any, name: str) -> dict[str, float]:
    try:
        given: Mapping[Any, Any] = figures or {}
        return {str(key): float(value.detach() if isinstance(value, Tensor) else value) for key, value in given.items()}
    except (AttributeError, TypeError, ValueError, RuntimeError):
        raise ErlError(
            f"{name}.update returned {figures!r:.60}. It should return a dict of numbers, such as {{'loss': 0.3}}."
        ) from None
