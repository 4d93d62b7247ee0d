"""Settings that would do nothing in a run are refused, each by name."""

from collections.abc import Callable, Iterator

from erl.config.schema import Config
from erl.evolution.island import IslandSSNE
from erl.evolution.methods import METHODS
from erl.plugins import reference_to


def idle_settings(config: Config, was_asked: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """Each one that `was_asked` for and can't take effect, with the reason and the fix."""
    for key, problem in (*_of_replay(config), *_of_evolution(config, was_asked)):
        if was_asked(key):
            yield key, problem


def _of_replay(config: Config) -> Iterator[tuple[str, str]]:
    learner = config.learner
    who = f"the learner {reference_to(learner.method)} doesn't" if learner.enabled else "there is no learner to"
    if config.replay.prioritized and not (learner.enabled and learner.takes_priorities):
        yield "replay.prioritized", f"{who} sample by priority. Drop it, or choose sac, td3 or dqn"
    if config.replay.hindsight and not (learner.enabled and learner.is_off_policy):
        yield "replay.hindsight", f"{who} learn from relabelled steps. Drop it, or choose sac, td3 or dqn"


def _of_evolution(config: Config, was_asked: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    evolution = config.evolution
    if not evolution.pop_size and not was_asked("evolution.pop_size"):
        no_population = "this preset has no population. Drop it, or add --pop-size 10"
        yield "evolution.method", no_population
        if config.novelty.enabled:
            yield "novelty.enabled", no_population
    name = reference_to(evolution.method)
    method = IslandSSNE if evolution.method == "ssne" else METHODS.get(name, evolution.method)
    if name == "map-elites" and config.novelty.enabled:
        yield "novelty.enabled", "map-elites chooses its parents from its archive. Drop it, or choose another method"
    unused = set(IslandSSNE.settings) - set(getattr(method, "settings", ())) - {"initial"}
    if evolution.island and not getattr(method, "has_island", False) and method is not METHODS["ssne"]:
        unused.add("island")
    for key in sorted(unused):
        hint = f", or give it as evolution.options.{key} if the class takes it" * (
            key not in ("island", "island_search")
        )
        yield f"evolution.{key}", f"it is SSNE's, and evolution.method is {name}. Drop it{hint}"
