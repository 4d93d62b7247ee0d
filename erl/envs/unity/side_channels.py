"""Engine settings and environment parameters going out, and statistics coming back."""

import struct
from collections.abc import Mapping
from statistics import fmean
from uuid import UUID

from erl.envs.unity.config import UnityConfig
from erl.errors import ErlError

_ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7").bytes_le
_PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400").bytes_le
_STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520").bytes_le
_WINDOW, _TIME_SCALE, _TARGET_FRAME_RATE, _CAPTURE_FRAME_RATE = 0, 2, 3, 4
_WINDOW_PIXELS = 84  # as Unity's own trainer asks for
_LATEST, _SUM = 1, 2


def settings_frames(config: UnityConfig, seed: int) -> bytes:
    payloads = [(_ENGINE, struct.pack("<if", _TIME_SCALE, config.time_scale))]
    if config.time_scale > 1:  # no cap on the frame rate, and a fixed game time for each frame
        payloads += [
            (_ENGINE, struct.pack("<ii", *pair)) for pair in ((_TARGET_FRAME_RATE, -1), (_CAPTURE_FRAME_RATE, 60))
        ]
    if config.time_scale > 1 or config.width or config.height:  # otherwise someone is watching
        size = config.width or _WINDOW_PIXELS, config.height or _WINDOW_PIXELS
        payloads.append((_ENGINE, struct.pack("<iii", _WINDOW, *size)))
    return _frames(payloads) + parameter_frames(config.parameters, seed)


def parameter_frames(parameters: Mapping[str, float | tuple[float, float]], seed: int) -> bytes:
    payloads = []
    for k, (name, value) in enumerate(parameters.items()):
        if not name.isascii():
            raise ErlError(f"the environment parameter {name} can't be sent: Unity takes only ASCII names.")
        # A pair is a range, from which the player draws uniformly.
        tail = (
            struct.pack("<iiiff", 1, (seed + k) % 2**31, 0, *value)
            if isinstance(value, tuple)
            else struct.pack("<if", 0, value)
        )
        payloads.append((_PARAMETERS, struct.pack("<i", len(name)) + name.encode() + tail))
    return _frames(payloads)


def _frames(payloads: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join(channel + struct.pack("<i", len(payload)) + payload for channel, payload in payloads)


class Stats:
    def __init__(self) -> None:
        self._values: dict[str, tuple[int, list[float]]] = {}

    def read(self, frames: bytes) -> None:
        """Frames of other channels, and broken ones, are skipped."""
        at = 0
        while at + 20 <= len(frames):
            channel, size = struct.unpack_from("<16sI", frames, at)
            payload, at = frames[at + 20 : at + 20 + size], at + 20 + size
            if channel == _STATS and len(payload) == 12 + int.from_bytes(payload[:4], "little"):
                value, kind = struct.unpack("<fi", payload[-8:])
                self._values.setdefault(payload[4:-8].decode("ascii", "replace"), (kind, []))[1].append(value)

    def take(self) -> dict[str, float]:
        """Each statistic since the last call, aggregated as the scene asked; a histogram by its mean."""
        values, self._values = self._values, {}
        return {
            name: own[-1] if kind == _LATEST else sum(own) if kind == _SUM else fmean(own)
            for name, (kind, own) in values.items()
        }
