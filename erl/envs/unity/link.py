"""The gRPC server that Unity calls. Unity asks and we answer, so each of its calls waits for our next reply."""

import os
import queue
import threading
from collections.abc import Iterator
from concurrent.futures.thread import ThreadPoolExecutor
from typing import Any

from erl.errors import ErlError, require

os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # players are started by exec, and inherit nothing of gRPC's
grpc = require("grpc", "unity")


_exiting = threading.Event()
# Python joins gRPC's threads before it runs `atexit`, so an env left open would keep it from ever exiting.
threading._register_atexit(_exiting.set)  # type: ignore[attr-defined]


class Refused(Exception):
    """A call's message never arrived: it was over the limit."""


class Link:
    """Listens on loopback only. Port 0 takes a free one."""

    def __init__(self, port: int, most_bytes: int, farewell: bytes) -> None:
        self._calls: queue.SimpleQueue[tuple[bytes | None, queue.SimpleQueue[bytes]]] = queue.SimpleQueue()
        self._pending: queue.SimpleQueue[bytes] | None = None
        self._farewell, self._closed, self._threads = farewell, False, ThreadPoolExecutor(2)
        # Declared as a stream, which is the same on the wire, so that we hear of a message that gRPC refuses.
        method = {"Exchange": grpc.stream_unary_rpc_method_handler(self._exchange)}
        service = grpc.method_handlers_generic_handler("communicator_objects.UnityToExternalProto", method)
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", most_bytes)]
        self._server = grpc.server(self._threads, [service], options=options)
        try:
            self.port: int = self._server.add_insecure_port(f"127.0.0.1:{port}")
        except RuntimeError:
            self.port = 0
        if not self.port:
            raise ErlError(
                f"port {port} is in use, perhaps by another run. Stop that, or change env_kwargs.port or worker_id."
            )
        self._server.start()

    def receive(self, seconds: float) -> bytes | None:
        """The next call's message, or None if there is none in time."""
        try:
            message, self._pending = self._calls.get(timeout=seconds)
        except queue.Empty:
            return None
        if message is None:
            raise Refused
        return message

    def reply(self, message: bytes) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.put(message)

    def close(self) -> None:
        self._closed = True
        self.reply(self._farewell)
        self._server.stop(grace=0.5).wait(2)
        self._threads.shutdown(wait=False)

    def _exchange(self, messages: Iterator[bytes], context: Any) -> bytes:
        answer: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        try:
            message = next(messages, None)
        except grpc.RpcError:
            message = None
        self._calls.put((message, answer))
        while not self._closed and not _exiting.is_set():
            try:
                return answer.get(timeout=0.1)
            except queue.Empty:
                if not context.is_active():
                    break
        return self._farewell
