"""Let any callable, or any object with `act`, play in a collector: a PID controller, a script or another library's."""

import copy
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from erl.collect.acting import Team
from erl.envs.arrays import HOST, Array
from erl.envs.codec.actions import Continuous
from erl.envs.codec.spaces import leaves
from erl.envs.codec.team import Codec
from erl.envs.interface import Slots, Tick
from erl.errors import ErlError
from erl.plugins import load_object


def is_controller(given: Any) -> bool:
    return callable(given) or callable(getattr(given, "act", None))


def controller_from(given: Any) -> Any:
    """Itself, or what `file.py:NAME` names. A class is called with no arguments."""
    found = load_object(given) if isinstance(given, str) else given
    try:
        controller = found() if isinstance(found, type) else found
    except TypeError as error:
        raise ErlError(f"{found.__name__} can't be made with no arguments ({error}). Name an instance of it.") from None
    if not is_controller(controller):
        raise ErlError(f"{given!r:.60} is no controller. Name a function of an observation, or an object with act.")
    return controller


class ControllerActors:
    """It gets one observation, in the env's own space. For a team that is a dict of those who act, or a list."""

    def __init__(self, controller: Any, env: Slots) -> None:
        self._spec, self._codec, self._arrays = env.spec, Codec(env.spec), env.arrays
        self._controllers = [controller_from(controller)]

    def load(self, teams: Sequence[Team], most: int | None = None) -> None:
        """The controller plays, whoever a job names."""

    def assign(self, team: Array) -> None:
        """Each further slot has a copy, and so its own state."""
        self._controllers += [copy.deepcopy(self._controllers[0]) for _ in range(len(team) - len(self._controllers))]

    def act(self, tick: Tick, noise: Array) -> Array:
        vectors, pixels, _, acting, begins = map(HOST.get, (*tick.row, tick.acting, tick.begins))
        actions = np.zeros(noise.shape, np.float32)
        for slot in np.flatnonzero(HOST.get(tick.deciding) & np.isfinite(vectors).all(axis=1)):
            controller = self._controllers[slot]
            try:
                if begins[slot] and hasattr(controller, "reset"):
                    controller.reset()
                chosen = getattr(controller, "act", controller)(self._seen(vectors[slot], pixels[slot], acting[slot]))
            except Exception as error:
                raise ErlError(f"the controller failed with {type(error).__name__}: {error}. Fix it.") from error
            for agent in np.flatnonzero(acting[slot]).tolist():
                actions[slot, self._spec.action_columns[agent]] = self._encoded(chosen, agent)
        return self._arrays.put(actions, "float32")

    def _seen(self, vector: np.ndarray, pixels: np.ndarray, acting: np.ndarray) -> Any:
        spec = self._spec
        parts = zip(self._codec.observations, spec.vector_columns, spec.pixel_columns, strict=True)
        each = [codec.decode(vector[numbers], pixels[images]) for codec, numbers, images in parts]
        if spec.packing == "dict":
            return {spec.agents[i].name: each[i] for i in np.flatnonzero(acting)}
        return each if spec.packing == "list" else each[0]

    def _encoded(self, chosen: Any, agent: int) -> np.ndarray:
        """Values beyond a Box's bounds are clipped."""
        codec = self._codec.actions[agent]
        root = {"single": (), "list": (agent,), "dict": (self._spec.agents[agent].name,)}[self._spec.packing]
        try:
            values = []
            for (path, _), part in zip(leaves(codec.space), codec.parts, strict=True):
                own = np.asarray_chkfinite(reduce(getitem, (*root, *path), chosen), float).reshape(1, -1)
                values.append(own.clip(part.low, part.high) if isinstance(part, Continuous) else own)
            return np.asarray(codec.rows(values)[0])
        except (LookupError, TypeError, ValueError):
            raise ErlError(f"the controller gave {chosen!r:.60}. It should give one of the env's actions.") from None
