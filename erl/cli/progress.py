"""Progress as a live bar on a terminal, and as plain lines anywhere else."""

import math
import sys
import time
from collections import deque
from typing import Any

from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

_LINE_SECONDS, _RATE_SECONDS = 10.0, 30.0


class _Stopwatch(event.TimingListener):
    """It stands still while Numba compiles, which says nothing about the rest of a run."""

    def read(self) -> float:
        return time.monotonic() - (self.duration if self.done else 0)


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "-"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


class Display:
    def __init__(self, steps: int, total: int, seconds: float = math.inf) -> None:
        self._total = total
        self._deadline = time.monotonic() + seconds
        self._printed = -math.inf
        self._stopwatch = _Stopwatch()
        self._recent = deque([(self._stopwatch.read(), steps)])
        self._unprinted = ""
        self._bar: Progress | None = None
        if sys.stdout.isatty():
            text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=False))
            self._bar = Progress(BarColumn(bar_width=12), text, console=Console(), refresh_per_second=4)
            self._task = self._bar.add_task("starting", total=total, completed=steps)

    def __enter__(self) -> "Display":
        event.register("numba:compile", self._stopwatch)
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        event.unregister("numba:compile", self._stopwatch)
        if self._bar is not None:
            self._bar.stop()
        elif self._unprinted:
            print(self._unprinted, flush=True)

    def show(self, steps: int, news: str) -> None:
        now, worked = time.monotonic(), self._stopwatch.read()
        self._recent.append((worked, steps))
        while len(self._recent) > 2 and worked - self._recent[1][0] > _RATE_SECONDS:
            self._recent.popleft()
        rate = max(0, steps - self._recent[0][1]) / max(worked - self._recent[0][0], 1e-9)
        left = max(0, min((self._total - steps) / rate if rate else math.inf, self._deadline - now))
        line = f"{steps:,}/{self._total:,} steps  {rate:,.0f} steps/s  {duration(left)} left  {news}"
        if self._bar is not None:
            self._bar.update(self._task, completed=steps, description=line)
        elif now - self._printed >= _LINE_SECONDS:
            self._printed, self._unprinted = now, ""
            print(line, flush=True)
        else:
            self._unprinted = line
