"""A worker process: builds its service, then answers calls until its input closes."""

import logging
import os
import pickle
import queue
import sys
import threading
import time
import traceback
import warnings
from typing import Any

from erl.errors import EnvClosed, EnvError, ErlError
from erl.system.notices import hide_library_warnings
from erl.workers import wire


class Child(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        # Take the pipes for ourselves, so that an env which prints or reads can't disturb them.
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sending = threading.Lock()
        self.service: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        self._say("log", (record.name, record.levelno, record.getMessage(), getattr(record, "topic", None)))

    def serve(self) -> None:
        try:
            greeting = wire.receive(self._input)
        except EOFError:  # the pool closed before it had a job for us
            return
        sys.path[:], number, quiet, factory = pickle.loads(greeting)
        hide_library_warnings()
        if quiet:
            warnings.simplefilter("ignore")
        for watch in self._listen, self._beat:
            threading.Thread(target=watch, daemon=True).start()
        while (request := self._requests.get()) is not None:
            try:
                self.service = self.service or wire.unpack(factory)(number)
                method, args = pickle.loads(request)
                self._say("result", getattr(self.service, method)(*args))
            except (ErlError, EnvError, EnvClosed) as error:
                self._say("error", error)
            except Exception:
                self._say("error", RuntimeError(f"a worker failed:\n{traceback.format_exc()}"))
        if self.service is not None:
            self.service.close()

    def _say(self, kind: str, content: Any) -> None:
        data = pickle.dumps((kind, content), pickle.HIGHEST_PROTOCOL)
        with self._sending:
            try:
                wire.send(self._output, data)
            except OSError:
                os._exit(1)

    def _listen(self) -> None:
        try:
            while True:
                self._requests.put(wire.receive(self._input))
        except (EOFError, OSError):
            self._requests.put(None)
            time.sleep(3)  # for the service to close
            os._exit(1)

    def _beat(self) -> None:
        seen = None
        while True:
            time.sleep(0.25)
            if (progress := getattr(self.service, "progress", None)) != seen:
                self._say("progress", seen := progress)


def main() -> None:
    child, logger = Child(), logging.getLogger("erl")
    logger.addHandler(child)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    child.serve()
