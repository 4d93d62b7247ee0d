from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer, ValidationInfo, field_validator

from erl.evolution.operators import built_in_name
from erl.plugins import reference_to
from erl.settings import Count, Fraction, FreeForm, Function, Positive, Settings, Size, parse_number


def _operators(given: Any) -> Any:
    """Every operator as a mapping, with its function under `name`."""
    entries = [name.strip() for name in given.split(",") if name.strip()] if isinstance(given, str) else given
    if not isinstance(entries, list | tuple):
        entries = [entries]
    mappings = [entry if isinstance(entry, dict) else {"name": entry} for entry in entries]
    if not all(isinstance(entry.get("name"), str) or callable(entry.get("name")) for entry in mappings):
        raise ValueError("should list operators: names, file.py:function, or {name: ..., option: ...}")
    return [{k: parse_number(v) if isinstance(v, str) and k != "name" else v for k, v in m.items()} for m in mappings]


def _stored(entries: tuple[dict[str, Any], ...]) -> list[Any]:
    named = [entry | {"name": reference_to(entry["name"])} for entry in entries]
    return [entry if len(entry) > 1 else entry["name"] for entry in named]


Operators = Annotated[
    tuple[dict[str, Any], ...], BeforeValidator(_operators), PlainSerializer(_stored, when_used="json")
]


class EvolutionConfig(Settings):
    pop_size: Count = 10
    """Actors in a population. 0 leaves the learner alone."""
    method: Function = "ssne"
    """The evolver: `ssne`, `cem`, `es`, `cma`, `map-elites`, or your own as `file.py:Class`."""
    options: FreeForm = Field(default_factory=dict)
    """Keyword arguments for the evolver's class."""
    elite_fraction: Fraction = 0.2
    """The part that is kept unchanged (SSNE) or refitted to (CEM); at least one actor."""
    tournament_size: Positive = 3
    """Entrants in each of SSNE's tournaments."""
    mutations: Operators = (
        *({"name": "critic_guided", "size": size} for size in (0.03, 0.1)),
        *({"name": "action", "size": size} for size in (0.2, 0.6)),
    )
    """Built-in names or `file.py:function`, alone or as `{name: ..., option: ...}`."""
    crossovers: Operators = ()
    """Crossovers, named as mutations are. Without any, spare places go to mutants of the elites."""
    mutation_rate: Fraction = 1.0
    """The probability that a non-elite is mutated."""
    pairing: Literal["elite", "fitness", "distance"] = "elite"
    """Cross an elite with a tournament winner, the pairs of highest summed fitness, or those that act most unlike."""
    adapt: Fraction = 0.4
    """The part of the choice among operators that follows their recent gains."""
    episodes: Literal["auto"] | Annotated[Positive, Field(le=100_000)] = "auto"
    """Episodes for a fitness. `auto` fills `evaluation.brief_steps`, up to `evaluation.episodes`. Slots add more."""
    step_share: Literal["auto", "alternate"] | Fraction = "auto"
    """The population's part of the steps. `auto` is `least_share`, and more while the learner has stalled.
    With `alternate`, the learner plays one round after each generation."""
    least_share: Fraction = 0.1
    """The part of the steps that the population gets however well the learner does."""
    stall_ratio: Size = 1.0
    """Higher values give the population more steps. It plays while its stall is under this times the learner's.
    A stall is the steps since a record. The learner's is multiplied by the part of its steps that it makes up."""
    record_margin: Fraction = 0.15
    """A record passes the one before by this part of the range from the learner's lowest return to the best."""
    turn_steps: Positive = 10_000
    """About the most steps that the population plays before the learner may go on, for each of an env's slots."""
    trial_share: Size = Field(default=0.03, le=0.5)
    """The part of the steps that is for duels, up to half."""
    replay_episodes: Literal["better", "all"] = "better"
    """What the learner trains on beside its own episodes: members' that clearly beat the best of those, or all."""
    patience: Count = 20_000
    """A learner that has set no record in so many steps imitates a champion who clearly beats it. 0 is never."""
    inject_period: Count = 1
    """Generations between injections of the learner's actor. 0 is never."""
    breed_champion: bool = True
    """A champion other than the learner is a parent in every generation. Not without injection."""
    island: bool = True
    """SSNE keeps most of its places for members with no learner ancestry."""
    island_search: Literal["linear", "same"] = "linear"
    """The island's newcomers are linear actors, where the actor has a linear path; or whole new ones."""
    evolve_encoder: bool = True
    """With no learner to train them, the cameras and the recurrent core are part of the genome."""
    memory: Positive = 8000
    """Recent states that each actor remembers for the operators."""

    @field_validator("mutations", "crossovers")
    @classmethod
    def _known(cls, entries: Any, info: ValidationInfo) -> Any:
        for entry in entries:
            built_in_name(entry["name"], "mutation" if info.field_name == "mutations" else "crossover")
        return entries


class EvaluationConfig(Settings):
    episodes: Positive = Field(default=10, le=100_000)
    """The fewest episodes of a full evaluation, which confirms `target_return` and chooses the saved policy."""
    steps: Count = Field(default=2000, le=1_000_000)
    """The fewest steps of a full evaluation. The learner's recent return is taken over as many."""
    brief_steps: Count = Field(default=200, le=1_000_000)
    """The fewest steps of a brief evaluation, such as a fitness or a duel during training."""
    standard_errors: Size = 1.5
    """By how many standard errors an actor must lead to be clearly better than another."""


class NoveltyConfig(Settings):
    enabled: Literal["auto"] | bool = "auto"
    """`--novelty` and `--no-novelty` set it. `auto` is true for SSNE, which then keeps its elites by return."""
    descriptor: Function = "auto"
    """`final`, `mean`, `actions`, `info` or `file.py:function`. `auto` is `info` if the env gives one, else `final`."""
    neighbours: Positive = 10
    """Novelty is the mean distance to this many nearest descriptors."""
    capacity: Positive = Field(default=2000, le=100_000)
    """Descriptors in the archive."""
    patience: Positive = 2
    """Generations with no new best return before reward's weight falls."""
    step: Fraction = 0.1
    """How far reward's weight falls then, and rises with a new best."""

    @field_validator("descriptor")
    @classmethod
    def _known(cls, value: Any) -> Any:
        if (
            isinstance(value, str)
            and value not in ("auto", "final", "mean", "actions", "info")
            and not set(":<") & set(value)
        ):
            raise ValueError("should be 'auto', 'final', 'mean', 'actions', 'info' or file.py:function")
        return value
