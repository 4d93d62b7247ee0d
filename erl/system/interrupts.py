"""Hold Ctrl-C and SIGTERM back until a moment when stopping is safe."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGBREAK") if hasattr(signal, name)]
"""Windows can't send a SIGTERM that can be caught, so there Ctrl-Break stands for it."""


class Terminated(SystemExit):
    """SIGTERM, with status 143. Any other SystemExit is someone's call of `sys.exit`."""


class Interrupts:
    """Ctrl-C comes out as KeyboardInterrupt, and SIGTERM as Terminated."""

    def __init__(self) -> None:
        self._signal: int | None = None
        self._open = False

    @contextmanager
    def held(self) -> Iterator[None]:
        numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """Inside, a signal raises at once."""
        self._open = True
        try:
            self.check()
            yield
        finally:
            self._open = False

    def check(self) -> None:
        if (number := self._signal) is not None:
            self._signal, self._open = None, False
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated(128 + signal.SIGTERM)

    def _note(self, number: int, frame: Any) -> None:
        self._signal = number
        if self._open:
            self.check()
