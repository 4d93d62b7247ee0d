"""From what a person passes as `--env` to a running env."""

import copy
import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import cloudpickle
import gymnasium
from gymnasium.envs import registration

from erl import seeds
from erl.envs.adapters.copies import Together
from erl.envs.adapters.libraries import (
    ENVPOOL,
    BaselinesStepper,
    PoolStepper,
    as_vector_env,
    find_pool,
    is_pool,
    takes_num_envs,
)
from erl.envs.adapters.mujoco import DM_CONTROL, find_task, mend_joint_types, quieten_mujoco
from erl.envs.adapters.single import Conforming, SingleEnv
from erl.envs.adapters.teams import ListTeam, ParallelTeam, TurnTeam
from erl.envs.adapters.vector import VectorSlots
from erl.envs.codec.observations import mark_stacks
from erl.envs.codec.privileged import with_critic_only
from erl.envs.codec.team import Bounds, Reading
from erl.envs.interface import ArrayEnv, SlotEnv
from erl.envs.reordered import in_order_of
from erl.envs.unity.config import UnityConfig
from erl.envs.unity.library import LibraryScene
from erl.envs.unity.slots import UnitySlots, open_scene
from erl.envs.wrappers.configured import Entry, wrap
from erl.envs.wrappers.repeat import Repeated, RepeatedArrays
from erl.errors import EnvClosed, EnvError, ErlError, did_you_mean, require
from erl.plugins import IN_MEMORY, load_function, load_module, reference_to
from erl.specs import EnvSpec
from erl.system.interrupts import Terminated

_SCRIPT = "__main__:"
_PETTINGZOO_FAMILIES = ("atari", "butterfly", "classic", "sisl")
_NO_REPEAT_IN_UNITY = (
    "action_repeat doesn't apply to a Unity scene. Set the Decision Period of its agents' Decision Requester."
)


@dataclass(frozen=True)
class EnvSource:
    """A recipe for an env, which a worker can be sent."""

    env: Any
    """A name, a factory or an env."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    action_bounds: Bounds = None
    log_folder: Path | None = None
    registered: registration.EnvSpec | Callable[..., Any] | None = None
    """What the name stands for, where a worker couldn't look that up."""
    action_repeat: int = 1
    """How many of the simulator's steps each decision lasts."""
    wrappers: tuple[Entry, ...] = ()
    flat_stacks: bool = False
    """See `Reading` and `like`."""
    order: EnvSpec | None = None
    """Agents and Dict keys come in the order that they have here."""
    script_ids: tuple[registration.EnvSpec, ...] = ()
    """Ids that the running script registered, which a factory may ask for."""
    num_envs: int = 1
    """How many copies step together."""
    may_be_wrapped: bool = False
    """The env may have some of the `wrappers` already, and then doesn't get them again."""
    critic_only: tuple[str, ...] | str | None = None
    """The setting, unless `order` has settled it. None is for acting alone, which leaves such keys out."""

    @property
    def name(self) -> str:
        return reference_to(self.env)

    @property
    def is_unity(self) -> bool:
        return isinstance(self.env, str) and self.env.startswith("unity:")

    @property
    def is_instance(self) -> bool:
        return not isinstance(self.env, str | type) and hasattr(self.env, "step")

    @property
    def reward_threshold(self) -> float | None:
        """It is for the env as it was registered, so arguments and wrappers void it."""
        return None if self.kwargs or self.wrappers else getattr(self.registered, "reward_threshold", None)

    def like(self, trained: EnvSpec) -> "EnvSource":
        """The source that lays out rows as they were laid out for networks of that spec."""
        spaces = [agent.observation_space for agent in trained.agents]
        return replace(self, order=trained, flat_stacks=any(mark_stacks(space) != space for space in spaces))

    def resolved(self) -> "EnvSource":
        """Look up what only this process knows, such as the ids that a script registered, and check any other name."""
        if self.is_unity or self.is_instance:
            return self
        if not isinstance(self.env, str):
            return replace(self, script_ids=_script_ids())
        with _blaming(self.name):
            found = _find(self.env)
        in_script = self.env.startswith(_SCRIPT)
        if isinstance(found, registration.EnvSpec):
            return replace(self, registered=_portable(found)) if in_script or ":" not in self.env else self
        return replace(self, registered=found, script_ids=_script_ids()) if in_script else self

    def make(self, seed: int = 0) -> Any:
        """The env as its author wrote it. It is a vector env of `num_envs` if it has such a form of its own."""
        if self.is_instance:
            return self.env
        for key, value in (kwargs := self.kwargs).items():
            if isinstance(value, str) and value.startswith(IN_MEMORY):
                raise ErlError(f"env_kwargs.{key} was an object in a Python program. Pass it again from Python.")
        found = self.registered or (_find(self.env) if isinstance(self.env, str) else self.env)
        if not (callable(found) or isinstance(found, registration.EnvSpec)):
            raise ErlError(f"{found!r:.60} is not an env. Give an env's name, a function that makes one, or an env.")
        for spec in self.script_ids:
            gymnasium.registry.setdefault(spec.id, spec)
        quieten_mujoco()
        mend_joint_types()
        if self.name.startswith(ENVPOOL):
            return found(**{"num_envs": self.num_envs, "seed": seed % 2**31} | kwargs)  # type: ignore[operator]
        if not isinstance(found, registration.EnvSpec):
            takes_count = self.num_envs > 1 and "num_envs" in inspect.signature(found).parameters
            return found(**kwargs | {"num_envs": self.num_envs}) if takes_count else found(**kwargs)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            if self.num_envs > 1 and takes_num_envs(found):
                kwargs = {"num_envs": self.num_envs} | kwargs
            if self.num_envs > 1 and found.vector_entry_point and not self.wrappers and not found.additional_wrappers:
                vector_form = self._vector_form(found)
                if vector_form is not None:
                    return vector_form
            return gymnasium.make(found, **{"disable_env_checker": True} | kwargs)

    def _vector_form(self, spec: registration.EnvSpec) -> Any:
        """None if it is another task than the single env. Atari's has other frames, and clips its rewards."""
        try:
            vector = gymnasium.make_vec(spec, self.num_envs, "vector_entry_point", **self.kwargs)
        except TypeError:
            if spec.entry_point is None:
                raise
            return None
        spaces = vector.single_observation_space, vector.single_action_space
        is_as_trained = self.order and self.order.outline == EnvSpec((Reading().agent("", *spaces),)).outline
        if spec.entry_point is None or is_as_trained:
            return vector
        with closing(gymnasium.make(spec, **{"disable_env_checker": True} | self.kwargs)) as single:
            if (single.observation_space, single.action_space) == spaces:
                return vector
        vector.close()
        return None

    def copy(self) -> Any:
        """Another env, as its author wrote it and with its wrappers."""
        with _blaming(self.name):
            if not self.is_instance:
                return wrap(replace(self, num_envs=1).make(), self.wrappers)
            try:
                return copy.deepcopy(self.env)
            except TypeError as error:
                raise ErlError(f"erl needs a copy of the env ({error}). Pass a function that makes it.") from None

    def open(self, seed: int = 0, worker: int = 0) -> SlotEnv | ArrayEnv:
        if self.num_envs > 1 and (self.is_unity or self.is_instance):
            fix = "Put more areas in the scene" if self.is_unity else "Pass a function that makes the env"
            raise ErlError(f"--num-envs can't make copies of {self.name}. {fix}, or drop --num-envs.")
        if self.is_unity and self.action_repeat > 1:
            raise ErlError(_NO_REPEAT_IN_UNITY)
        env = self._open(seed, worker)
        if env.spec.unity and self.action_repeat > 1:
            if not self.is_instance:
                env.close()
            raise ErlError(_NO_REPEAT_IN_UNITY)
        if env.spec.turn_based and (self.action_repeat > 1 or self.num_envs > 1):
            env.close()
            raise ErlError("a turn-based env takes neither action_repeat nor --num-envs. Drop them; --workers will do.")
        if self.order is not None or self.critic_only:
            order = self.order or with_critic_only(env.spec, self.critic_only or ())
            env = in_order_of(order, env, has_critics=self.critic_only is not None)
        if self.action_repeat == 1:
            return env
        return (
            RepeatedArrays(env, self.action_repeat) if isinstance(env, ArrayEnv) else Repeated(env, self.action_repeat)
        )

    def _open(self, seed: int, worker: int) -> SlotEnv | ArrayEnv:
        if self.is_unity:
            if self.wrappers:
                raise ErlError("wrappers don't apply to a Unity scene. Remove them, or wrap an erl.envs.UnityEnv.")
            return open_scene(
                self.env.removeprefix("unity:"), UnityConfig.from_kwargs(self.kwargs), seed, worker, self.log_folder
            )
        with _blaming(self.name):
            env = wrap(as_vector_env(self.make(seeds.derive(seed, "pool", worker))), self.wrappers, self.may_be_wrapped)
            reading = Reading(self.action_bounds, self.flat_stacks, self.order)
            slots = adapt(env, reading, self.name)
            return slots if self.num_envs in (1, slots.slots) else self._multiplied(env, slots, reading)

    def _multiplied(self, env: Any, slots: SlotEnv | ArrayEnv, reading: Reading) -> SlotEnv | ArrayEnv:
        if slots.slots > 1 or isinstance(slots, ArrayEnv) or slots.spec.unity:
            raise ErlError(
                f"--num-envs is {self.num_envs}, and {self.name} makes its own {slots.slots} slots. "
                "Drop --num-envs, or give the function an argument num_envs."
            )
        copies = [env, *(wrap(self.make(), self.wrappers) for _ in range(self.num_envs - 1))]
        if isinstance(slots, SingleEnv) and isinstance(env, gymnasium.Env):
            return VectorSlots(
                gymnasium.vector.SyncVectorEnv([partial(Conforming, own) for own in copies], copy=False), reading
            )
        return Together([slots, *(cast(SlotEnv, adapt(own, reading, self.name)) for own in copies[1:])])


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Turn whatever goes wrong as an env is made into one of our errors."""
    try:
        yield
    except (ErlError, EnvError, EnvClosed, Terminated):
        raise
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise ErlError(f"{name} needs a package that is not installed: {error}") from None
    except SystemExit:
        raise EnvError(f"{name} called sys.exit while it was being made.\n{traceback.format_exc()}") from None
    except Exception as error:
        if isinstance(error, TypeError) and "argument" in str(error):
            problem = str(error).partition(" was raised")[0]
            fix = "To be drawn, it must take render_mode." if "render_mode" in problem else "Check env_kwargs."
            raise ErlError(f"{name} can't be made: {problem}. {fix}") from None
        raise EnvError(f"{name} failed while it was being made.\n{traceback.format_exc()}") from None


def _portable(spec: registration.EnvSpec) -> registration.EnvSpec:
    """A worker has another `__main__`, so it needs the script's class itself and not its name."""
    if isinstance(spec.entry_point, str) and spec.entry_point.startswith(_SCRIPT):
        return replace(spec, entry_point=load_function(spec.entry_point))
    return spec


def _script_ids() -> tuple[registration.EnvSpec, ...]:
    found = []
    for spec in gymnasium.registry.values():
        with suppress(Exception):  # one that can't travel may have nothing to do with this run
            portable = _portable(spec)
            if getattr(portable.entry_point, "__module__", None) == "__main__":
                cloudpickle.dumps(portable)
                found.append(portable)
    return tuple(found)


def adapt(env: Any, reading: Reading, name: str) -> SlotEnv | ArrayEnv:
    if is_pool(env):
        return VectorSlots(env, reading, PoolStepper(env))
    if isinstance(env, gymnasium.vector.VectorEnv):
        return VectorSlots(env, reading)
    if hasattr(env, "env_method") and hasattr(env, "num_envs"):
        return VectorSlots(env, reading, BaselinesStepper(env))
    if hasattr(env, "get_steps") and hasattr(env, "set_actions"):
        return UnitySlots(LibraryScene(env))
    if hasattr(env, "agent_iter"):
        return TurnTeam(env, reading)
    if hasattr(env, "possible_agents"):
        return ParallelTeam(env, reading)
    for needed in "reset", "step", "observation_space", "action_space":
        if getattr(env, needed, None) is None:
            raise ErlError(
                f"{name} gave a {type(env).__name__} with no {needed}. It should give a Gymnasium or PettingZoo env."
            )
    return ListTeam(env, reading) if isinstance(env.action_space, list | tuple) else SingleEnv(env, reading)


def _find(name: str) -> registration.EnvSpec | Callable[..., Any]:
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
