"""What training relies on in a learner, tried in short runs on a task that takes seconds."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from erl.errors import ErlError
from erl.policy.policy import Policy
from erl.runs.trainer import Trainer

_SIZE, _LENGTH = 4, 10
_ROUND = 200  # steps
_GAIN = 0.2
"""In reward per step, of which the best is 1. A round's mean varies by about 0.04."""
_PLACES = np.eye(4, dtype=np.float32)
_CLEAR_PUSH, _STEADY_ROUNDS = 0.2, 8
Start = Callable[..., Trainer]


class _Signs(gymnasium.Env):
    """Pays for actions with the signs of the observation; or, if they are discrete, for naming its largest entry."""

    observation_space = Box(-1, 1, (_SIZE,))

    def __init__(self, discrete: bool) -> None:
        self.action_space = Discrete(_SIZE) if discrete else Box(-1, 1, (_SIZE,))
        self._discrete = discrete

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._draw(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        reward = action == self._seen.argmax() if self._discrete else np.mean(action * np.sign(self._seen))
        return self._draw(), float(reward), self._steps == _LENGTH, False, {}

    def _draw(self) -> np.ndarray:
        self._seen = self.np_random.uniform(-1, 1, _SIZE).astype(np.float32)
        return self._seen.copy()


class _Doors(gymnasium.Env):
    """In a hall, a higher action costs more, and leads more often to the rich room and less often to the poor one.

    From the first hall the episode goes on, so the cost is worth paying. In the second it terminates, and the room is
    only seen. Episodes also start in the rooms, so that their values are known.
    """

    OPEN_HALL, LAST_HALL, RICH, POOR = range(4)
    observation_space = Box(0, 1, (4,))

    def __init__(self, discrete: bool) -> None:
        self.action_space = Discrete(2) if discrete else Box(-1, 1, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = self.np_random.choice(4, p=[0.45, 0.45, 0.05, 0.05])
        return _PLACES[self._place].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        place, push = self._place, _push(action)
        if place in (self.RICH, self.POOR):
            return _PLACES[place].copy(), 1.0 if place == self.RICH else -1.0, True, False, {}
        self._place = self.RICH if self.np_random.uniform(-1, 1) < push else self.POOR
        return _PLACES[self._place].copy(), -0.4 * push, bool(place == self.LAST_HALL), False, {}


def _push(action: Any) -> float:
    """From -1 to 1."""
    return float(action[0]) if np.ndim(action) else 2.0 * action - 1


def check_learner(method: Any, *, discrete: bool = False, steps: int = 10_000, **options: Any) -> None:
    """Raise an ErlError that says what is wrong with a learner's class. `options` are as `learner.options`.

    It must return metrics, repeat from its seed, and improve its actor within `steps` steps of an easy task, whose
    actions are continuous unless `discrete`. If it has a critic, that must give a finite value for each state. If it
    has `state_dict`, it must go on exactly from there. In a second task of as many steps, it must give up a reward for
    a larger one a step later, and expect none after a termination.
    """
    settings: dict[str, Any] = {
        "env_kwargs": {"discrete": discrete},
        "steps": max(steps, 10 * _ROUND),
        "pop_size": 0,
        "learner": {"method": method, "gamma": 0.5, "options": options},
        "actor": {"hidden": [32]},
        "exploration": {"warmup_steps": _ROUND},
        "rollout": {"round_steps": _ROUND},
        "evaluation": {"episodes": 1, "steps": 0},
        "test": {"episodes": 0},
    }
    with tempfile.TemporaryDirectory() as folder:

        def start(name: str) -> Trainer:
            return Trainer(_Signs, out=Path(folder, name), resume=True, workers=0, device="cpu", **settings)

        with start("straight") as trainer:
            returns = _play(trainer, rounds=4)
            saves = hasattr(trainer.learner, "state_dict")
            problem = _bad_critic(trainer) or _no_repeat(start, returns, saves) or _no_gain(trainer, returns[0])
        if not problem:
            settings["learner"]["gamma"] = 0.95
            with Trainer(_Doors, out=Path(folder, "doors"), workers=0, device="cpu", **settings) as trainer:
                problem = _bad_bootstrap(trainer)
    if problem:
        raise ErlError(f"{getattr(method, '__name__', method)} {problem}")


def _play(trainer: Trainer, rounds: int) -> list[float]:
    """The learner's mean reward per step in each of its next rounds. Equal means come only from equal weights."""
    returns: list[float] = []
    while len(returns) < rounds and not trainer.done:
        metrics = trainer.round()
        if "exploration_return" in metrics:
            returns.append(metrics["exploration_return"] / _LENGTH)
    return returns


def _bad_critic(trainer: Trainer) -> str | None:
    batch = trainer.replay.sample(8)
    if trainer.critic is None or trainer.critic(batch.states, batch.actions).isfinite().all():
        return None
    return "has a critic that gives NaN or infinity. Lower its learning rate, or look for a division by zero."


def _no_gain(trainer: Trainer, first: float) -> str | None:
    latest = first
    while latest < first + _GAIN and (returns := _play(trainer, rounds=1)):
        (latest,) = returns
    if latest >= first + _GAIN:
        return None
    return (
        f"doesn't learn: in {trainer.steps:,} steps its reward went from {first:.2f} to {latest:.2f}, of at most 1. "
        "update should train the very actor that the class was given, in place, towards higher reward."
    )


def _bad_bootstrap(trainer: Trainer) -> str | None:
    """It passes once its actor has been right in both halls for several rounds on end."""
    steady = 0
    while steady < _STEADY_ROUNDS and not trainer.done:
        if "exploration_return" in trainer.round():
            policy = Policy(trainer._run.training.network, trainer.policy._env)
            in_open, in_last = (_push(policy.act(_PLACES[hall])) for hall in (_Doors.OPEN_HALL, _Doors.LAST_HALL))
            steady = steady + 1 if in_open > _CLEAR_PUSH and in_last < -_CLEAR_PUSH else 0
    if steady:
        return None
    if in_open <= _CLEAR_PUSH:
        return (
            "doesn't bootstrap: it won't give up 0.4 now for 1 a step later. "
            "A step's target should be its reward plus its discount times the next state's value."
        )
    return (
        "bootstraps through a termination: it pays for a state that it only sees as the episode ends. "
        "Multiply the next state's value by batch.discounts, which is 0 there."
    )


def _no_repeat(start: Start, returns: list[float], saves: bool) -> str | None:
    with start("in pieces") as trainer:
        if _play(trainer, rounds=2) != returns[:2]:
            return "learned something else from the same seed. Draw from a generator that is made from `seed`."
    if not saves:
        return None
    with start("in pieces") as trainer:
        if _play(trainer, rounds=2) != returns[2:]:
            return (
                "goes on differently after a resume. state_dict should hold all that changes: critics, target "
                "networks, optimisers, counters and generators."
            )
    return None
