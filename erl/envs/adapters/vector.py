"""A Gymnasium `VectorEnv`, in any autoreset mode, as slots."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from erl.envs.adapters.mujoco import has_blown_up, instabilities
from erl.envs.arrays import Array, arrays_for
from erl.envs.codec.reading import Reading
from erl.envs.codec.team import Codec, slot_of
from erl.envs.interface import Flaw, Row, Tick, merged
from erl.envs.layers import LIMIT, SubEnvs, declared_limit, layers, own_method, set_limit
from erl.envs.news import SUCCESS_KEYS
from erl.envs.numbers import Numbers
from erl.envs.values import set_attributes
from erl.errors import ErlError
from erl.specs import EnvSpec

Infos = Mapping[str, Any]
_AGE_COUNTERS = "episode_length_buf", "_elapsed_steps"
"""Where Isaac Lab and ManiSkill count each slot's steps."""
_FINAL_KEYS = "final_obs", "final_observation"
_KEYS = "action_mask", "behavior", *SUCCESS_KEYS, *_FINAL_KEYS, "final_info"


def by_key(infos: Any) -> Infos:
    """A list with an info for each slot, as `DictInfoToList` gives, in Gymnasium's usual form."""
    if isinstance(infos, Mapping):
        return infos
    gathered = {}
    for key in _KEYS:
        given = np.array([key in (info or ()) for info in infos])
        if given.any():
            gathered[key], gathered[f"_{key}"] = np.full(len(infos), None), given
            for slot in np.flatnonzero(given):
                gathered[key][slot] = infos[slot][key]
    return gathered


def _first_array(batch: Any) -> Any:
    while isinstance(batch, Mapping | tuple):
        batch = next(iter(batch.values() if isinstance(batch, Mapping) else batch))
    return batch


def _map_leaves(function: Callable[[Any], Any], batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _map_leaves(function, part) for key, part in batch.items()}
    return tuple(_map_leaves(function, part) for part in batch) if isinstance(batch, tuple) else function(batch)


def _converter(sample: Any) -> Callable[[Array], Any]:
    """From our actions to the kind of array that the env gives: its own library's, or else a tensor."""
    if isinstance(sample, np.ndarray) or not hasattr(sample, "__dlpack__"):
        return lambda actions: actions
    if hasattr(sample, "__array_namespace__"):
        return sample.__array_namespace__().from_dlpack
    import torch

    return torch.as_tensor


class VectorSlots:
    """`stepper` takes the env's place in `reset` and `step`, if it has those in another form."""

    resets_itself = True
    has_grown = False

    def __init__(self, env: Any, reading: Reading, stepper: Any = None) -> None:
        self.env, self.slots = env, env.num_envs
        self._stepper = stepper = stepper or env
        declared = EnvSpec((reading.agent("agent", stepper.single_observation_space, stepper.single_action_space),))
        self.spec = reading.laid_out(declared)
        # Vector envs can share one metadata dict, so an instance's own attribute comes first.
        mode = stepper.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(stepper.unwrapped, "autoreset_mode", mode))

        self._copies = SubEnvs(env)
        self.time_limit = self._declared_limit()
        self._mask_method = own_method(env, "action_masks")
        if self._mask_method is None and self._copies.have("action_masks"):
            self._mask_method = lambda: list(self._copies.call("action_masks"))

        sample = _first_array(stepper.reset(seed=0)[0])  # only an observation shows where the env lives
        self.arrays = arrays_for(sample)
        has_copies = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        takes_partial_resets = not any("obs_rms" in vars(layer) for layer in layers(env))
        self.can_restart = has_copies and takes_partial_resets and isinstance(sample, np.ndarray)
        self._to_env = _converter(sample)
        self._codec = Codec(self.spec, declared, (self.slots,), self.arrays)
        self._single_codec = Codec(self.spec, declared)
        self._all = self.arrays.put(np.ones(self.slots), "bool")
        self._none = ~self._all
        self._ended = self._none
        self._numbers = Numbers(self.arrays)

    def _declared_limit(self) -> int | None:
        own = getattr(self._stepper.unwrapped, "max_episode_steps", None)
        of_spec = getattr(getattr(self.env.unwrapped, "spec", None), "max_episode_steps", None)
        return self._copies.limit() or own or declared_limit(self.env) or of_spec

    def set_values(self, values: Mapping[str, Any], only_check: bool = False) -> None:
        before = self._declared_limit()
        set_attributes(self.env, values, only_check)
        if (after := self._declared_limit()) != before:
            self.time_limit = after

    def set_time_limit(self, steps: int) -> None:
        if self._copies.have(LIMIT):
            self._copies.call("set_wrapper_attr", LIMIT, steps)
        elif "max_episode_steps" in vars(self.env.unwrapped):
            self.env.unwrapped.max_episode_steps = steps
        set_limit(self.env, steps)
        self.time_limit = steps

    def stagger(self) -> bool:
        for layer, name in product(layers(self.env), _AGE_COUNTERS):
            if self.time_limit and getattr(vars(layer).get(name), "shape", None) == (self.slots,):
                ages = np.linspace(0, self.time_limit, self.slots, endpoint=False)
                dtype = "int32" if "int32" in str(vars(layer)[name].dtype) else "int64"
                setattr(layer, name, self._to_env(self.arrays.put(ages, dtype)))
                return True
        return False

    def reset(self, seed: int) -> Tick:
        instabilities.clear()
        observations, infos = self._stepper.reset(seed=seed)
        row, _ = self._rows(observations, by_key(infos))
        self._row, self._ended = row, self._none
        none, every = self._none, self._all
        reward = self.arrays.put(none[:, None], "float64")
        return Tick(none, row, reward, none[:, None], none, every, row, every[:, None], every, every)

    def restart(self, tick: Tick, which: np.ndarray, seeds: list[int | None]) -> Tick:
        observations, infos = self._stepper.reset(seed=seeds, options={"reset_mask": which.copy()})
        return tick._replace(row=merged(self.arrays, which, self._rows(observations, by_key(infos))[0], tick.row))

    def step(self, actions: Array) -> Tick:
        batch = _map_leaves(self._to_env, self._codec.decode(actions, 0))
        observations, rewards, terminated, truncated, infos = self._stepper.step(batch)
        self._note_numbers(infos)
        infos = by_key(infos)
        terminated = self._column(terminated, "bool", "terminated")
        done = terminated | self._column(truncated, "bool", "truncated")
        outcome, flaw = row, _ = self._rows(observations, infos)
        behavior, success = self._news(infos)
        stepped = deciding = self._all
        first, unseen = done, None
        if self._mode is AutoresetMode.NEXT_STEP:  # the step after an episode's end is a reset
            first, stepped = self._ended, ~self._ended
            self._ended = done = done & stepped
            deciding = ~done
        elif self._mode is AutoresetMode.DISABLED:
            row = self._reset_ended(row, done)
        elif final := [key for key in _FINAL_KEYS if key in infos]:
            final_infos = by_key(infos.get("final_info", {}))
            shown = done & self._column(infos.get(f"_{final[0]}", done), "bool", final[0])
            outcome, unseen = self._final_rows(row, shown, infos[final[0]], final_infos), done & ~shown & ~terminated
            behavior, success = self._final_news(done, (behavior, success), self._news(final_infos))
        else:
            outcome, unseen = merged(self.arrays, done, self._row, row), done & ~terminated
        self._row = row
        reward = self._column(rewards, "float64", "reward")[:, None]
        return Tick(
            *(stepped, outcome, reward, terminated[:, None], done),
            *(deciding, row, self._all[:, None], first, first),
            flaw=self._unstable_slots() if instabilities else flaw,
            behavior=behavior,
            success=success,
            unseen=unseen,
        )

    def info(self, slot: int, agent: int) -> Mapping[str, Any]:
        return {}

    def take_numbers(self) -> dict[str, float]:
        return self._numbers.take()

    def close(self) -> None:
        self.env.close()

    def _note_numbers(self, infos: Any) -> None:
        if isinstance(infos, Mapping):
            self._numbers.add_batch(infos, self.slots)
            return
        for info in infos:
            self._numbers.add(info)

    def _unstable_slots(self) -> Array:
        """[S] of `Flaw`. A copy that has been reset since can't be told, and then all that might be it count."""
        instabilities.clear()
        unstable = np.array([has_blown_up(copy) for copy in getattr(self.env.unwrapped, "envs", ())], bool)
        return self.arrays.put(Flaw.INSTABILITY * (unstable if unstable.any() else np.ones(self.slots)), "int64")

    def _column(self, values: Any, dtype: str, name: str) -> Array:
        column = self.arrays.put(values, dtype).reshape(-1)
        if len(column) != self.slots:
            raise ErlError(f"the env's {name} holds {len(column)} values. It should hold one for each of its slots.")
        return column

    def _rows(self, observations: Any, infos: Infos) -> tuple[Row, Array | None]:
        if self._mask_method and self.spec.mask and "action_mask" not in infos:
            given = self._mask_method()
            infos = (
                by_key([{"action_mask": own} for own in given])
                if isinstance(given, list | tuple)
                else {"action_mask": given}
            )
        return self._codec.encode([observations], [infos])

    def _reset_ended(self, row: Row, done: Array) -> Row:
        """A device can't say whether any has ended without being waited for, so it is asked at every step."""
        if self.arrays.on_host and not done.any():
            return row
        observations, infos = self._stepper.reset(options={"reset_mask": self._to_env(self.arrays.put(done, "bool"))})
        return merged(self.arrays, done, self._rows(observations, by_key(infos))[0], row)

    def _final_rows(self, row: Row, done: Array, finals: Any, infos: Infos) -> Row:
        """`finals` is a batch, or as in Gymnasium's own envs, an object for each slot that has ended."""
        if str(getattr(finals, "dtype", "")) != "object":
            return merged(self.arrays, done, self._codec.encode([finals], [infos])[0], row)
        outcome = Row(*(self.arrays.get(part).copy() for part in row))
        masks = {key: infos[key] for key in ("action_mask", "_action_mask") if key in infos}
        for slot in np.flatnonzero(self.arrays.get(done)).tolist():
            own, _ = self._single_codec.encode([finals[slot]], [slot_of(masks, slot)])
            for column, values in zip(outcome, own, strict=True):
                column[slot] = values
        return Row(*(self.arrays.put(part, part.dtype.name) for part in outcome))

    def _news(self, infos: Infos) -> tuple[Array | None, Array | None]:
        """Each slot's behaviour [S, n] and success [S]."""
        behavior = self._news_of(infos, "behavior")
        said = [self._news_of(infos, key) for key in SUCCESS_KEYS if key in infos]
        return behavior, self.arrays.xp.amin(said[0], 1) if said else None

    def _news_of(self, infos: Infos, key: str) -> Array | None:
        """[S, n], with NaN for the slots that say nothing."""
        if key not in infos:
            return None
        values, given = infos[key], infos.get(f"_{key}")
        if str(getattr(values, "dtype", "")) == "object":
            blank = np.zeros_like(next(own for own in values if own is not None))
            values = np.array([blank if own is None else own for own in values], np.float64)
        values = self.arrays.put(values, "float64").reshape(self.slots, -1)
        if given is None:
            return values
        return self.arrays.xp.where(self.arrays.put(given, "bool")[:, None], values, np.nan)

    def _final_news(self, done: Array, now: Any, final: Any) -> list[Array | None]:
        """In a slot that has ended, the usual info is already the next episode's."""
        news = []
        for usual, last in zip(now, final, strict=True):
            if usual is None or last is None:
                news.append(last if usual is None else usual)
            else:
                news.append(self.arrays.xp.where(done if usual.ndim == 1 else done[:, None], last, usual))
        return news
