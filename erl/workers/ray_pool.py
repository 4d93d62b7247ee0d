"""Workers on a Ray cluster. Each call is a task, so Ray repeats it elsewhere if its node is lost."""

import logging
import os
import pickle
import socket
import threading
import time
import uuid
import warnings
from collections.abc import Mapping
from logging.handlers import BufferingHandler
from typing import Any
from urllib.parse import urlsplit

from erl import plugins
from erl.errors import EnvClosed, EnvError, ErlError, require
from erl.version import VERSION
from erl.workers import wire
from erl.workers.pool import ONE_THREAD, Factory, Task

os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
ray = require("ray", "ray")
_services: dict[str, Any] = {}
"""In a Ray worker: the service of the pool that it last worked for."""


def _exit_if_stalled(service: Any, timeout: float, finished: threading.Event) -> None:
    seen, since = service.progress, time.monotonic()
    while not finished.wait(0.5):
        if service.progress != seen:
            seen, since = service.progress, time.monotonic()
        elif time.monotonic() - since > timeout + 60 * (not seen):  # a new worker has to compile first
            os._exit(1)


def _call(pool: str, setup: tuple[str, bytes, dict[str, bytes], float], request: bytes) -> tuple[Any, Any, list[Any]]:
    """On a node: the result, any error meant for people, and what was logged."""
    version, factory, files, timeout = setup
    logger, notes, finished = logging.getLogger("erl"), BufferingHandler(10**6), threading.Event()
    logger.handlers[:], logger.propagate = [notes], False
    logger.setLevel(logging.INFO)
    result = error = None
    try:
        if version != VERSION:
            raise ErlError(f"a Ray node has erl {VERSION}, and this machine {version}. Install one version everywhere.")
        if pool not in _services:
            os.environ.update(ONE_THREAD)
            warnings.simplefilter("ignore")
            while _services:
                _services.popitem()[1].close()
            plugins.receive_files(files)
            _services[pool] = wire.unpack(factory)(os.getpid())
        if timeout:
            threading.Thread(target=_exit_if_stalled, args=(_services[pool], timeout, finished), daemon=True).start()
        method, args = pickle.loads(request)
        result = getattr(_services[pool], method)(*args)
    except (ErlError, EnvError, EnvClosed) as failure:
        error = failure
    finally:
        finished.set()
    return result, error, [(note.name, note.levelno, note.getMessage()) for note in notes.buffer]


class _RayTask:
    def __init__(self, reference: Any) -> None:
        self._reference = reference

    def done(self) -> bool:
        return bool(ray.wait([self._reference], timeout=0)[0])

    def cancel(self) -> None:
        if not self.done():
            ray.cancel(self._reference)

    def result(self) -> Any:
        try:
            while not ray.wait([self._reference], timeout=0.2)[0]:  # in pieces, so that signals are heard
                pass
            result, error, notes = ray.get(self._reference)
        except ray.exceptions.RayError as lost:
            raise EnvError(
                f"Ray could not finish a job. Every node needs erl and the env's packages.\n{lost}"
            ) from None
        for name, level, text in notes:
            logging.getLogger(name).log(level, "%s", text)
        if error is not None:
            raise error
        return result


class RayPool:
    """`size` defaults to as many calls as the cluster can run at once.

    `files` are the user's Python files, which nodes needn't have. Each call reserves a GPU if `device` is `cuda`, or
    is `auto` in a cluster that has any.
    """

    def __init__(
        self,
        factory: Factory,
        address: str,
        size: int | None,
        files: Mapping[str, bytes],
        timeout: float = 0.0,
        retries: int = 3,
        device: str = "cpu",
    ) -> None:
        if device not in ("auto", "cpu", "cuda", "cuda:0"):
            raise ErlError(
                f"--device {device} can't be used with --ray, which picks the GPU. Choose auto, cpu or cuda."
            )
        setup, self._owns_connection = (VERSION, wire.pack(factory), dict(files), timeout), not ray.is_initialized()
        if self._owns_connection:
            _connect(address)
        offered = ray.cluster_resources()
        cpus, gpus = (int(offered.get(kind, 0)) for kind in ("CPU", "GPU"))
        if device.startswith("cuda") and not gpus:
            self.close()
            raise ErlError(f"the Ray cluster at {address} has no GPU. Add a node with one, or use --device cpu.")
        takes_gpu = device != "cpu" and gpus > 0
        self.size = size or max(1, min(cpus, gpus) if takes_gpu else cpus)
        self.addresses = 1  # Ray picks the worker, and mostly takes the one that has just fallen idle
        self._id, self._setup = uuid.uuid4().hex, ray.put(setup)
        self._remote = ray.remote(num_cpus=1, num_gpus=int(takes_gpu), max_retries=retries)(_call)

    def submit(self, method: str, *args: Any, to: int | None = None) -> Task:
        return _RayTask(self._remote.remote(self._id, self._setup, wire.pack((method, args))))

    def close(self) -> None:
        if self._owns_connection:
            ray.shutdown()


def _connect(address: str) -> None:
    try:
        if address != "auto":  # Ray itself retries a wrong address for minutes
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not parts.hostname or not parts.port:
                raise ValueError("an address is auto, HOST:PORT or ray://HOST:PORT")
            socket.create_connection((parts.hostname, parts.port), timeout=5).close()
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        problem = str(error).partition("\n")[0].rstrip(".")
        raise ErlError(f"can't reach a Ray cluster at {address}: {problem}. Start one with: ray start --head") from None
