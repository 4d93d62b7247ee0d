"""Warnings about an env that would otherwise come at every step, or from every worker."""

import logging

log = logging.getLogger(__name__)


class Notices:
    def __init__(self) -> None:
        self._given: set[str] = set()

    def warn(self, topic: str, text: str) -> None:
        """Only the first time for each topic. A pool likewise passes on only one of its workers' warnings."""
        if topic not in self._given:
            self._given.add(topic)
            log.warning("%s", text, extra={"topic": topic})
