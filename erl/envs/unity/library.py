"""An `mlagents_envs` `BaseEnv`, which a user's factory made, as a `Scene`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from erl.envs.unity.behavior import ONE_HOT, Action, Behavior, Record, Sensor, channels_last
from erl.errors import ErlError


def _is_channels_last(sensor: Any) -> bool:
    shape = sensor.shape
    said = channels_last(shape, [int(getattr(axis, "value", axis)) for axis in sensor.dimension_property])
    return len(shape) == 3 and (shape[2] < shape[0] if said is None else said)


def _observation(values: np.ndarray, sensor: Sensor) -> np.ndarray:
    if sensor.name.endswith(ONE_HOT):  # the library takes a grid with one tag for a grey picture, a third as bright
        values = np.ceil(values)
    return sensor.stored(values)


class LibraryScene:
    timeout: float | None = 60.0
    description = "a BaseEnv of mlagents-envs"

    def __init__(self, env: Any) -> None:
        self.env, self.behaviors = env, dict[str, Behavior]()
        self._last: dict[str, list[bool]] = {}
        self._asking: dict[str, list[Record]] = {}

    def reset(self) -> list[Record]:
        self.env.reset()
        return self._records()

    def step(self, actions: Mapping[int, Action]) -> list[Record]:
        for name, records in self._asking.items():
            batch = self.env.behavior_specs[name].action_spec.empty_action(len(records))
            for k, record in enumerate(records):
                batch.continuous[k], batch.discrete[k] = actions.get(record.id) or self.behaviors[name].idle(record)
            if records:
                self.env.set_actions(name, batch)
        self.env.step()
        return self._records()

    def set_parameters(self, values: Mapping[str, Any], only_check: bool) -> None:
        if values:
            raise ErlError("a BaseEnv keeps its side channels to itself. Give erl the player as unity:PATH instead.")

    def take_stats(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        self.env.close()

    def _records(self) -> list[Record]:
        records = []
        for name, spec in self.env.behavior_specs.items():
            if name not in self.behaviors:
                self._last[name] = [_is_channels_last(sensor) for sensor in spec.observation_specs]
                pairs = zip((tuple(sensor.shape) for sensor in spec.observation_specs), self._last[name], strict=True)
                shapes = tuple((shape[2], *shape[:2]) if last else shape for shape, last in pairs)
                actions = spec.action_spec
                branches = tuple(map(int, actions.discrete_branches))
                names = tuple(getattr(sensor, "name", "") for sensor in spec.observation_specs)
                self.behaviors[name] = Behavior(name, shapes, int(actions.continuous_size), branches, names)
            deciding, finished = self.env.get_steps(name)
            self._asking[name] = [self._record(name, deciding, k, False) for k in range(len(deciding))]
            records += [self._record(name, finished, k, True) for k in range(len(finished))] + self._asking[name]
        return records

    def _record(self, name: str, steps: Any, k: int, done: bool) -> Record:
        seen = [
            np.array(obs[k].transpose(2, 0, 1) if last else obs[k])
            for obs, last in zip(steps.obs, self._last[name], strict=True)
        ]
        masks = None if done else steps.action_mask
        group, shared = (getattr(steps, key)[k] if hasattr(steps, key) else 0 for key in ("group_id", "group_reward"))
        return Record(
            name,
            int(steps.agent_id[k]),
            list(map(_observation, seen, self.behaviors[name].sensors)),
            ~np.concatenate([branch[k] for branch in masks]).astype(bool) if masks else None,
            float(steps.reward[k] + shared),
            done,
            done and bool(steps.interrupted[k]),
            int(group),
            float(shared),
        )
