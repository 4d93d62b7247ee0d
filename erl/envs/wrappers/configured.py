"""The setting `wrappers`: a list of entries, each a wrapper's `name` and its arguments. The first is innermost."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from erl.envs.layers import layers
from erl.errors import ErlError, did_you_mean
from erl.plugins import IN_MEMORY, load_function, reference_to
from erl.settings import Real, checked
from erl.system.plain import from_plain, kwargs_to_plain

Entry = dict[str, Any]
_MOST = 100
_FORM = "Write a list, as in [FlattenObservation, {name: ScaleReward, scale: 0.1}]."
_NOT_FOR_PLAY = gymnasium.RewardWrapper, gymnasium.vector.VectorRewardWrapper
_BOOKKEEPING = (
    *("ScaleReward", "NormalizeReward", "TimeLimit", "RecordEpisodeStatistics"),
    *("RecordVideo", "RenderCollection", "HumanRendering", "OrderEnforcing", "PassiveEnvChecker"),
)
_TUPLES = "shape", "bins", "screen_size", "repeat_action_duration", "video_aspect_ratio"
_ARRAYS = "min_obs", "max_obs", "min_action", "max_action", "min_reward", "max_reward"
"""The arguments for which Gymnasium's wrappers take no list."""


def _library(env: Any) -> Any:
    return gymnasium.wrappers.vector if isinstance(env, gymnasium.vector.VectorEnv) else gymnasium.wrappers


def scale_reward(env: Any, scale: float = 1.0, shift: float = 0.0) -> Any:
    scale, shift = checked(scale, Real, "scale"), checked(shift, Real, "shift")
    return _library(env).TransformReward(env, lambda reward: scale * reward + shift)


def drop_observation(env: Any, keys: Any) -> Any:
    space = getattr(env, "single_observation_space", env.observation_space)
    if not isinstance(space, gymnasium.spaces.Dict):
        raise ErlError(f"the observation is a {type(space).__name__}, and only a Dict has keys")
    dropped = keys if isinstance(keys, list | tuple) else [keys]
    for key in dropped:
        if key not in space.spaces:
            raise ErlError(f"the observation has no key {key!r}, only {', '.join(map(repr, space))}")
    kept = [key for key in space if key not in dropped]
    return (
        FilterSlots(env, kept)
        if _library(env) is gymnasium.wrappers.vector
        else _library(env).FilterObservation(env, kept)
    )


class FilterSlots(gymnasium.vector.VectorWrapper):
    """Gymnasium's own refuses envs that reset within a step, and takes only NumPy's arrays."""

    def __init__(self, env: Any, keys: list[Any]) -> None:
        super().__init__(env)
        self._keys = keys
        self.single_observation_space = gymnasium.spaces.Dict(
            [(key, env.single_observation_space[key]) for key in keys]
        )
        self.observation_space = gymnasium.vector.utils.batch_space(self.single_observation_space, env.num_envs)

    def reset(self, **options: Any) -> Any:
        observations, infos = self.env.reset(**options)
        return self._kept(observations), infos

    def step(self, actions: Any) -> Any:
        observations, *outcome, infos = self.env.step(actions)
        finals = {key: self._kept(infos[key]) for key in ("final_obs", "final_observation") if key in infos}
        return self._kept(observations), *outcome, infos | finals if finals else infos

    def _kept(self, given: Any) -> Any:
        """Of a batch, or of an array that has an observation or None for each slot."""
        if isinstance(given, np.ndarray):
            return np.array([own and self._kept(own) for own in given], object)
        return {key: given[key] for key in self._keys}


_OURS: dict[str, Callable[..., Any]] = {"ScaleReward": scale_reward, "DropObservation": drop_observation}
_CLASSES = {"ScaleReward": "TransformReward", "DropObservation": "FilterObservation"}


def as_entries(given: Any) -> tuple[Entry, ...]:
    """From what a person writes: a name or a class alone is an entry, and one entry alone is a list."""
    listed = given if isinstance(given, list | tuple) else [] if given is None else [given]
    if len(listed) > _MOST:
        raise ErlError(f"there are {len(listed):,} wrappers, and the limit is {_MOST}. Combine some in a class.")
    entries = tuple(from_plain(dict(each)) if isinstance(each, Mapping) else {"name": each} for each in listed)
    for entry, written in zip(entries, listed, strict=True):
        name = entry.get("name")
        if not (isinstance(name, str) or callable(name)) or not all(isinstance(key, str) for key in entry):
            raise ErlError(f"{written!r:.60} is not a wrapper's name with its arguments. {_FORM}")
        known = [*_OURS, *(public for public in gymnasium.wrappers.__all__ if public[0].isupper())]
        if not _is_code(name) and name not in known:
            raise ErlError(
                f"there is no wrapper {name:.60}.{did_you_mean(str(name), known)} "
                f"Name one of Gymnasium's, {' or '.join(_OURS)}, or your own as file.py:Class."
            )
    return entries


def to_plain(entries: Sequence[Entry]) -> list[Entry]:
    """As JSON and YAML hold them, with classes and functions by name."""
    return [kwargs_to_plain(entry | {key: reference_to(entry[key]) for key in _code_keys(entry)}) for entry in entries]


def code_in(entries: Sequence[Entry]) -> list[str]:
    """The names of the user's own classes and functions among them."""
    return [reference_to(entry[key]) for entry in entries for key in _code_keys(entry)]


def _is_code(name: Any) -> bool:
    return callable(name) or (isinstance(name, str) and (":" in name or name.startswith(IN_MEMORY)))


def _code_keys(entry: Entry) -> list[str]:
    """`func` is the function that Gymnasium's Transform wrappers take."""
    return [key for key in ("name", "func") if _is_code(entry.get(key))]


def needed_in_play(entries: Sequence[Entry]) -> list[Entry]:
    """Those that may change what a policy sees or does. Whoever runs it elsewhere has to repeat them."""

    def is_needed(name: Any) -> bool:
        wrapper = _find(name, gymnasium.wrappers)
        return name not in _BOOKKEEPING and not (isinstance(wrapper, type) and issubclass(wrapper, _NOT_FOR_PLAY))

    return [entry for entry in entries if is_needed(entry["name"])]


def described(entry: Entry) -> str:
    """Like the call that applies it."""
    arguments = ", ".join(f"{key}={value!r}" for key, value in entry.items() if key != "name")
    return f"{reference_to(entry['name'])}({arguments})"


def wrap(env: Any, entries: Sequence[Entry], may_be_wrapped: bool = False) -> Any:
    """With `may_be_wrapped`, a wrapper that the env has already is left out."""
    present = [type(layer) for layer in layers(env)] if may_be_wrapped else []
    for entry in entries:
        name = reference_to(entry["name"])
        if not _is_code(name) and not isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
            raise ErlError(f"{name} wraps only Gymnasium envs, and this is a {type(env).__name__}. Use file.py:Class.")
        wrapper = _find(entry["name"], _library(env))
        kind = _find(_CLASSES[name], _library(env)) if name in _CLASSES else wrapper
        if kind in present and name != "TimeLimit":  # most envs have one, and a second does no harm
            present.remove(kind)
            continue
        arguments = _arguments(name, wrapper, entry)
        try:
            env = wrapper(env, **arguments)
        except Exception as error:
            problem = str(error) if isinstance(error, ErlError) else f"{type(error).__name__}: {error}"
            raise ErlError(
                f"the wrapper {name} doesn't fit the env ({problem}). Change the setting wrappers."
            ) from error
        if not hasattr(env, "step"):
            raise ErlError(f"the wrapper {name} gave a {type(env).__name__}. It should take an env and give one.")
    return env


def _find(name: Any, library: Any) -> Callable[..., Any]:
    if _is_code(name):
        return load_function(name)
    if name not in _OURS and name not in library.__all__:
        raise ErlError(f"Gymnasium has no {name} for a vector env. Wrap each copy as you make it.")
    return _OURS.get(name) or getattr(library, name)


def _arguments(name: str, wrapper: Callable[..., Any], entry: Entry) -> dict[str, Any]:
    signature = inspect.signature(wrapper)
    given = {key: value for key, value in entry.items() if key != "name"}
    try:
        signature.bind(None, **given)
    except TypeError as error:
        hint = " To scale a reward, use ScaleReward." if name == "TransformReward" else ""
        taken = ", ".join(list(signature.parameters)[1:]) or "no arguments"
        raise ErlError(f"the wrapper {name} can't be called: {error}. It takes {taken}.{hint}") from None
    return {key: _converted(key, value) for key, value in given.items()}


def _converted(key: str, value: Any) -> Any:
    """YAML has no functions, dtypes, tuples or arrays."""
    if isinstance(value, str) and (key == "func" or value.startswith(IN_MEMORY)):
        return load_function(value)
    if isinstance(value, str) and key == "dtype":
        return np.sctypeDict.get(value, value)
    if isinstance(value, list) and key in _TUPLES:
        return tuple(value)
    return np.array(value) if isinstance(value, list) and key in _ARRAYS else value
