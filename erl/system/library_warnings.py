"""Python's warnings on the command line: a user's env should be heard, and our libraries have nothing to tell them."""

import sys
import warnings

_LIBRARIES = "erl|torch|numba|llvmlite|numpy|scipy|cmaes|matplotlib|ray|onnx|glfw|pygame|pkg_resources|google"


def hide_library_warnings() -> None:
    if not sys.warnoptions:
        warnings.filterwarnings("ignore", module=rf"({_LIBRARIES})(\.|$)")
