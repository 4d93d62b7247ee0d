"""Behaviour descriptors for novelty search."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from erl.episode import Episode
from erl.errors import ErlError
from erl.plugins import load_function

_MOST_PIXELS = 256


def _observations(episode: Episode) -> np.ndarray:
    """[T + 1, n]: the vector, and a sparse sample of any pixels."""
    stride = episode.pixels.shape[1] // _MOST_PIXELS + 1
    return np.concatenate([episode.vector, episode.pixels[:, ::stride]], axis=1)


def _from_info(episode: Episode) -> np.ndarray:
    if episode.behavior is None:
        raise ErlError('novelty.descriptor is info, and the env never set info["behavior"]. Set it, or choose final.')
    return episode.behavior


_BUILT_IN: dict[str, Callable[[Episode], np.ndarray]] = {
    "final": lambda episode: _observations(episode)[-1],
    "mean": lambda episode: _observations(episode).mean(axis=0),
    "info": _from_info,
    "auto": lambda episode: _observations(episode)[-1] if episode.behavior is None else episode.behavior,
}


def describer(descriptor: str | Callable[..., Any]) -> Callable[[Episode], np.ndarray] | None:
    """A function from an episode to its descriptor. None for `actions`, which needs no episode.

    A user's function gets the observations [T + 1, n], and `actions` and `rewards` if it asks for them.
    """
    if descriptor == "actions":
        return None
    if isinstance(descriptor, str) and descriptor in _BUILT_IN:
        return _BUILT_IN[descriptor]
    function = load_function(descriptor)
    asked = inspect.signature(function).parameters

    def describe(episode: Episode) -> np.ndarray:
        offered = {"actions": episode.action, "rewards": episode.reward.sum(axis=1)}
        result = function(
            _observations(episode), **{key: value.copy() for key, value in offered.items() if key in asked}
        )
        return np.array(result, np.float64).reshape(-1)

    return describe
