"""A user's learner, which needs no base class, as a `Learner`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from erl import seeds
from erl.errors import ErlError
from erl.learners.experience import Experience
from erl.learners.learner import NO_STEPS, Critic, Learner, Metrics, Sampled
from erl.nets import flat
from erl.nets.own_parts import OwnState, seeded_globally
from erl.nets.team import LearnerActor
from erl.play import Player, Sampling
from erl.settings import Positive, checked
from erl.state import Decoder

_RUN_COLUMNS = ("steps", "generation", "updates", "seconds", "diversity", "faults", "success_rate")
_RUN_SUFFIXES = ("_steps", "_fitness", "_return")


class OwnLearner(Learner):
    """`build()` gives an object with `update` or `learn`. It may have `sampling`, `critic` and a saved state too."""

    def __init__(self, actor: LearnerActor, seed: int, build: Callable[[], Any], trains_encoder: bool) -> None:
        super().__init__(actor, seed)
        if len(self.blueprint.seats) > 1:
            raise ErlError("a learner of your own trains one side, and this is a game. Use a built-in learner.method.")
        self._actor = actor
        self._build = build
        self._calls = 0
        self.own = self._new(attempt=0)
        self._name = type(self.own).__name__
        self._state = OwnState(self.own, "learner")
        self._has_critic = _takes_two(getattr(self.own, "critic", None))
        self.learns_from_all = hasattr(self.own, "update")
        if not self.learns_from_all:
            self.stretch = checked(getattr(self.own, "batch_steps", None), Positive, f"{self._name}.batch_steps")
            if not hasattr(self.own, "sampling"):
                raise ErlError(f"{self._name} has learn and no sampling. Say there how its actions are drawn.")
        self.caveats = list(self._state.caveats)
        if getattr(self.own, "critic", None) is not None and not self._has_critic:
            self.caveats.append(f"{self._name}.critic doesn't take (states, actions), so evolution goes without it.")
        if len(self.network.encoding) and not trains_encoder:
            self.caveats.append(f"{self._name} takes no `encoder`, so that of images or memory stays as it is.")

    def due(self, owed: int) -> int:
        return owed if self.learns_from_all else 0

    def update(self, replay: Experience, count: int) -> Metrics:
        metrics = self._call("update", replay, count)
        if replay.memory.config.prioritized and not replay.has_updated_priorities:
            raise ErlError(
                f"--per would do nothing, since {self._name}.update never calls replay.update_priorities(ids, errors). "
                "Call it there, or drop --per."
            )
        return metrics

    def observe(self, played: Sequence[Sampled], replay: Experience) -> tuple[int, Metrics]:
        ids = NO_STEPS if self.learns_from_all else self.fresh_batch(played, replay, self.stretch)
        return (1, self._call("learn", replay.read(ids))) if len(ids) else (0, {})

    def _call(self, method: str, *arguments: Any) -> Metrics:
        self._calls += 1
        with seeded_globally(seeds.derive(self.seed, "update", self._calls)), torch.enable_grad():
            metrics = getattr(self.own, method)(*arguments)
        self._rebind()
        return _as_metrics(metrics, f"{self._name}.{method}")

    def _rebind(self) -> None:
        """An optimiser or a move may have given the parameters storage of their own."""
        flat.rebind(self._actor, self.network.genome)
        flat.rebind(self.network.encoders, self.network.encoding)

    @torch.no_grad()
    def sampling(self, steps: int) -> Sampling | None:
        if not hasattr(self.own, "sampling"):
            return None
        given = self.own.sampling()
        try:
            return _sampling_from(self._actor.continuous.cpu(), **given)
        except (TypeError, ValueError, RuntimeError):
            got = " ".join(repr(given).split())
            raise ErlError(
                f"{self._name}.sampling returned {got:.60}. It should return a dict with any of std, temperature and "
                f"epsilon. The first two are each a number, or {self.spec.action} of them, and none is negative."
            ) from None

    def learned_sampling(self) -> Sampling | None:
        return None if self.learns_from_all else self.sampling(steps=0)

    @property
    def diverged(self) -> bool:
        return not bool(self.network.genome.isfinite().all() and self.network.encoding.isfinite().all())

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
        self.fresh = NO_STEPS

    def state_dict(self) -> dict[str, Any]:
        return {
            "players": self.network.players(),
            "calls": self._calls,
            "fresh": self.fresh,
            "own": self._state.save(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._calls, self.fresh = state["calls"], state["fresh"]
        self._rebuild(Decoder().decode(Player, state["players"][0]), attempt=0)
        self._state.load(state["own"])
        self._rebind()

    def _rebuild(self, player: Player, attempt: int) -> None:
        self.network.load(0, player)  # so that any copies of the actor are of the trained one
        self.own = self._state.part = self._new(attempt)
        self.network.load(0, player)  # again, since a constructor may draw new weights for the actor

    def _new(self, attempt: int) -> Any:
        with seeded_globally(seeds.derive(self.seed, "own learner", attempt)):
            own = self._build()
        self._rebind()
        return own


def _sampling_from(is_continuous: Tensor, std: Any = 0.0, temperature: Any = 0.0, epsilon: Any = 0.0) -> Sampling:
    std, temperature = (torch.as_tensor(given, dtype=torch.float32).cpu() for given in (std, temperature))
    scale = torch.where(is_continuous, std, temperature).reshape(len(is_continuous))
    if (scale < 0).any() or not 0 <= epsilon <= 1:
        raise ValueError
    return Sampling(scale.numpy().copy(), float(epsilon))


def _takes_two(critic: Any) -> bool:
    try:
        inspect.signature(getattr(critic, "forward", critic)).bind("states", "actions")
    except TypeError:
        return False
    return True


def _as_metrics(metrics: Any, name: str) -> dict[str, float]:
    try:
        given: Mapping[Any, Any] = {} if metrics is None else metrics
        return {_column(str(key)): _number(value) for key, value in given.items()}
    except (AttributeError, TypeError, ValueError, RuntimeError):
        got = " ".join(repr(metrics).split())
        raise ErlError(
            f"{name} returned {got:.60}. It should return a dict of numbers, such as {{'loss': 0.3}}."
        ) from None


def _column(name: str) -> str:
    """A metric never takes the place of one of the run's own."""
    return f"learner/{name}" if name in _RUN_COLUMNS or name.endswith(_RUN_SUFFIXES) else name


def _number(value: Any) -> float:
    return float(value.detach() if isinstance(value, Tensor) else value)
