"""A run's folder may be a stranger's. The code that it names runs unasked only if it is in the working directory."""

import importlib.util
import site
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from erl.envs.adapters.libraries import ENVPOOL
from erl.envs.adapters.mujoco import DM_CONTROL
from erl.envs.wrappers import configured as wrappers
from erl.errors import ErlError
from erl.plugins import IN_MEMORY, names_code


def code_of_policy(config: Any) -> list[Any]:
    opponents = [own for own in config.opponents.values() if isinstance(own, str) and names_code(own)]
    return [config.actor.factory, config.actor.encoder_factory, *wrappers.code_in(config.wrappers), *opponents]


def untrusted(references: Iterable[Any]) -> list[str]:
    """The files and modules among them that need to be asked for."""
    names = (name for name in references if isinstance(name, str) and not name.startswith(IN_MEMORY))
    return [where for name in names if (where := _outside(name))]


def check_trusted(references: Iterable[Any], folder: Path) -> None:
    for where in untrusted(references):
        raise ErlError(
            f"the run in {folder} names {where}, which would be run, and is not in the working directory. "
            "If you trust it, add --trust, or trust=True in Python."
        )


def _outside(name: str) -> str | None:
    if ":" not in name or name == "unity:editor" or name.startswith((DM_CONTROL, ENVPOOL)):
        return None
    kind, _, rest = name.partition(":")
    where, _, last = (rest, "", "") if kind in ("unity", "pettingzoo") else name.rpartition(":")
    if kind == "unity" or where.endswith(".py"):
        return None if _is_here(Path(where)) else where
    # An installed package may register ids, or give its one env. But a folder may not pick what to call.
    picks_function = all(part.isidentifier() for part in last.split("."))
    return name if picks_function and not _is_module_here(where) and not _is_ufunc(where, last) else None


def _is_here(path: Path) -> bool:
    return path.resolve().is_relative_to(Path.cwd().resolve())


def _is_module_here(module: str) -> bool:
    """It isn't imported to find out. A virtual environment in the working directory holds other people's code."""
    package = module.partition(".")[0]
    if not package.isidentifier() or package == "__main__":
        return False
    origin = Path(getattr(importlib.util.find_spec(package), "origin", None) or "")
    installed = [*site.getsitepackages(), site.getusersitepackages(), str(Path(site.__file__).parent)]
    return origin.is_absolute() and _is_here(origin) and not any(map(origin.is_relative_to, installed))


def _is_ufunc(module: str, name: str) -> bool:
    import numpy

    return module == "numpy" and isinstance(getattr(numpy, name, None), numpy.ufunc)
