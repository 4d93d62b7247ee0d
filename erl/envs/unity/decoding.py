"""From the protocol's messages to behaviours and records."""

import io
import struct
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from erl.envs.unity.behavior import Behavior, Record, channels_last, is_image, to_bytes
from erl.errors import ErlError, require

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MOST_VALUES = 2**26


def _files(data: bytes) -> Iterator[bytes]:
    """PNG files that lie back to back. They are split by their chunks, since pixels can look like a signature."""
    start = 0
    while data.startswith(_SIGNATURE, start):
        at, kind = start + len(_SIGNATURE), b""
        while kind != b"IEND":
            size, kind = struct.unpack_from(">I4s", data, at)
            at += size + 12
        yield data[start:at]
        start = at


def _png_size(data: bytes) -> tuple[int, ...]:
    """Height and width."""
    return struct.unpack_from(">II", data, 16)[::-1]


def _from_png(observation: Any, shape: tuple[int, ...]) -> np.ndarray:
    image, pictures = require("PIL.Image", "unity"), []
    for file in _files(observation.png):
        if _png_size(file) != shape[1:]:
            raise ValueError(f"a picture is {list(_png_size(file))}")
        pictures.append(np.asarray(image.open(io.BytesIO(file), formats=["PNG"]).convert("RGB")).transpose(2, 0, 1))
    planes, mapping = np.concatenate(pictures), list(observation.mapping) or [0, 0, 0] * (shape[0] == 1)
    if mapping and mapping != list(range(len(mapping))):
        sources = [[k for k, to in enumerate(mapping) if to == channel] for channel in range(shape[0])]
        planes = np.stack(
            [planes[own[0]] if len(own) == 1 else np.rint(planes[own].mean(axis=0)).astype(np.uint8) for own in sources]
        )
    planes = planes[: shape[0]].reshape(shape)
    return planes if is_image(shape) else planes / np.float32(255)


def _shape(observation: Any, package: str) -> tuple[int, ...]:
    """Channel-first. Packages before 3.0 list the channels last, under the same protocol version."""
    shape = tuple(observation.shape)
    if min(shape, default=0) < 0 or prod(shape) > _MOST_VALUES:
        raise ErlError(
            f"a sensor claims the shape {list(shape)}, and the limit is {_MOST_VALUES:,} values. Make it smaller."
        )
    if len(shape) != 3:
        return shape
    last = channels_last(shape, observation.axes)
    if last is None and len(observation.png) >= 24 and shape[:2] != shape[1:]:
        last = _png_size(observation.png) == shape[:2]
    if last is None:
        last = not package.partition(".")[0].isdigit() or int(package.partition(".")[0]) < 3
    return (shape[2], shape[0], shape[1]) if last else shape


def read_behavior(brain: Any, agent: Any, package: str) -> Behavior:
    """The sensors' shapes come only with an agent."""
    continuous, branches = brain.actions.continuous, tuple(brain.actions.branches)
    if not continuous and not branches:
        continuous, branches = (
            (sum(brain.legacy_sizes), ()) if brain.legacy_continuous else (0, tuple(brain.legacy_sizes))
        )
    return Behavior(brain.name, tuple(_shape(seen, package) for seen in agent.observations), continuous, branches)


def read_record(behavior: Behavior, agent: Any) -> Record:
    observations = []
    try:
        for observation, shape in zip(agent.observations, behavior.shapes, strict=True):
            if len(shape) != 3:
                value = np.frombuffer(observation.floats.data, "<f4").reshape(shape)
            elif observation.compression:
                value = _from_png(observation, shape)
            else:  # always written channel-last, even by the packages that list the channels first
                value = np.frombuffer(observation.floats.data, "<f4").reshape(*shape[1:], shape[0]).transpose(2, 0, 1)
                value = to_bytes(value) if is_image(shape) else value
            observations.append(value)
    except (ValueError, OSError, IndexError, SyntaxError, struct.error) as error:
        raise ErlError(
            f"an agent of {behavior.name} sent observations that don't fit its sensors, "
            f"{[list(s) for s in behavior.shapes]} "
            f"({error}). Give all agents of one behaviour the same sensors."
        ) from None
    forbidden = agent.forbidden
    allowed = np.frombuffer(forbidden, np.uint8) == 0 if forbidden else None
    return Record(
        behavior.name,
        agent.id,
        observations,
        allowed,
        agent.reward + agent.group_reward,
        agent.done,
        agent.interrupted,
        agent.group,
    )
