"""A run's folder may be a stranger's, so the code that it names runs unasked only if that is the user's own.

Code is the user's own if it lies in the working directory, and not in a folder that may have come with the run.
"""

import importlib.util
import site
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from erl.config.schema import Config
from erl.envs.adapters.libraries import ENVPOOL
from erl.envs.adapters.mujoco import DM_CONTROL
from erl.envs.wrappers import configured as wrappers
from erl.errors import ErlError
from erl.plugins import IN_MEMORY, names_code
from erl.runs.files.folder import Folder


def code_of_policy(config: Config) -> list[Any]:
    opponents = [own for own in config.opponents.values() if isinstance(own, str) and names_code(own)]
    return [config.actor.factory, config.actor.encoder_factory, *wrappers.code_in(config.wrappers), *opponents]


def code_of_run(config: Config) -> list[Any]:
    """All that training would call."""
    evolution = config.evolution
    operators = [entry["name"] for entry in (*evolution.mutations, *evolution.crossovers)]
    methods = [config.learner.method, getattr(config.learner, "critic_factory", None), evolution.method]
    return [config.env, *code_of_policy(config), *operators, *methods, config.novelty.descriptor, config.baseline]


def untrusted(references: Iterable[Any], folder: Path) -> list[str]:
    """The files and modules among them that need to be asked for, by the run in `folder`."""
    names = (name for name in references if isinstance(name, str) and not name.startswith(IN_MEMORY))
    return [where for name in names if (where := _foreign(name, folder))]


def check_trusted(references: Iterable[Any], folder: Path) -> None:
    for where in untrusted(references, folder):
        raise ErlError(
            f"the run in {folder} names {where}, which would be run. It is not in the working directory, or may have "
            "come with the run. If you trust it, add --trust, or trust=True in Python."
        )


def _foreign(name: str, folder: Path) -> str | None:
    if ":" not in name or name == "unity:editor" or name.startswith((DM_CONTROL, ENVPOOL)):
        return None
    kind, _, rest = name.partition(":")
    where, _, last = (rest, "", "") if kind in ("unity", "pettingzoo") else name.rpartition(":")
    if kind == "unity" or where.endswith(".py"):
        return None if _is_users_own(Path(where), folder) else where
    # An installed package may register ids, or give its one env. But a folder may not pick what to call.
    picks_function = all(part.isidentifier() for part in last.split("."))
    if (file := _file_here(where)) is not None:
        return None if _is_users_own(file, folder) else name
    return name if picks_function and not _is_ufunc(where, last) else None


def _is_users_own(code: Path, folder: Path) -> bool:
    here = Path.cwd().resolve()
    if not _is_here(code):
        return False
    first, second = (path.resolve().parts[: len(here.parts) + 1] for path in (code, folder))
    return first != second or Folder(folder).is_ours


def _is_here(path: Path) -> bool:
    return path.resolve().is_relative_to(Path.cwd().resolve())


def _file_here(module: str) -> Path | None:
    """A module's, if that is in the working directory and not installed there. It isn't imported to find out."""
    package = module.partition(".")[0]
    if not package.isidentifier() or package == "__main__" or (spec := importlib.util.find_spec(package)) is None:
        return None
    origin = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    installed = [*site.getsitepackages(), site.getusersitepackages(), str(Path(site.__file__).parent)]
    is_here = origin.is_absolute() and _is_here(origin) and not any(map(origin.is_relative_to, installed))
    return origin if is_here else None


def _is_ufunc(module: str, name: str) -> bool:
    import numpy

    return module == "numpy" and isinstance(getattr(numpy, name, None), numpy.ufunc)
