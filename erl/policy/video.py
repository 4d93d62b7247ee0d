"""Film an env as a policy plays it, on a machine with no display too."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from erl.envs.adapters.mujoco import ControlSuiteEnv
from erl.errors import EnvClosed, ErlError, require
from erl.storage import PARTIAL, writing
from erl.system import files
from erl.system.machine import has_display, prepare_offscreen

__all__ = ["Film", "FilmIsFull", "has_display", "prepare_offscreen"]

_MOST_FPS, _GIF_WIDTH, _GIF_FRAMES = {".mp4": 50, ".gif": 20}, 320, 1000
_NO_OPENGL = "MuJoCo needs OSMesa to draw without a display. On Debian or Ubuntu, run: apt install libosmesa6"


class FilmIsFull(EnvClosed):
    """It has reached the length that was asked for, so the play can stop."""


class Film:
    """An .mp4, or a smaller .gif of at most 1,000 frames. Nothing is at `path` until `save`."""

    def __init__(self, path: Path, seconds: float = math.inf) -> None:
        self._seconds = seconds
        self.path, self._kind = path, path.suffix.lower()
        if self._kind not in _MOST_FPS:
            raise ErlError(f"--video {path} should end in .mp4 or .gif")
        if not path.absolute().parent.is_dir():
            raise ErlError(f"there is no folder {path.parent} for the video. Create it, or choose another path.")
        self._ffmpeg = require("imageio_ffmpeg", "video") if self._kind == ".mp4" else None
        self._partial = path.with_name(path.name + PARTIAL)
        self.steps = 0
        """Of the simulator, so far."""
        self._frames: list[Any] = []
        self._encoder: Any = None

    def most_steps(self, env: Any) -> float:
        """How many of the simulator's steps fill it."""
        return max(1, self._seconds * _frame_rate(env))

    def shoot(self, env: Any) -> None:
        """Call it at every step. Frames are dropped where the env's rate is higher than the format needs."""
        if self.steps >= self.most_steps(env):
            raise FilmIsFull
        rate = _frame_rate(env)
        stride = -(-rate // _MOST_FPS[self._kind])
        self.steps += 1
        if (self.steps - 1) % stride or len(self._frames) >= _GIF_FRAMES:
            return
        frame, self._fps = _render(env), rate / stride
        if self._ffmpeg is None:
            picture = require("PIL.Image", "video").fromarray(frame)
            picture.thumbnail((_GIF_WIDTH, _GIF_WIDTH))
            return self._frames.append(picture)
        if self._encoder is None:
            options = {
                "fps": self._fps,
                "macro_block_size": 2,
                "ffmpeg_log_level": "error",
                "output_params": ["-f", "mp4"],
            }
            self._encoder = self._ffmpeg.write_frames(str(self._partial), frame.shape[1::-1], **options)
            self._encoder.send(None)
        with writing(self.path):
            self._encoder.send(frame)

    def save(self) -> None:
        with writing(self.path):
            if self._encoder is not None:
                self._encoder.close()
            else:
                first, *rest = self._frames
                first.save(self._partial, "GIF", save_all=True, append_images=rest, duration=1000 / self._fps, loop=0)
            files.replace(self._partial, self.path)

    def close(self) -> None:
        if self._encoder is not None:
            self._encoder.close()
        self._partial.unlink(missing_ok=True)


def _frame_rate(env: Any) -> float:
    return getattr(env, "metadata", {}).get("render_fps") or 30


def _follow(env: Any) -> None:
    """Use a MuJoCo model's tracking camera, unless one was chosen. Gymnasium's own stays put as the body runs off."""
    inner = getattr(env, "unwrapped", env)
    if hasattr(inner, "mujoco_renderer") and inner.camera_name is None and inner.camera_id is None:
        with suppress(KeyError):
            inner.mujoco_renderer.camera_id = inner.model.camera("track").id


def _render(env: Any) -> np.ndarray:
    _follow(env)
    try:
        frame = env.render()
    except Exception as error:
        problem = str(error).partition("\n")[0]
        inner = getattr(env, "unwrapped", env)
        is_mujoco = hasattr(inner, "mujoco_renderer") or isinstance(inner, ControlSuiteEnv)
        fix = _NO_OPENGL if is_mujoco and not has_display() else "Install what it names."
        fix = 'In a clone of erl, run: pip install ".[video]"' if "pygame" in problem else fix
        raise ErlError(f"the env can't be drawn ({type(error).__name__}: {problem}). {fix}") from None
    frame = frame[0] if isinstance(frame, tuple) else frame  # a vector env draws each of its copies
    if np.ndim(frame) != 3:
        raise ErlError(
            'the env draws no picture. For a video, its render() should return one when render_mode is "rgb_array".'
        )
    return np.ascontiguousarray(frame[..., :3], np.uint8)
