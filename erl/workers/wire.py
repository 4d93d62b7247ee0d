"""Messages on the pipes between a pool and its own workers."""

import pickle
from typing import IO, Any

import cloudpickle

from erl.errors import ErlError


class Unsendable(ErlError):
    def __str__(self) -> str:
        return f"the env or a factory can't be sent to a worker ({self.args[0]}). Use --workers 0."


def unpack(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except (ImportError, AttributeError) as error:  # it is defined where a worker can't import it
        raise Unsendable(str(error)) from None


def pack(message: Any) -> bytes:
    """By value where it must be, so lambdas and classes from `__main__` or a notebook can travel."""
    try:
        return bytes(cloudpickle.dumps(message))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise Unsendable(str(error)) from None


def send(pipe: IO[bytes], data: bytes) -> None:
    pipe.write(len(data).to_bytes(8, "little"))
    pipe.write(data)
    pipe.flush()


def receive(pipe: IO[bytes]) -> bytes:
    header = pipe.read(8)
    size = int.from_bytes(header, "little")
    if len(header) < 8 or len(data := pipe.read(size)) < size:
        raise EOFError
    return data
