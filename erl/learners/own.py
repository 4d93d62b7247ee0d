"""A user's learner, which needs no base class, as a `Learner`."""

import inspect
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
from erl.nets.own_parts import OwnState, seeded_globally
from erl.nets.team import LearnerActor

_RUN_COLUMNS = ("steps", "generation", "updates", "seconds", "diversity", "faults", "success_rate")
_RUN_SUFFIXES = ("_steps", "_fitness", "_return")


class OwnLearner(Learner):
    """`build()` gives an object with `update`, and perhaps `critic`, `state_dict` and `load_state_dict`."""

    def __init__(self, actor: LearnerActor, seed: int, build: Callable[[], Any]) -> None:
        super().__init__(actor, seed)
        if len(self.blueprint.sides) > 1:
            raise ErlError("a learner of your own trains one side. Drop `sides`, or use a built-in learner.method.")
        self._actor = actor
        self._build = build
        self._calls = 0
        self.own = self._new(attempt=0)
        self._name = type(self.own).__name__
        self._state = OwnState(self.own, "learner")
        self._has_critic = _takes_two(getattr(self.own, "critic", None))
        self.caveats = list(self._state.caveats)
        if getattr(self.own, "critic", None) is not None and not self._has_critic:
            self.caveats.append(f"{self._name}.critic doesn't take (states, actions), so evolution goes without it.")
        if len(self.network.encoding):
            self.caveats.append(f"{self._name} trains the actor alone. The encoder of images or memory stays as it is.")

    def update(self, replay: Experience, count: int) -> dict[str, float]:
        self._calls += 1
        with seeded_globally(seeds.derive(self.seed, "update", self._calls)), torch.enable_grad():
            figures = self.own.update(replay, count)
        flat.rebind(self._actor, self.network.genome)
        return _as_figures(figures, self._name)

    def critic(self, side: int) -> Critic | None:
        return self._value if self._has_critic else None

    def _value(self, states: Tensor, actions: Tensor) -> Tensor:
        features = states[:, : self._actor.in_features]  # operators' states end with the action mask
        values = self.own.critic(features, actions)
        if not isinstance(values, Tensor) or values.numel() != len(states):
            got = list(values.shape) if isinstance(values, Tensor) else f"a {type(values).__name__}"
            raise ErlError(f"{self._name}.critic returned {got} for {len(states)} states. Return one value for each.")
        return values.reshape(-1)

    def restart(self, players: Sequence[Player], attempt: int, rest_until: int) -> None:
        self._rebuild(players[0], attempt)

    def state_dict(self) -> dict[str, Any]:
        return {"players": self.network.players(), "calls": self._calls, "own": self._state.save()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._calls = state["calls"]
        self._rebuild(Player.from_state(state["players"][0]), attempt=0)
        self._state.load(state["own"])
        flat.rebind(self._actor, self.network.genome)

    def _rebuild(self, player: Player, attempt: int) -> None:
        self.network.load(0, player)  # so that any copies of the actor are of the trained one
        self.own = self._state.part = self._new(attempt)
        self.network.load(0, player)  # again, since a constructor may draw new weights for the actor

    def _new(self, attempt: int) -> Any:
        with seeded_globally(seeds.derive(self.seed, "own learner", attempt)):
            own = self._build()
        flat.rebind(self._actor, self.network.genome)
        return own


def _takes_two(critic: Any) -> bool:
    try:
        inspect.signature(getattr(critic, "forward", critic)).bind("states", "actions")
    except TypeError:
        return False
    return True


def _as_figures(figures: Any, name: str) -> dict[str, float]:
    try:
        given: Mapping[Any, Any] = {} if figures is None else figures
        return {_column(str(key)): _number(value) for key, value in given.items()}
    except (AttributeError, TypeError, ValueError, RuntimeError):
        got = " ".join(repr(figures).split())
        raise ErlError(
            f"{name}.update returned {got:.60}. It should return a dict of numbers, such as {{'loss': 0.3}}."
        ) from None


def _column(name: str) -> str:
    """A figure never takes the place of one of the run's own."""
    return f"learner/{name}" if name in _RUN_COLUMNS or name.endswith(_RUN_SUFFIXES) else name


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, Tensor) else value)
