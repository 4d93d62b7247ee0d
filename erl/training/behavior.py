"""How each member of a population behaved, for novelty search and for evolvers that keep many behaviours."""

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from erl import seeds
from erl.errors import ErlError
from erl.evolution.config import NoveltyConfig
from erl.evolution.novelty import NoveltyArchive, NoveltyMix
from erl.play import Played
from erl.plugins import load_function
from erl.state import Saved, Stateful
from erl.training.coupling import Coupling

_MOST_PIXELS, _PROBES = 256, 32


def _observations(episode: Played) -> np.ndarray:
    """[T + 1, n]: the vector, and a sparse sample of any pixels."""
    vector, pixels = episode.segment.vector, episode.segment.pixels
    return np.concatenate([vector, pixels[:, :: pixels.shape[1] // _MOST_PIXELS + 1]], axis=1)


def _from_info(episode: Played) -> np.ndarray:
    behavior = episode.results[0].behavior
    if behavior is None:
        raise ErlError('novelty.descriptor is info, and the env never set info["behavior"]. Set it, or choose final.')
    return behavior


def _from_info_or_final(episode: Played) -> np.ndarray:
    behavior = episode.results[0].behavior
    return _observations(episode)[-1] if behavior is None else behavior


_BUILT_IN: dict[str, Callable[[Played], np.ndarray]] = {
    "final": lambda episode: _observations(episode)[-1],
    "mean": lambda episode: _observations(episode).mean(axis=0),
    "info": _from_info,
    "auto": _from_info_or_final,
}


def describer(descriptor: str | Callable[..., Any]) -> Callable[[Played], np.ndarray] | None:
    """A function from an episode to its descriptor. None for `actions`, which needs no episode.

    A user's function gets the observations [T + 1, n], and `actions` and `rewards` if it asks for them.
    """
    if descriptor == "actions":
        return None
    if isinstance(descriptor, str) and descriptor in _BUILT_IN:
        return _BUILT_IN[descriptor]
    function = load_function(descriptor)
    asked = inspect.signature(function).parameters

    def describe(episode: Played) -> np.ndarray:
        offered = {"actions": episode.segment.action, "rewards": episode.segment.reward.sum(axis=1)}
        result = function(
            _observations(episode), **{key: value.copy() for key, value in offered.items() if key in asked}
        )
        return np.array(result, np.float64).reshape(-1)

    return describe


class Behaviors(Stateful):
    """`mix` scores them for novelty, if that is enabled."""

    mix: Saved[NoveltyMix | None]
    _probes: Saved[np.ndarray | None]
    _sizes: Saved[list[int]]

    def __init__(self, config: NoveltyConfig, coupling: Coupling) -> None:
        archive = NoveltyArchive(config.capacity, config.neighbours)
        self.mix = NoveltyMix(archive, config.patience, config.step) if config.enabled else None
        self._describe = describer(config.descriptor)
        self._coupling = coupling
        self._is_auto = config.descriptor == "auto"
        self._probes = None
        self._sizes = []

    def describe(self, episode: Played) -> list[list[float]]:
        """A list of its descriptor; an empty one if it has none."""
        if self._describe is None or not any(result.complete for result in episode.results):
            return []
        descriptor = self._describe(episode).tolist()
        if not np.isfinite(descriptor).all():
            return []
        if self._is_auto and not self._coupling.evolver.needs_behaviors:  # an env may describe only some episodes
            self._sizes = self._sizes or [len(descriptor)]
            if len(descriptor) not in self._sizes:
                return []
        return [descriptor]

    def inspect(self, episodes: Sequence[Played]) -> None:
        """Refuse descriptors that the evolver could not take, while the run can still be saved."""
        if not self._coupling.evolver.needs_behaviors:
            return
        wholes = [each for each in episodes if [result.steps for result in each.results] == [each.steps]]
        described = [descriptor for episode in wholes for descriptor in self.describe(episode)]
        self._sizes = _one_size([*self._sizes, *map(len, described)])
        if self._describe is not None and self._coupling.evolver.generation and not self._sizes:
            raise ErlError("every behaviour so far holds NaN or infinity. Describe episodes by a few finite numbers.")
        if described:
            self._coupling.evolver.check_behaviors(np.array(described))

    def score(self, fitness: np.ndarray, described: list[list[list[float]]]) -> tuple[np.ndarray | None, np.ndarray]:
        """A generation's scores with novelty, if any, and its behaviours, from each member's episodes' descriptors."""
        behaviors = self._actions_on_probes() if self._describe is None else _mean_descriptors(described, self._sizes)
        scores = self.mix.scores(fitness, behaviors) if self.mix else None
        return scores, behaviors

    def report(self) -> dict[str, float]:
        return {"reward_weight": self.mix.reward_weight} if self.mix else {}

    def _actions_on_probes(self) -> np.ndarray:
        """[P, probes * actions]: what each member does in the same few states."""
        if self._probes is None:
            rng = seeds.generator(self._coupling.evolver.seed, "probes")
            self._probes = self._coupling.states.draw([[]], _PROBES, rng)[0].cpu().numpy()
        genomes = self._coupling.evolver.ask()
        probes = torch.from_numpy(self._probes).to(genomes).expand(len(genomes), -1, -1)
        return self._coupling.evolver.arch.forward(genomes, probes).flatten(1).cpu().numpy()


def _one_size(sizes: Iterable[int]) -> list[int]:
    """The only size in a list, or an empty one."""
    distinct = sorted(set(sizes))
    if len(distinct) > 1:
        raise ErlError(f"behaviour descriptors came in sizes {distinct}. Give every episode one of the same size.")
    return distinct


def _mean_descriptors(behaviors: list[list[list[float]]], sizes: list[int]) -> np.ndarray:
    """[P, n], with NaN for a member that finished no episode."""
    blank = np.full(_one_size([*sizes, *(len(behavior) for own in behaviors for behavior in own)]) or 1, math.nan)
    return np.array([np.mean(own, axis=0) if own else blank for own in behaviors])
