"""What MuJoCo's task suites need: DeepMind's as Gymnasium envs, named `dm_control:DOMAIN-TASK`, and small repairs."""

import difflib
import importlib
import inspect
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from erl.errors import ErlError, require
from erl.system.machine import prepare_offscreen

log = logging.getLogger(__name__)

DM_CONTROL = "dm_control:"
_NEEDS_OPENGL = ("quadruped-escape",)  # it uploads its terrain to the renderer at every reset
instabilities: list[str] = []
"""MuJoCo's warnings that nobody has dealt with. It resets a simulation that has blown up, so no number shows it."""


class ControlSuiteEnv(gymnasium.Env[np.ndarray, np.ndarray]):
    """The observation is the task's arrays end to end, in the suite's order."""

    def __init__(self, simulator: Any, render_mode: str | None, camera: dict[str, Any]) -> None:
        self.simulator = simulator
        self.render_mode = render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": round(1 / simulator.control_timestep())}
        self._camera = camera
        width = sum(math.prod(part.shape) for part in simulator.observation_spec().values())
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,), np.float64)
        actions = simulator.action_spec()
        low = np.broadcast_to(actions.minimum, actions.shape)
        high = np.broadcast_to(actions.maximum, actions.shape)
        no_limit = 1e10  # how MuJoCo marks an actuator that has none
        low, high = np.where(low <= -no_limit, -np.inf, low), np.where(high >= no_limit, np.inf, high)
        self.action_space = spaces.Box(low, high, dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self.simulator.task.random.seed(seed % 2**32)
        return _flat(self.simulator.reset().observation), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        moment = self.simulator.step(action)
        terminated = moment.last() and moment.discount == 0
        truncated = moment.last() and not terminated
        return _flat(moment.observation), float(moment.reward), terminated, truncated, {}

    def render(self) -> Any:
        return self.simulator.physics.render(**self._camera)

    def close(self) -> None:
        self.simulator.physics.free()


def _flat(observation: dict[str, Any]) -> np.ndarray:
    return np.concatenate(list(observation.values()), axis=None, dtype=np.float64)


@contextmanager
def _quiet() -> Iterator[None]:
    """GLFW says that there is no display, and MuJoCo that the suite's models are old. Users can't act on either."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def find_task(name: str) -> Callable[..., gymnasium.Env[Any, Any]]:
    """The factory of `dm_control:DOMAIN-TASK`."""
    wanted = name.removeprefix(DM_CONTROL)
    if wanted in _NEEDS_OPENGL:
        prepare_offscreen()
    with _quiet():
        suite = require("dm_control.suite", "dm_control")
    tasks = {f"{domain}-{task}": getattr(suite, domain).SUITE[task] for domain, task in suite.ALL_TASKS}
    if wanted in tasks:
        return partial(_make, tasks[wanted])
    nearest = [DM_CONTROL + task for task in difflib.get_close_matches(wanted.lower(), tasks)]
    if nearest:
        raise ErlError(f"there is no task {name}. Did you mean {' or '.join(nearest)}?")
    raise ErlError(
        f"there is no task {name}. Write {DM_CONTROL}DOMAIN-TASK, as in {DM_CONTROL}cheetah-run. "
        f"The domains are {', '.join(suite.TASKS_BY_DOMAIN)}."
    )


def _make(
    task: Callable[..., Any],
    render_mode: str | None = None,
    camera_id: int | str = 0,
    height: int = 480,
    width: int = 640,
    max_episode_steps: int | None = None,
    **task_kwargs: Any,
) -> gymnasium.Env[Any, Any]:
    """The task's time limit moves into a `TimeLimit` wrapper, where it can be read and raised."""
    seconds = task_kwargs.pop("time_limit", inspect.signature(task).parameters["time_limit"].default)
    task_kwargs.setdefault("random", 0)  # a task that draws its model must draw the same one in every worker
    with _quiet():
        simulator = task(time_limit=math.inf, **task_kwargs)
    camera = {"camera_id": camera_id, "height": height, "width": width}
    env: gymnasium.Env[Any, Any] = ControlSuiteEnv(simulator, render_mode and "rgb_array", camera)
    if max_episode_steps is None and math.isfinite(seconds):
        max_episode_steps = math.ceil(seconds / simulator.control_timestep())
    if max_episode_steps is not None:
        env = wrappers.TimeLimit(env, max_episode_steps)
    return wrappers.HumanRendering(env) if render_mode == "human" else env


def mend_joint_types() -> None:
    """Gymnasium-Robotics 1.4.2 asserts that a NumPy integer is among MuJoCo's joint types, which MuJoCo 4.2 denies.

    So the one module that does so is given those types as plain integers.
    """
    if "gymnasium_robotics" not in sys.modules:
        return
    import mujoco

    plain = SimpleNamespace(**{name: int(kind) for name, kind in mujoco.mjtJoint.__members__.items()})
    helpers = importlib.import_module("gymnasium_robotics.utils.mujoco_utils")
    vars(helpers)["mujoco"] = SimpleNamespace(**vars(mujoco) | {"mjtJoint": plain})


def watch_mujoco() -> None:
    """Take its warnings. By default it prints them, and writes a MUJOCO_LOG.TXT wherever we are."""
    with suppress(ImportError, RuntimeError, OSError, AttributeError):  # an env that needs it will say so
        import mujoco

        mujoco.set_mju_user_warning(_note_warning)


def _note_warning(message: str) -> None:
    if "simulation is unstable" in message:
        instabilities.append(message)
    log.debug("MuJoCo: %s", message)


def has_blown_up(env: Any) -> bool:
    """Whether a MuJoCo env has been unstable since its reset."""
    import mujoco

    kinds = mujoco.mjtWarning.mjWARN_BADQPOS, mujoco.mjtWarning.mjWARN_BADQVEL, mujoco.mjtWarning.mjWARN_BADQACC
    data = getattr(getattr(env, "unwrapped", env), "data", None)
    return isinstance(data, mujoco.MjData) and any(data.warning[kind].number for kind in kinds)
