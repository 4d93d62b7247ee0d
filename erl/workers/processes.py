"""Workers on this machine. Each is a fresh interpreter that never imports the user's script."""

import logging
import os
import pickle
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from erl.errors import EnvError
from erl.system.machine import WORKER_COUNTS
from erl.system.processes import Tethered, describe_exit
from erl.workers import wire
from erl.workers.pool import ONE_THREAD, Factory, Task

log = logging.getLogger(__name__)
_TICK, _SAVE_SECONDS = 0.1, 8.0
_START_SECONDS = 60.0  # added to the timeout until a worker has imported its libraries and compiled
_START = "import sys; sys.path.append(sys.argv[1]); from erl.workers.child import main; main()"


class _Worker:
    def __init__(self, number: int, factory: bytes) -> None:
        command = [sys.executable, "-P", "-u", "-c", _START, str(Path(__file__).parents[2])]
        self.child = Tethered(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | ONE_THREAD)
        assert self.child.process.stdin is not None and self.child.process.stdout is not None
        self._input, self._output = self.child.process.stdin, self.child.process.stdout
        quiet = any(action == "ignore" and category is Warning for action, _, category, *_ in warnings.filters)
        self._greeting: bytes | None = pickle.dumps((sys.path, number, quiet, factory))
        self.busy = self.hung = False
        self.silence, self.allowance = 0.0, _START_SECONDS

    def call(self, request: bytes, relay: Callable[..., None]) -> tuple[str, Any]:
        self.silence, self.busy = 0.0, True
        if self._greeting is not None:
            wire.send(self._input, self._greeting)
            self._greeting = None
        wire.send(self._input, request)
        while True:
            kind, content = pickle.loads(wire.receive(self._output))
            self.silence = 0.0
            if kind == "log":
                relay(*content)
            elif kind != "progress":
                self.busy = False
                return kind, content
            elif content:
                self.allowance = 0.0

    def stop(self, grace: float) -> None:
        with suppress(OSError):
            self._input.close()
        self.child.kill(grace)
        self._output.close()


class _Task(Future[Any]):
    def result(self, timeout: float | None = None) -> Any:
        """It waits in pieces, since on Windows Ctrl-C doesn't interrupt a wait for a lock."""
        while timeout is None and not self.done():
            with suppress(TimeoutError):
                self.exception(_TICK)
        return super().result(timeout)


class ProcessPool:
    """A worker that dies, or makes no progress for `timeout` seconds, is replaced and its call repeated."""

    def __init__(self, factory: Factory, size: int, timeout: float = 0.0, retries: int = 3) -> None:
        self.size, self._timeout, self._retries = size, timeout, retries
        self._factory = wire.pack(factory)
        self.addresses = size
        self._calls: list[tuple[int | None, bytes, Future[Any]]] = []
        self._unfinished: set[Future[Any]] = set()
        self._news = threading.Condition()
        self._closed = threading.Event()
        self._topics: set[str | None] = set()
        self._relaying = threading.Lock()
        self._workers = [_Worker(number, self._factory) for number in range(size)]
        self._threads = [threading.Thread(target=self._serve, args=(number,), daemon=True) for number in range(size)]
        self._threads.append(threading.Thread(target=self._watch, daemon=True))
        for thread in self._threads:
            thread.start()
        WORKER_COUNTS.append(self._busy_workers)

    def submit(self, method: str, *args: Any, to: int | None = None) -> Task:
        future = _Task()
        request = wire.pack((method, args))
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        with self._news:
            self._calls.append((to, request, future))
            self._news.notify_all()
        return future

    def close(self) -> None:
        if not self._closed.is_set():
            WORKER_COUNTS.remove(self._busy_workers)
        self._closed.set()
        with self._news:
            self._news.notify_all()
        asked, deadline = set(), time.monotonic() + _SAVE_SECONDS
        for thread in self._threads[:-1]:
            while thread.is_alive():
                for worker in (worker for worker in self._workers if worker.busy):
                    if worker not in asked:  # a study's worker takes this as its cue to save
                        asked.add(worker)
                        worker.child.ask_to_stop()
                    elif time.monotonic() > deadline:
                        worker.child.kill()
                thread.join(_TICK)

    def _busy_workers(self) -> int:
        return min(self.size, len(self._unfinished))

    def _next_call(self, number: int) -> tuple[bytes, Future[Any]] | None:
        """The oldest that is for this worker or for any. None once the pool is closed and there is none."""
        with self._news:
            while True:
                for place, (to, request, future) in enumerate(self._calls):
                    if to in (None, number):
                        del self._calls[place]
                        return request, future
                if self._closed.is_set():
                    return None
                self._news.wait()

    def _serve(self, number: int) -> None:
        while (call := self._next_call(number)) is not None:
            request, future = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._call(number, request))
                except Exception as error:
                    future.set_exception(error)
        self._workers[number].stop(grace=3)

    def _call(self, number: int, request: bytes) -> Any:
        fate = "was stopped"
        for attempt in range(1 + self._retries):
            if self._closed.is_set():
                break
            if attempt:
                log.warning("A worker %s. A new one repeats its job.", fate)
            if self._workers[number].child.process.returncode is not None:
                self._workers[number] = _Worker(number, self._factory)
            worker = self._workers[number]
            try:
                kind, content = worker.call(request, self._relay)
            except (EOFError, OSError):
                worker.stop(grace=1)
                hung = f"made no progress for {self._timeout:g} seconds (rollout.timeout)"
                fate = hung if worker.hung else describe_exit(worker.child.process.returncode)
                continue
            if kind == "error":
                raise content
            return content
        raise EnvError(
            f"a worker {fate}, and the same job has now failed {1 + self._retries} times. "
            "To see it fail in the main process, use --workers 0."
        )

    def _relay(self, logger: str, level: int, text: str, topic: str | None) -> None:
        """Log a worker's message here, unless another worker has spoken on its topic."""
        with self._relaying:
            if topic is None or topic not in self._topics:
                self._topics.add(topic)
                logging.getLogger(logger).log(level, "%s", text)

    def _watch(self) -> None:
        while self._timeout and not self._closed.wait(_TICK):
            for worker in self._workers:
                worker.silence += _TICK * worker.busy  # ticks, not the clock: a laptop's sleep is no hang
                if worker.silence > self._timeout + worker.allowance and not worker.hung:
                    worker.hung = True
                    worker.child.kill()
