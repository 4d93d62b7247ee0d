"""Let envs draw on a machine with no display."""

import ctypes.util
import os
import sys


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def prepare_offscreen() -> None:
    """Choose renderers that need no display. It must come before MuJoCo is imported."""
    if has_display():
        return
    for variable in "SDL_VIDEODRIVER", "SDL_AUDIODRIVER":
        os.environ.setdefault(variable, "dummy")
    for library in "OSMesa", "EGL":
        if ctypes.util.find_library(library):
            os.environ.setdefault("MUJOCO_GL", library.lower())
            return
