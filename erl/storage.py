"""Atomic, durable files, and nested state as checksummed safetensors. Nothing here unpickles."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from erl.errors import ErlError
from erl.system import files

PARTIAL = ".partial"


class DamagedFile(ErlError):
    """A stored file is missing, or is not as it was written."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a message."""
    try:
        yield
    except OSError as error:
        if isinstance(error, PermissionError):
            fix = "Close any program that has it open, or fix its permissions"
        else:
            fix = "Free some space or fix the folder"
        raise ErlError(
            f"can't write {path}: {error.strerror or error}. {fix}, then try again; what was saved before is intact."
        ) from None


def write_atomically(path: Path, data: bytes | str) -> None:
    """After a crash or a power cut, `path` holds either what it held before or all of `data`."""
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(data.encode() if isinstance(data, str) else data)
                file.flush()
                files.sync(file.fileno())
            files.replace(partial, path)
        finally:
            files.discard(partial)
        files.sync_folder(path.parent)


def save_tree(path: Path, tree: Any) -> None:
    """Store dicts and lists of NumPy arrays and JSON values."""
    arrays: dict[str, np.ndarray] = {}
    keys: dict[int, str] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        key = keys.setdefault(id(value), str(len(arrays)))  # an array that many share is stored once
        arrays[key] = np.require(value, requirements="C")
        return {"$array": key}

    arrays["tree"] = np.frombuffer(json.dumps(tree, default=set_aside).encode(), np.uint8)
    arrays["crc32"] = np.array([checksum(arrays)], np.int64)
    write_atomically(path, safetensors.numpy.save(arrays))


def load_tree(path: Path) -> Any:
    try:
        arrays = safetensors.numpy.load_file(path)
        expected = arrays.pop("crc32", None)
    except (OSError, safetensors.SafetensorError, ValueError, TypeError) as error:
        raise DamagedFile(f"{path.name} can't be read ({error})") from None
    if expected is None or expected.tolist() != [checksum(arrays)]:
        raise DamagedFile(f"{path.name} fails its checksum")
    return json.loads(arrays["tree"].tobytes(), object_hook=lambda d: arrays[d["$array"]] if "$array" in d else d)


def save_described(path: Path, arrays: dict[str, np.ndarray], description: dict[str, Any]) -> None:
    """Tensors under their own names, for other programs to read too. `description` has the file's `format`."""
    metadata = {"erl": json.dumps(description | {"crc32": checksum(arrays)})}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load_described(path: Path, newest_format: int) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads((file.metadata() or {})["erl"])
        check_format(path, description["format"], newest_format)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if checksum(arrays) != description["crc32"]:
        raise ValueError("its weights fail their checksum")
    return arrays, description


def check_format(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise ErlError(f"{path} has format {found}, from a newer erl. Upgrade erl to open it.")


def checksum(arrays: dict[str, np.ndarray]) -> int:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return total
