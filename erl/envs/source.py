"""From what a person passes as `--env` to a running env."""

import logging
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs import registration

from erl.envs import control_suite
from erl.envs.base import SlotEnv
from erl.envs.codec import Bounds
from erl.envs.repeat import Repeated
from erl.envs.single import SingleEnv
from erl.envs.teams import ListTeam, ParallelTeam
from erl.envs.unity.config import UnityConfig
from erl.envs.unity.library import LibraryScene
from erl.envs.unity.slots import UnitySlots, open_scene
from erl.envs.vector import VectorSlots
from erl.errors import EnvClosed, EnvError, ErlError, did_you_mean, require
from erl.plugins import IN_MEMORY, load_function, load_module, reference_to

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EnvSource:
    """A recipe for an env, which a worker can be sent."""

    env: Any
    """A name, a factory or an env."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    action_bounds: Bounds = None
    log_folder: Path | None = None
    registered: registration.EnvSpec | None = None
    action_repeat: int = 1
    """How many of the simulator's steps each decision lasts."""

    @property
    def name(self) -> str:
        return reference_to(self.env)

    @property
    def is_unity(self) -> bool:
        return isinstance(self.env, str) and self.env.startswith("unity:")

    @property
    def is_instance(self) -> bool:
        return not isinstance(self.env, str | type) and hasattr(self.env, "step")

    def resolved(self) -> "EnvSource":
        """Look an id up in this process, where a script may have registered it, and check any other name."""
        if not isinstance(self.env, str) or self.is_unity:
            return self
        found = _find(self.env)
        registered = found if isinstance(found, registration.EnvSpec) and ":" not in self.env else None
        return replace(self, registered=registered)

    def make(self) -> Any:
        """The env as its author wrote it."""
        if self.is_instance:
            return self.env
        for key, value in (kwargs := self.kwargs).items():
            if isinstance(value, str) and value.startswith(IN_MEMORY):
                raise ErlError(f"env_kwargs.{key} was an object in a Python program. Pass it again from Python.")
        found = self.registered or (_find(self.env) if isinstance(self.env, str) else self.env)
        _quieten_mujoco()
        if not isinstance(found, registration.EnvSpec):
            return found(**kwargs)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            return gymnasium.make(found, **{"disable_env_checker": True} | kwargs)

    def open(self, seed: int = 0, worker: int = 0) -> SlotEnv:
        if self.action_repeat == 1:
            return self._open(seed, worker)
        if not self.is_unity:
            env = self._open(seed, worker)
            if not env.spec.unity:
                return Repeated(env, self.action_repeat)
            if not self.is_instance:
                env.close()
        raise ErlError(
            "action_repeat doesn't apply to a Unity scene. Set the Decision Period of its agents' Decision Requester."
        )

    def _open(self, seed: int, worker: int) -> SlotEnv:
        if self.is_unity:
            return open_scene(
                self.env.removeprefix("unity:"), UnityConfig.from_kwargs(self.kwargs), seed, worker, self.log_folder
            )
        try:
            return adapt(self.make(), self.action_bounds, self.name)
        except (ErlError, EnvError, EnvClosed):
            raise
        except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
            raise ErlError(f"{self.name} needs a package that is not installed: {error}") from None
        except Exception as error:
            if isinstance(error, TypeError) and "argument" in str(error):
                fix = (
                    "To be drawn, it must take render_mode."
                    if "render_mode" in str(error).partition(" was raised")[0]
                    else "Check env_kwargs."
                )
                raise ErlError(f"{self.name} can't be made: {str(error).partition(' was raised')[0]}. {fix}") from None
            raise EnvError(f"{self.name} failed while it was being made.\n{traceback.format_exc()}") from None


def _quieten_mujoco() -> None:
    """Its warnings go to our debug log. By default it prints them, and writes a MUJOCO_LOG.TXT wherever we are."""
    with suppress(ImportError, RuntimeError, OSError, AttributeError):  # an env that needs it will say so
        import mujoco

        if mujoco.get_mju_user_warning() is None:
            mujoco.set_mju_user_warning(log.debug)


def adapt(env: Any, bounds: Bounds, name: str) -> SlotEnv:
    if isinstance(env, gymnasium.vector.VectorEnv):
        return VectorSlots(env, bounds)
    if hasattr(env, "get_steps") and hasattr(env, "set_actions"):
        return UnitySlots(LibraryScene(env))
    if hasattr(env, "agent_iter"):
        raise ErlError(f"{name} is a turn-based (AEC) PettingZoo env. Use its parallel_env instead.")
    if hasattr(env, "possible_agents"):
        return ParallelTeam(env, bounds)
    for needed in "reset", "step", "observation_space", "action_space":
        if getattr(env, needed, None) is None:
            raise ErlError(
                f"{name} gave a {type(env).__name__} with no {needed}. It should give a Gymnasium or PettingZoo env."
            )
    return ListTeam(env, bounds) if isinstance(env.action_space, list | tuple) else SingleEnv(env, bounds)


def _find(name: str) -> registration.EnvSpec | Callable[..., Any]:
    if name.startswith(control_suite.PREFIX):
        return control_suite.find_task(name)
    if name.startswith("pettingzoo:"):
        require("pettingzoo", "teams")
        module = load_module(name.removeprefix("pettingzoo:"))
        if not hasattr(module, "parallel_env"):
            raise ErlError(
                f"{name} has no parallel_env. Name one env's module, as in pettingzoo:mpe2.simple_spread_v4."
            )
        return module.parallel_env
    if name.endswith(".py"):
        raise ErlError(f"{name} is a file. Name the function or class in it that makes the env: {name}:make_env")
    where, _, last = name.rpartition(":")
    if name.startswith(IN_MEMORY) or (where and _names_factory(where, last)):
        return load_function(name)
    return _registered(last)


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
