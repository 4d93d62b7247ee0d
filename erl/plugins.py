"""Find a user's function from `file.py:name` or `module:name`, and the other way round."""

import atexit
import functools
import hashlib
import importlib
import importlib.util
import os
import pkgutil
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from erl.errors import ErlError, did_you_mean
from erl.system.paths import user_path

IN_MEMORY = "<python>"
"""Starts the stored name of an object that only the program that made it can supply."""

_FILE_MODULE = "_erl_user_"
_COPIES: dict[Path, Path] = {}
_LOADED: dict[str, tuple[Path, bytes]] = {}
"""Each module that was loaded from a file, with what that file held."""


def load_function(reference: str | Callable[..., Any]) -> Callable[..., Any]:
    function: Callable[..., Any] = reference if callable(reference) else load_object(reference)
    if not callable(function):
        raise ErlError(f"{reference} is a {type(function).__name__}. Name a function or a class.")
    return function


def load_object(reference: str) -> Any:
    """What `file.py:name` or `module:name` names."""
    if reference.startswith(IN_MEMORY):
        raise ErlError(
            f"{reference.removeprefix(IN_MEMORY).strip()} was an object in a Python program, so it can't be "
            "loaded by name. Pass it again from Python, or name it as file.py:function."
        )
    where, _, name = reference.rpartition(":")  # the last colon: a path may hold a Windows drive
    if not where or not name:
        raise ErlError(f"{reference} names no function. Write file.py:function or module:function.")
    module = load_module(where)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ErlError(f"{where} defines no {name}.{did_you_mean(name, vars(module))}") from None


def load_module(where: str) -> ModuleType:
    """Import a module by its name, or by the path of its file."""
    if where.endswith(".py"):
        return _load_file(user_path(where, "the file").resolve())
    try:
        return importlib.import_module(where)
    except (ModuleNotFoundError, TypeError) as error:
        package = where.rpartition(".")[0]
        beside = pkgutil.iter_modules(getattr(sys.modules.get(package), "__path__", []), f"{package}.")
        hint = (
            did_you_mean(where, (module.name for module in beside)) or " Install it, or give the path of its .py file."
        )
        raise ErlError(f"can't import {where}: {error}.{hint}") from None
    except Exception as error:
        raise ErlError(f"can't import {where!r}: {type(error).__name__}: {error}. Fix that module.") from error


def gather_files(references: Iterable[str]) -> dict[str, bytes]:
    """The files that `references` name, and the modules beside them that they import, for another machine."""
    paths = {Path(where) for reference in references if (where := reference.rpartition(":")[0]).endswith(".py")}
    folders = {_load_file(path) and str(path.parent) for path in paths}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(file, str) and file.endswith(".py") and name.partition(".")[0] != "erl":
            depth = name.count(".") + file.endswith("__init__.py")
            if file.rsplit(os.sep, depth + 1)[0] in folders:
                paths.add(Path(file))
    return {str(path): _COPIES.get(path, path).read_bytes() for path in paths}


def receive_files(files: Mapping[str, bytes]) -> None:
    """Let copies of another machine's files stand in for them, since no disk may be shared."""
    root = Path(tempfile.mkdtemp(prefix="erl-code-")) if files else Path()
    for name, data in files.items():
        copy = _COPIES[Path(name)] = root.joinpath(*Path(name).parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data)
    if files:
        atexit.register(shutil.rmtree, root, ignore_errors=True)


def _load_file(path: Path) -> ModuleType:
    path = _COPIES.get(path, path)
    name = _FILE_MODULE + hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]
    if not path.is_file():
        neighbours = (file.name for file in path.parent.glob("*.py"))
        raise ErlError(f"there is no file {path}.{did_you_mean(path.name, neighbours) or ' Check the path.'}")
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours, as a script can
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise ErlError(f"{path}{where} can't be imported: {type(error).__name__}: {error}. Fix that file.") from error
    _LOADED[name] = path, path.read_bytes()
    return module


def forget_edited_files() -> None:
    """So that a notebook's next run gets the code that is in its files now, as that run's workers will."""
    for name, (path, code) in list(_LOADED.items()):
        if not path.is_file() or path.read_bytes() != code:
            del _LOADED[name]
            sys.modules.pop(name, None)


def reference_to(target: Any) -> str:
    """The name under which a config stores `target`."""
    if isinstance(target, str):
        return target
    name = getattr(target, "__qualname__", type(target).__qualname__)
    home = getattr(target, "__module__", None) or "__main__"
    module = sys.modules.get(home)
    if home == "__main__" or getattr(module, name, None) is not target:
        return f"{IN_MEMORY} {name}"
    return f"{getattr(module, '__file__', home) if home.startswith(_FILE_MODULE) else home}:{name}"


def names_code(text: str) -> bool:
    """Whether it is `file.py:name` or `module:name`, and not the path of some data."""
    where, _, name = text.rpartition(":")
    return text.startswith(IN_MEMORY) or (bool(where) and all(part.isidentifier() for part in name.split(".")))
