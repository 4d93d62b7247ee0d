"""Between a team's observations and actions, in the env's own spaces, and rows: for one slot, or for a batch."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np

from erl.envs.arrays import HOST, Array, Arrays
from erl.envs.codec.actions import ActionCodec, with_bounds
from erl.envs.codec.observations import ObservationCodec
from erl.envs.codec.spaces import Description
from erl.envs.interface import Row
from erl.errors import ErlError
from erl.specs import AgentSpec, EnvSpec

Bounds = tuple[float, float] | None


def agent_spec(
    name: str, observed: Description, acted: Description, bounds: Bounds = None, side: str = ""
) -> AgentSpec:
    acted = with_bounds(acted, bounds)
    seen, actions = ObservationCodec(observed), ActionCodec(acted)
    if not actions.width or not (seen.vector or seen.images):
        raise ErlError(
            f"{name} has an empty {'observation' if actions.width else 'action'} space. "
            "It needs something to see and to do."
        )
    sizes = seen.vector, seen.images, actions.continuous, actions.branches
    has_float_pixels = any(leaf.space.get("unrounded") for leaf in seen.leaves)
    return AgentSpec(name, observed, acted, *sizes, side, has_float_pixels=has_float_pixels)


def slot_of(batch: Any, slot: int) -> Any:
    """One slot's part of a batch. In a dict, as in Gymnasium's infos, `_key` says which slots have a `key`."""
    if isinstance(batch, tuple):
        return tuple(slot_of(part, slot) for part in batch)
    if not isinstance(batch, Mapping):
        return HOST.get(batch)[slot]
    keys = [key for key in batch if not (str(key).startswith("_") and key[1:] in batch)]
    return {key: slot_of(batch[key], slot) for key in keys if f"_{key}" not in batch or batch[f"_{key}"][slot]}


class Codec:
    """It reads observations by their keys, so a row is laid out as `spec` says, whatever the env's own order.

    Its tables are put on the device once, so that a step copies nothing there.
    """

    def __init__(
        self, spec: EnvSpec, declared: EnvSpec | None = None, batch: tuple[int, ...] = (), arrays: Arrays = HOST
    ) -> None:
        """`declared` is the spec as the env has it. `batch` is () for one slot, or the number of slots."""
        self.spec, self._batch, self._arrays = spec, batch, arrays
        action_spaces = {agent.name: agent.action_space for agent in (declared or spec).agents}
        self.observations = [ObservationCodec(agent.observation_space, batch, arrays) for agent in spec.agents]
        self.actions = [ActionCodec(agent.action_space, arrays, action_spaces[agent.name]) for agent in spec.agents]
        self._for_critics = {
            i: ObservationCodec(agent.critic_space, batch, arrays)
            for i, agent in enumerate(spec.agents)
            if agent.critic_space
        }
        self._has_pixels, self._has_mask, self._pixel_dtype = bool(spec.pixels), bool(spec.mask), spec.pixel_dtype
        self.nothing = self._blank(0, 0, 0)
        self._absent = [self._blank(agent.vector, agent.pixels, agent.action) for agent in spec.agents]

    def encode(self, observations: Sequence[Any], infos: Sequence[Any]) -> tuple[Row, Array | None]:
        """The row, from each agent's observation and info. An agent whose observation is None reads as zeros.

        With it comes whether an image is not finite, [*batch], or None where none can be.
        """
        vector: list[Array] = []
        for seen, codec, absent in zip(observations, self.observations, self._absent, strict=True):
            vector += [absent.vector] if seen is None else codec.numbers(seen)
        for i, codec in self._for_critics.items():
            seen = observations[i]
            vector += [self._blank(codec.vector, 0, 0).vector] if seen is None else codec.numbers(_keys_of(seen, codec))
        pixels, is_flawed = self._pixels(observations) if self._has_pixels else (self.nothing.pixels, None)
        mask = self._mask(observations, infos) if self._has_mask else self.nothing.mask
        return Row(self._joined(vector, self.nothing.vector), pixels, mask), is_flawed

    def decode(self, action: Array, agent: int) -> Any:
        return self.actions[agent].decode(action[..., self.spec.action_columns[agent]])

    def settle(self, actions: np.ndarray, acting: np.ndarray) -> None:
        """Make action rows [T, action] say what was executed. acting: [T, N]."""
        for i, (codec, columns) in enumerate(zip(self.actions, self.spec.action_columns, strict=True)):
            codec.settle(actions[:, columns])
            actions[~acting[:, i], columns] = 0

    def flaw(self, vector: np.ndarray) -> str:
        """Name the first entry of a row's vector that is not finite."""
        column = int(np.flatnonzero(~np.isfinite(vector))[0])
        if column >= self.spec.critic_columns.start:
            return "a critic_only key of the observation holds NaN or infinity"
        i = next(i for i, own in enumerate(self.spec.vector_columns) if column < own.stop)
        whose = f"{self.spec.agents[i].name}'s " if len(self.spec.agents) > 1 else ""
        value = "NaN" if np.isnan(vector[column]) else "infinite"
        return f"{whose}{self.observations[i].name(column - self.spec.vector_columns[i].start)} is {value}"

    def _pixels(self, observations: Sequence[Any]) -> tuple[Array, Array | None]:
        parts, is_flawed = [], None
        for seen, codec, absent in zip(observations, self.observations, self._absent, strict=True):
            for pixels, flawed in [(absent.pixels, None)] if seen is None else codec.pixels(seen):
                parts.append(pixels if self._pixel_dtype == "uint8" else self._arrays.put(pixels, self._pixel_dtype))
                if flawed is not None:
                    is_flawed = flawed if is_flawed is None else is_flawed | flawed
        return self._joined(parts, self.nothing.pixels), is_flawed

    def _mask(self, observations: Sequence[Any], infos: Sequence[Any]) -> Array:
        parts = []
        for seen, info, codec, absent in zip(observations, infos, self.actions, self._absent, strict=True):
            holder = _mask_holder(seen, info) if seen is not None and codec.branches else None
            if holder is None:
                parts.append(absent.mask)
            else:
                parts.append(
                    codec.mask(self._flags(holder, codec) if self._batch else codec.flags(holder["action_mask"]))
                )
        return self._joined(parts, self.nothing.mask)

    def _flags(self, holder: Mapping[str, Any], codec: ActionCodec) -> Array:
        """[S, options], from a vector env's observations or infos."""
        given, options = holder["action_mask"], sum(codec.branches)
        shape = tuple(getattr(given, "shape", ()))
        if len(shape) >= 2 and prod(shape[1:]) == options and str(given.dtype) != "object":
            return given.reshape(*self._batch, options)
        masks = {key: holder[key] for key in ("action_mask", "_action_mask") if key in holder}
        return np.stack([codec.flags(slot_of(masks, slot).get("action_mask")) for slot in range(*self._batch)])

    def _blank(self, vector: int, pixels: int, mask: int) -> Row:
        put, batch = self._arrays.put, self._batch
        zeros = put(np.zeros((*batch, vector)), "float32"), put(np.zeros((*batch, pixels)), self._pixel_dtype)
        return Row(*zeros, put(np.ones((*batch, mask)), "bool"))

    def _joined(self, parts: list[Array], nothing: Array) -> Array:
        if len(parts) > 1:
            return self._arrays.xp.concatenate(parts, axis=-1)
        return parts[0] if parts else nothing


def _mask_holder(observation: Any, info: Any) -> Mapping[str, Any] | None:
    for holder in observation, info:
        if (type(holder) is dict or isinstance(holder, Mapping)) and holder.get("action_mask") is not None:
            return holder
    return None


def _keys_of(observation: Any, codec: ObservationCodec) -> Any:
    """Without the actor's keys, which that codec would warn of."""
    return {key: observation[key] for key in {leaf.path[0] for leaf in codec.leaves} if key in observation}
