"""A scene as a plain Gymnasium env or a vector env, for other libraries."""

import math
import os
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from erl.envs.codec.spaces import rebuild, stack
from erl.envs.unity.arena import News
from erl.envs.unity.arenas import open_scene
from erl.envs.unity.behavior import Sensor
from erl.envs.unity.config import UnityConfig
from erl.errors import EnvCrashed

Info = dict[str, Any]


class _Agents:
    """One behaviour's agents, in Gymnasium's spaces."""

    def __init__(
        self, path: str | os.PathLike[str], flatten: bool, uint8: bool, seed: int, settings: dict[str, Any]
    ) -> None:
        self._path, self._config = os.fspath(path).removeprefix("unity:"), UnityConfig.from_kwargs(settings)
        self.arenas, self._unused_seed = open_scene(self._path, self._config, seed, solo=True), seed
        self._uint8, (self._behavior,) = uint8, self.arenas.roles
        self._sensors = [k for k, shape in enumerate(self._behavior.shapes) if all(shape)]
        each = {f"obs_{k}": self._sensor_space(self._behavior.sensors[k]) for k in self._sensors}
        self.observation_space = spaces.Dict(list(each.items())) if len(each) > 1 else each.popitem()[1]
        self.action_space, branches = rebuild(self.arenas.spec.agents[0].action_space), self._behavior.branches
        self._flatten = flatten and len(branches) > 1
        if self._flatten:
            choices = spaces.Discrete(int(np.prod(branches)))
            mixed = isinstance(self.action_space, spaces.Tuple)
            self.action_space = (
                spaces.Tuple([spaces.Box(-1, 1, (self._behavior.continuous,)), choices]) if mixed else choices
            )

    def reset(self, seed: int | None) -> None:
        """Unity takes a seed only as it starts, so a new seed starts a built player again."""
        if seed not in (None, self._unused_seed) and self._path != "editor":
            self.arenas.close()
            self.arenas = open_scene(self._path, self._config, seed or 0, solo=True)
        self._unused_seed = -1
        self.arenas.reset()

    def view(self, step: News) -> tuple[Any, Info]:
        (record,) = step.records
        assert step.row is not None and record is not None
        seen = {f"obs_{k}": record.observations[k].copy() for k in self._sensors}
        seen = {k: v / np.float32(255) if v.dtype == np.uint8 and not self._uint8 else v for k, v in seen.items()}
        masks = [step.row.mask[span] for span in self.arenas.spec.branch_columns]
        if self._flatten:
            masks = [np.all(np.meshgrid(*masks, indexing="ij"), axis=0).reshape(-1)]
        info = {"action_mask": np.concatenate(masks).astype(np.int8)} if masks else {}
        return seen if len(seen) > 1 else seen.popitem()[1], info

    def row(self, action: Any) -> np.ndarray:
        behavior, row = self._behavior, np.zeros(self.arenas.spec.action, np.float32)
        continuous, picks = action if behavior.continuous and behavior.branches else (action, action)
        if behavior.continuous:
            row[: behavior.continuous] = continuous
        if behavior.branches:
            picks = np.unravel_index(picks, behavior.branches) if self._flatten else np.reshape(picks, -1)
            row[[span.start + int(pick) for span, pick in zip(self.arenas.spec.branch_columns, picks, strict=True)]] = 1
        return row

    def _sensor_space(self, sensor: Sensor) -> spaces.Space[Any]:
        shape = sensor.shape
        if not sensor.is_image:
            return spaces.Box(-np.inf, np.inf, shape, np.float32)
        return spaces.Box(0, 255, shape, np.uint8) if self._uint8 else spaces.Box(0, 1, shape, np.float32)


class UnityEnv(gymnasium.Env[Any, Any]):
    """One agent of a built player, or of `"editor"`. Any other agents idle.

    Args:
        flatten_branched: offer several discrete branches as one Discrete space of all their combinations.
        uint8_visual: images, which are channel-first, as uint8 rather than as floats in [0, 1].
        settings: those of docs/unity.md, such as `behavior`, `time_scale` and `no_graphics`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        flatten_branched: bool = False,
        uint8_visual: bool = False,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        self._agents = _Agents(path, flatten_branched, uint8_visual, seed, settings)
        self.observation_space, self.action_space = self._agents.observation_space, self._agents.action_space
        self._slot = -1
        self._next: News | None = None

    @staticmethod
    def vector(path: str | os.PathLike[str], **options: Any) -> "UnityVectorEnv":
        """All of a behaviour's agents, with the same options."""
        return UnityVectorEnv(path, **options)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        step, self._next = self._next, None
        if step is None or seed is not None:
            self._agents.reset(seed)
            step = self._agents.arenas.receive()[0]
        self._slot, self._view = step.slot, self._agents.view(step)
        return self._view

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        arenas, own = self._agents.arenas, list[News]()
        actions = {self._slot: self._agents.row(action)}
        while not own:
            arenas.send(actions)
            own = [step for step in arenas.receive() if step.slot == self._slot]
        step, self._next = own[0], own[1] if len(own) > 1 else None
        self._view = self._view if step.row is None else self._agents.view(step)
        observation, info = self._view
        return observation, float(step.reward), bool(step.terminated), step.done and not step.terminated, info

    def close(self) -> None:
        self._agents.arenas.close()


class UnityVectorEnv(VectorEnv[Any, Any, Any]):
    """Each agent is one env, reset in the same step. One that decides again before the others repeats its action."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        flatten_branched: bool = False,
        uint8_visual: bool = False,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        agents = self._agents = _Agents(path, flatten_branched, uint8_visual, seed, settings)
        self.num_envs, self.metadata = agents.arenas.slots, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.single_observation_space, self.single_action_space = agents.observation_space, agents.action_space
        self.observation_space = batch_space(agents.observation_space, self.num_envs)
        self.action_space = batch_space(agents.action_space, self.num_envs)
        self._index: dict[int, int] = {}
        self._views: list[Any] = [None] * self.num_envs

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        self._agents.reset(seed)
        self._index = {}
        observations, *_, infos = self._gather({})
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        each = [self._agents.row(action) for action in iterate(self.action_space, actions)]
        self._agents.arenas.send(rows := {slot: each[i] for slot, i in self._index.items()})
        return self._gather(rows)

    def close_extras(self, **_: Any) -> None:
        self._agents.arenas.close()

    def _gather(self, rows: dict[int, np.ndarray]) -> tuple[Any, Any, Any, Any, Info]:
        """Exchange until every env has an agent that has asked for a decision."""
        rewards, (terminated, truncated) = np.zeros(self.num_envs), np.zeros((2, self.num_envs), bool)
        waiting, infos = set(range(self.num_envs)), Info()
        deadline = time.monotonic() + (self._agents.arenas.scene.timeout or math.inf)
        while True:
            if time.monotonic() > deadline:
                raise EnvCrashed(f"the scene no longer has {self.num_envs} agents that ask for decisions.")
            for step in self._agents.arenas.receive():
                free = sorted(set(range(self.num_envs)) - set(self._index.values())) if step.first else []
                if step.slot not in self._index and free:
                    self._index[step.slot] = step.slot if step.slot in free else free[0]
                if (i := self._index.get(step.slot)) is None:
                    continue
                self._views[i] = self._views[i] if step.row is None else self._agents.view(step)
                waiting.discard(i)
                if not (terminated[i] or truncated[i]):
                    rewards[i] += step.reward
                    if step.done:
                        terminated[i], truncated[i] = step.terminated, not step.terminated
                        infos = self._add_info(
                            infos, {"final_obs": self._views[i][0], "final_info": self._views[i][1]}, i
                        )
                if step.done:
                    waiting.add(self._index.pop(step.slot))
                    rows.pop(step.slot, None)
            if not waiting:
                break
            self._agents.arenas.send(rows)
        for i, (_, info) in enumerate(self._views):
            infos = self._add_info(infos, info, i)
        observations = stack(self.single_observation_space, [view[0] for view in self._views])
        return observations, rewards, terminated, truncated, infos
