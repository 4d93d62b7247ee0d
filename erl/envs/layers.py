"""What lies under an env's wrappers: time limits, methods, running statistics and keys of the observation."""

from collections.abc import Callable, Collection, Iterator
from itertools import pairwise
from typing import Any

from gymnasium.spaces import Dict, Space, flatdim

LIMIT = "_max_episode_steps"
"""Where a `TimeLimit` wrapper keeps its steps."""
_STATISTICS = {"obs_rms": "NormalizeObservation", "return_rms": "NormalizeReward", "ret_rms": "VecNormalize"}


def layers(env: Any) -> Iterator[Any]:
    """From the outermost wrapper in. Stable-Baselines3 calls what a wrapper holds `venv`, and ManiSkill `_env`."""
    while hasattr(env, "__dict__"):
        yield env
        name = "_env" if type(env).__module__.startswith("mani_skill.vector") else "env"
        env = vars(env).get(name, vars(env).get("venv"))


def declared_limit(env: Any) -> int | None:
    """The tightest of its wrappers' limits, or else its spec's."""
    limits = [vars(layer)[LIMIT] for layer in layers(env) if vars(layer).get(LIMIT)]
    return min(limits, default=getattr(getattr(env, "spec", None), "max_episode_steps", None))


def set_limit(env: Any, steps: int) -> None:
    for layer in layers(env):
        if vars(layer).get(LIMIT):
            setattr(layer, LIMIT, steps)


def own_method(env: Any, name: str) -> Callable[..., Any] | None:
    """The outermost method of that name, such as the `action_masks` that MaskablePPO uses."""
    return next((getattr(layer, name) for layer in layers(env) if has_own_method(layer, name)), None)


def has_own_method(layer: Any, name: str) -> bool:
    """Not by `hasattr` on the layer, which some wrappers pass on to what they hold."""
    return (name in vars(layer) or hasattr(type(layer), name)) and callable(getattr(layer, name))


class SubEnvs:
    """The envs inside a vector env, which may live in other processes."""

    def __init__(self, env: Any) -> None:
        core = getattr(env, "unwrapped", env)
        self.call: Any = getattr(core, "env_method", None) or getattr(core, "call", None)
        """(method, *arguments): the result from each copy."""

    def have(self, name: str) -> bool:
        try:
            return self.call is not None and all(self.call("has_wrapper_attr", name))
        except (AttributeError, NotImplementedError):  # a simulator with no Gymnasium envs inside
            return False

    def limit(self) -> int | None:
        """The longest, since each copy ends its own episodes."""
        return max(self.call("get_wrapper_attr", LIMIT)) if self.have(LIMIT) else None


def running_statistics(env: Any) -> str:
    """The names of the wrappers that keep some, or nothing."""
    names = []
    for layer in layers(env):
        own = vars(layer)
        frozen = own.get("_update_running_mean") is False or own.get("training") is False
        if own.keys() & _STATISTICS and not frozen:
            names.append(type(layer).__name__)
    if hasattr(env, "num_envs"):
        copies = SubEnvs(env)
        names += [wrapper for attribute, wrapper in _STATISTICS.items() if copies.have(attribute)]
    return " and ".join(names)


def refusal_of_statistics(names: str) -> str:
    return (
        f"the env is wrapped in {names}, whose running statistics can't be saved with a policy, so it would act "
        "wrongly in a fresh env. Remove that: erl normalises observations and rewards by itself."
    )


def merged_keys(env: Any, keys: Collection[str]) -> dict[str, str]:
    """Those keys of a Dict observation that a wrapper mixes in with the rest, each with that wrapper's name.

    One that takes a key away and leaves fewer numbers has dropped it.
    """
    found = {}
    for wrapper, inner in pairwise(layers_to_first_copy(env)):
        after, before = _observation_space(wrapper), _observation_space(inner)
        if not isinstance(before, Dict) or after is None or len(before) < 2:
            continue
        for key in before.keys() & set(keys) - set(after if isinstance(after, Dict) else ()):
            if before.is_np_flattenable and after.is_np_flattenable and flatdim(after) >= flatdim(before):
                found[key] = type(wrapper).__name__
    return found


def first_copy(env: Any) -> Any:
    """The env itself, or the first copy of a vector env in this process."""
    return getattr(getattr(env, "unwrapped", env), "envs", [env])[0]


def layers_to_first_copy(env: Any) -> list[Any]:
    """A vector env's own, and then those of its first copy."""
    return [*layers(env), *(() if first_copy(env) is env else layers(first_copy(env)))]


def _observation_space(layer: Any) -> Space[Any] | None:
    space = getattr(layer, "single_observation_space", None) or getattr(layer, "observation_space", None)
    return space if isinstance(space, Space) else None
