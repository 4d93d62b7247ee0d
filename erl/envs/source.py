"""From what a person passes as `--env` to a running env."""

import copy
import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.envs import registration

from erl import seeds
from erl.envs.adapters.copies import Adapter, Copies
from erl.envs.adapters.libraries import ENVPOOL, BaselinesStepper, PoolStepper, as_vector_env, is_pool, takes_num_envs
from erl.envs.adapters.mujoco import mend_joint_types, watch_mujoco
from erl.envs.adapters.single import Single
from erl.envs.adapters.teams import ListTeam, ParallelTeam, TurnTeam
from erl.envs.adapters.vector import VectorSlots
from erl.envs.codec.reading import Reading
from erl.envs.codec.team import Bounds
from erl.envs.interface import Slots
from erl.envs.names import find_env
from erl.envs.numbers import Numbers
from erl.envs.unity.arenas import Arenas, open_scene
from erl.envs.unity.config import UnityConfig
from erl.envs.unity.library import LibraryScene
from erl.envs.unity.slots import UnitySlots
from erl.envs.wrappers.configured import Entry, wrap
from erl.envs.wrappers.repeat import Repeated
from erl.errors import EnvClosed, EnvError, ErlError
from erl.plugins import IN_MEMORY, load_function, reference_to
from erl.specs import EnvSpec
from erl.system.interrupts import Terminated

_SCRIPT = "__main__:"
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
    trained: EnvSpec | None = None
    """See `Reading`."""
    script_ids: tuple[registration.EnvSpec, ...] = ()
    """Ids that the running script registered, which a factory may ask for."""
    num_envs: int = 1
    """How many copies step together."""
    may_be_wrapped: bool = False
    """The env may have some of the `wrappers` already, and then doesn't get them again."""
    critic_only: tuple[str, ...] | str | None = None
    """See `Reading`."""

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
        return replace(self, trained=trained)

    def resolved(self) -> "EnvSource":
        """Look up what only this process knows, such as the ids that a script registered, and check any other name."""
        if self.is_unity or self.is_instance:
            return self
        if not isinstance(self.env, str):
            return replace(self, script_ids=_script_ids())
        with _blaming(self.name, self.kwargs):
            found = find_env(self.env)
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
        found = self.registered or (find_env(self.env) if isinstance(self.env, str) else self.env)
        if not (callable(found) or isinstance(found, registration.EnvSpec)):
            raise ErlError(f"{found!r:.60} is not an env. Give an env's name, a function that makes one, or an env.")
        for spec in self.script_ids:
            gymnasium.registry.setdefault(spec.id, spec)
        watch_mujoco()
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
        is_as_trained = self.trained and self.trained.outline == EnvSpec((Reading().agent("", *spaces),)).outline
        if spec.entry_point is None or is_as_trained:
            return vector
        with closing(gymnasium.make(spec, **{"disable_env_checker": True} | self.kwargs)) as single:
            if (single.observation_space, single.action_space) == spaces:
                return vector
        vector.close()
        return None

    def copy(self) -> Any:
        """Another env, as its author wrote it and with its wrappers."""
        with _blaming(self.name, self.kwargs):
            if not self.is_instance:
                return wrap(replace(self, num_envs=1).make(), self.wrappers)
            try:
                return copy.deepcopy(self.env)
            except TypeError as error:
                raise ErlError(f"erl needs a copy of the env ({error}). Pass a function that makes it.") from None

    def open(self, seed: int = 0, worker: int = 0) -> Slots:
        if self.num_envs > 1 and (self.is_unity or self.is_instance):
            fix = "Put more areas in the scene" if self.is_unity else "Pass a function that makes the env"
            raise ErlError(f"--num-envs can't make copies of {self.name}. {fix}, or drop --num-envs.")
        if self.is_unity and self.action_repeat > 1:
            raise ErlError(_NO_REPEAT_IN_UNITY)
        env = self._open_scene(seed, worker) if self.is_unity else self._open(seed, worker)
        if env.spec.unity and self.action_repeat > 1:
            if not self.is_instance:
                env.close()
            raise ErlError(_NO_REPEAT_IN_UNITY)
        if env.spec.turn_based and self.action_repeat > 1:
            env.close()
            raise ErlError("a turn-based env takes no action_repeat, since another agent moves next. Drop it.")
        return env if self.action_repeat == 1 else Repeated(env, self.action_repeat)

    @property
    def _reading(self) -> Reading:
        return Reading(self.action_bounds, self.trained, self.critic_only)

    def _open_scene(self, seed: int, worker: int) -> Slots:
        if self.wrappers:
            raise ErlError("wrappers don't apply to a Unity scene. Remove them, or wrap an erl.envs.UnityEnv.")
        path, config = self.env.removeprefix("unity:"), UnityConfig.from_kwargs(self.kwargs)
        return UnitySlots(open_scene(path, config, seed, worker, self.log_folder, reading=self._reading))

    def _open(self, seed: int, worker: int) -> Slots:
        with _blaming(self.name, self.kwargs):
            bare = as_vector_env(self.make(seeds.derive(seed, "pool", worker)))
            env = wrap(bare, self.wrappers, self.may_be_wrapped)
            slots = adapt(env, self._reading, self.name)
            if self.num_envs in (1, slots.slots):
                return slots
            if not isinstance(slots, Copies):
                raise ErlError(
                    f"--num-envs is {self.num_envs}, and {self.name} makes its own {slots.slots} slots. "
                    "Drop --num-envs, or give the function an argument num_envs."
                )
            others = [wrap(self.make(), self.wrappers) for _ in range(self.num_envs - 1)]
            return adapt(env, self._reading, self.name, others)


@contextmanager
def _blaming(name: str, kwargs: Mapping[str, Any]) -> Iterator[None]:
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
        if isinstance(error, TypeError) and (kwargs or _is_from_the_call(error)):
            fix = "To be drawn, it must take render_mode." if "render_mode" in kwargs else "Check env_kwargs."
            raise ErlError(f"{name} can't be made: {error.__context__ or error}. {fix}") from None
        raise EnvError(f"{name} failed while it was being made.\n{traceback.format_exc()}") from None


def _is_from_the_call(error: BaseException) -> bool:
    """Whether the env's own code was never entered, as when an argument is missing."""
    frames = traceback.extract_tb((error.__context__ or error).__traceback__)
    return frames[-1].filename in (__file__, registration.__file__)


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


def adapt(env: Any, reading: Reading, name: str, others: Sequence[Any] = ()) -> Slots:
    """`others` are more copies of an env that has no slots of its own."""
    slots = _own_slots(env, reading)
    if slots is not None:
        return slots
    adapter, numbers = _adapter_for(env, name), Numbers()
    return Copies([adapter(copy, reading, numbers) for copy in (env, *others)])


def _own_slots(env: Any, reading: Reading) -> Slots | None:
    if is_pool(env):
        return VectorSlots(env, reading, PoolStepper(env))
    if isinstance(env, gymnasium.vector.VectorEnv):
        return VectorSlots(env, reading)
    if hasattr(env, "env_method") and hasattr(env, "num_envs"):
        return VectorSlots(env, reading, BaselinesStepper(env))
    if hasattr(env, "get_steps") and hasattr(env, "set_actions"):
        return UnitySlots(Arenas(LibraryScene(env), reading=reading))
    return None


def _adapter_for(env: Any, name: str) -> Callable[[Any, Reading, Numbers], Adapter]:
    if hasattr(env, "agent_iter"):
        return TurnTeam
    if hasattr(env, "possible_agents"):
        return ParallelTeam
    for needed in "reset", "step", "observation_space", "action_space":
        if getattr(env, needed, None) is None:
            raise ErlError(
                f"{name} gave a {type(env).__name__} with no {needed}. It should give a Gymnasium or PettingZoo env."
            )
    return ListTeam if isinstance(env.action_space, list | tuple) else Single
