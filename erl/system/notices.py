"""Warnings that users should hear: each once, and none from our libraries."""

import logging
import sys
import warnings

log = logging.getLogger(__name__)

_LIBRARIES = "erl|torch|numba|llvmlite|numpy|scipy|cmaes|matplotlib|ray|onnx|glfw|pygame|pkg_resources|google"


class Notices:
    def __init__(self) -> None:
        self._given: set[str] = set()

    def warn(self, topic: str, text: str) -> None:
        """Only the first time for each topic. A pool likewise passes on only one of its workers' warnings."""
        if topic not in self._given:
            self._given.add(topic)
            log.warning("%s", text, extra={"topic": topic})


def hide_library_warnings() -> None:
    if not sys.warnoptions:
        warnings.filterwarnings("ignore", module=rf"({_LIBRARIES})(\.|$)")
