"""From the protocol's messages to behaviours and records."""

import io
import re
import struct
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

import numpy as np

from erl.envs.unity.behavior import Behavior, Kind, Record, Sensor, channels_last
from erl.errors import ErlError, require

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MOST_VALUES = 2**26


def _version(package: str) -> tuple[int, ...]:
    """`3.0.0-exp.1` is (3, 0, 0). An unknown one comes before all others."""
    return tuple(map(int, re.findall(r"\d+", package)[:3]))


def float_order(package: str, setting: str) -> str:
    """How uncompressed images are written. Packages 3.0 to 4.0.0 list the channels first, and write them last."""
    if setting != "auto":
        return setting
    return "chw" if _version(package) > (4, 0, 0) else "hwc"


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


def _from_png(observation: Any, sensor: Sensor) -> np.ndarray:
    image, shape, pictures = require("PIL.Image", "unity"), sensor.shape, []
    for file in _files(observation.png):
        if _png_size(file) != shape[1:]:
            raise ValueError(f"a picture is {list(_png_size(file))}")
        pictures.append(np.asarray(image.open(io.BytesIO(file), formats=["PNG"]).convert("RGB")).transpose(2, 0, 1))
    planes, mapping = np.concatenate(pictures), list(observation.mapping) or [0, 0, 0] * (shape[0] == 1)
    if mapping and mapping != list(range(len(mapping))):
        sources = [[k for k, to in enumerate(mapping) if to == channel] for channel in range(shape[0])]
        planes = np.stack([_merged(planes[own], sensor) for own in sources])
    planes = planes[: shape[0]].reshape(shape)
    return planes if sensor.is_image else planes / np.float32(255)


def _merged(planes: np.ndarray, sensor: Sensor) -> np.ndarray:
    """One channel, as a model inside Unity gets it. A grey camera sends its colours, and a grid fills only red."""
    if sensor.kind == "camera" and len(planes) > 1:
        return np.rint(planes.mean(axis=0)).astype(np.uint8)
    return planes[0]


def _from_floats(observation: Any, sensor: Sensor, order: str) -> np.ndarray:
    values, shape = np.frombuffer(observation.floats.data, "<f4"), sensor.shape
    if len(shape) == 3 and order == "hwc":
        return sensor.stored(values.reshape(*shape[1:], shape[0]).transpose(2, 0, 1))
    return sensor.stored(values.reshape(shape))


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
        last = _version(package) < (3,)
    return (shape[2], shape[0], shape[1]) if last else shape


def read_behavior(brain: Any, agent: Any, package: str, kinds: Mapping[str, Kind]) -> Behavior:
    """The sensors' shapes come only with an agent."""
    continuous, branches = brain.actions.continuous, tuple(brain.actions.branches)
    if not continuous and not branches:
        continuous, branches = (
            (sum(brain.legacy_sizes), ()) if brain.legacy_continuous else (0, tuple(brain.legacy_sizes))
        )
    shapes = tuple(_shape(seen, package) for seen in agent.observations)
    names = tuple(seen.name for seen in agent.observations)
    return Behavior(brain.name, shapes, continuous, branches, names, kinds)


def read_record(behavior: Behavior, agent: Any, order: str) -> Record:
    """`order` is `float_order`'s."""
    try:
        observations = [
            _from_png(seen, sensor) if seen.compression else _from_floats(seen, sensor, order)
            for seen, sensor in zip(agent.observations, behavior.sensors, strict=True)
        ]
    except ErlError:
        raise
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
        agent.group_reward,
    )
