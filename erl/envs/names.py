"""From an env's name to what makes it."""

import sys
from collections.abc import Callable
from typing import Any, cast

import gymnasium
from gymnasium.envs import registration

from erl.envs.adapters.libraries import ENVPOOL, find_pool
from erl.envs.adapters.mujoco import DM_CONTROL, find_task
from erl.errors import ErlError, did_you_mean, require
from erl.plugins import IN_MEMORY, load_function, load_module

_PETTINGZOO_FAMILIES = ("atari", "butterfly", "classic", "sisl")


def find_env(name: str) -> registration.EnvSpec | Callable[..., Any]:
    if name.startswith(DM_CONTROL):
        return find_task(name)
    if name.startswith(ENVPOOL):
        return find_pool(name)
    if name.startswith("pettingzoo:"):
        return _pettingzoo_env(name)
    if name.endswith(".py"):
        raise ErlError(f"{name} is a file. Name the function or class in it that makes the env: {name}:make_env")
    where, _, last = name.rpartition(":")
    if name.startswith(IN_MEMORY) or (where and _names_factory(where, last)):
        return load_function(name)
    return _registered(last)


def _pettingzoo_env(name: str) -> Callable[..., Any]:
    """A module's `parallel_env`, or else its turn-based `env`. PettingZoo's own may be named without its prefix."""
    require("pettingzoo", "teams")
    where = name.removeprefix("pettingzoo:")
    module = load_module(f"pettingzoo.{where}" if where.partition(".")[0] in _PETTINGZOO_FAMILIES else where)
    factory: Any = getattr(module, "parallel_env", getattr(module, "env", None))
    if not callable(factory):
        raise ErlError(f"{name} has no parallel_env or env. Name one env's module: pettingzoo:classic.tictactoe_v3")
    return cast(Callable[..., Any], factory)


def _names_factory(where: str, last: str) -> bool:
    module = load_module(where)  # which may register ids
    return hasattr(module, last.partition(".")[0]) or (last.isidentifier() and last not in gymnasium.registry)


def _registered(env_id: str) -> registration.EnvSpec | Callable[..., Any]:
    spec = gymnasium.registry.get(env_id)
    if spec is not None and not getattr(spec.entry_point, "__name__", "").startswith("_raise_"):
        return spec
    if (
        (gym := sys.modules.get("gym"))
        and spec is None
        and env_id in getattr(gym.envs.registry, "env_specs", gym.envs.registry)
    ):
        return lambda **kwargs: gym.make(env_id, **kwargs)
    stem, _, version = env_id.rpartition("-v") if "-v" in env_id else (env_id, "", "")
    versions = [s for s in gymnasium.registry.values() if s.id.rpartition("-v")[0].lower() == stem.lower()]
    newest = max(versions, key=lambda s: s.version or 0, default=None)
    if newest is not None and version.isdigit() and int(version) < (newest.version or 0):
        raise ErlError(f"{env_id} is retired. Use {newest.id}.")
    stems = sorted(gymnasium.registry.values(), key=lambda s: s.version or 0)
    latest = {s.id.rpartition("-v")[0]: s.id for s in stems}
    hint = f" Did you mean {newest.id}?" if newest else did_you_mean(env_id, latest.values())
    raise ErlError(f"there is no env {env_id}.{hint} For one of your own, write file.py:factory or module:Id.")
