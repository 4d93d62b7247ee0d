"""Why a config is refused, in the user's terms: a value that is wrong, or a setting that would do nothing."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from erl.config.schema import Config
from erl.config.yaml_text import Key
from erl.errors import ErlError, did_you_mean
from erl.evolution.island import IslandSSNE
from erl.evolution.methods import METHODS as EVOLVERS
from erl.learners.config import LearnerConfig
from erl.learners.methods import METHODS as LEARNERS
from erl.migrations import configs
from erl.plugins import reference_to
from erl.settings import requirement

_OF_ML_AGENTS = "behaviors", "default_settings"


def explain(errors: list[Any], origins: Mapping[Key, str], has_own_method: Callable[[str], bool]) -> str:
    """One of pydantic's errors in the user's terms. An unknown key comes first, since it may explain the rest."""
    for section in _OF_ML_AGENTS:
        if (section,) in origins:
            return (
                f"{section} ({origins[section,]}) belongs to a config of ML-Agents, which erl doesn't read. "
                "Leave out --config, or see docs/from-ml-agents.md for erl's names of those settings."
            )
    error = min(errors, key=lambda e: e["type"] != "extra_forbidden")
    known = list(setting_names())
    place = error["loc"]  # it may go on past the setting, into a list or a union's member
    starts = [place[:length] for length in range(len(place), 0, -1)]
    setting = next((key for key in starts if key in origins or dotted(key) in known), place[:1])
    origin = next((origins[key] for key in starts if key in origins), "the defaults")
    from_constant = error["type"] != "missing" and setting not in origins and len(setting) > 2  # of a ramp
    name = dotted(setting[:-1] if from_constant else setting)

    if error["type"] == "value_error" and isinstance(error["ctx"]["error"], ErlError):
        return f"{name} ({origin}): {error['ctx']['error']}"
    if error["type"] == "extra_forbidden":
        below = [key for key in origins if key[: len(place)] == place]
        typed = dotted(max(below, key=len, default=place))
        hint = configs.upgrade_step(typed, None) or _nearest_setting(typed, known)
        if typed in known and not has_own_method(place[0]):
            return f"{name} ({origin}) is not of the same learner as the other settings. Name one as learner.method."
        if len(place) == 2 and has_own_method(place[0]):
            hint = f" For an argument of your own class, write {place[0]}.options.{place[1]}."
        return f"{name} is not a setting ({origin}).{hint}"
    if error["type"] == "missing":
        return f"{name} is missing ({origin}). Give every part of it."
    alternatives = [e for e in errors if e["loc"][: len(setting)] == setting and e["input"] is error["input"]]
    wanted = " or ".join(dict.fromkeys(map(requirement, alternatives)))
    example = next((other for other in known if other.startswith(f"{name}.")), name)
    wanted = re.sub(r"a valid dictionary or instance of \w+", f"a section of settings, such as {example}", wanted)
    hint = did_you_mean(str(error["input"]), re.findall(r"'(\w+)'", wanted))
    hint = configs.upgrade_step(name, error["input"]) or hint
    return f"{name} is {error['input']!r:.60} ({origin}). It {wanted}.{hint}"


def setting_names(model: type[BaseModel] = Config, prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from setting_names(field.annotation, f"{prefix}{name}.")
    if model is LearnerConfig:
        for method in LEARNERS.values():
            yield from setting_names(method.config_class, prefix)


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def _nearest_setting(typed: str, known: list[str]) -> str:
    """A sentence that offers one; first, a setting of the same name in another section."""
    namesakes = [name for name in known if name.endswith("." + typed.rpartition(".")[2])]
    if namesakes:
        return did_you_mean(typed, namesakes) or f" Did you mean {namesakes[0]}?"
    return did_you_mean(typed, known) or " docs/settings.md lists them."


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
    method = IslandSSNE if evolution.method == "ssne" else EVOLVERS.get(name, evolution.method)
    if name == "map-elites" and config.novelty.enabled:
        yield "novelty.enabled", "map-elites chooses its parents from its archive. Drop it, or choose another method"
    unused = set(IslandSSNE.settings) - set(getattr(method, "settings", ())) - {"initial"}
    if evolution.island and not getattr(method, "has_island", False) and method is not EVOLVERS["ssne"]:
        unused.add("island")
    for key in sorted(unused):
        hint = f", or give it as evolution.options.{key} if the class takes it" * (
            key not in ("island", "island_search")
        )
        yield f"evolution.{key}", f"it is SSNE's, and evolution.method is {name}. Drop it{hint}"
