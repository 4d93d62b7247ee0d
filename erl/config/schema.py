"""The whole config. Each component owns the class of its own section."""

import math
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationInfo, field_validator
from torch import nn

from erl.collect.config import ExplorationConfig, RolloutConfig
from erl.envs.wrappers.configured import Entry, as_entries, to_plain
from erl.errors import ErlError
from erl.evolution.config import EvaluationConfig, EvolutionConfig, NoveltyConfig
from erl.evolution.ssne import SSNE
from erl.learners.cost import affordable_batch, affordable_updates
from erl.learners.methods import AutoConfig, LearnerSection
from erl.migrations.configs import FORMAT
from erl.nets.blueprint import ActorConfig, Blueprint
from erl.plugins import reference_to
from erl.replay import ReplayConfig
from erl.replay.lengths import Lengths
from erl.settings import Count, Fraction, FreeForm, Positive, Real, Settings
from erl.specs import EnvSpec
from erl.system.plain import untyped

_HORIZONS, _LEAST_GAMMA, _MOST_GAMMA = 5, 0.95, 0.99
"""`learner.gamma: auto` fits so many horizons into an episode, within those bounds."""


def gamma_for(lengths: Lengths) -> float:
    return round(min(max(1 - _HORIZONS / lengths.limit, _LEAST_GAMMA), _MOST_GAMMA), 4)


class SelfPlayConfig(Settings):
    pool: Positive = Field(default=20, le=1000)
    """How many past champions are kept as opponents."""
    latest: Literal["auto"] | Fraction = "auto"
    """The part of the learner's games that it plays against itself. `auto` is all for `klent`, and else half."""
    share: Literal["auto"] | bool = "auto"
    """Sides with the same spaces share one policy, which can't tell its seat. `auto` is true only for Unity's teams."""


class Lesson(Settings):
    set: FreeForm
    until_return: Real | None = None
    until_steps: Count | None = None


def _ending_in_turn(lessons: tuple[Lesson, ...]) -> tuple[Lesson, ...]:
    for number, lesson in enumerate(lessons):
        has_end = lesson.until_return is not None or lesson.until_steps is not None
        if has_end == (number == len(lessons) - 1):
            raise ValueError("should give until_return or until_steps to every lesson but the last, which has neither")
    ends = [lesson.until_steps for lesson in lessons if lesson.until_steps is not None]
    if ends != sorted(set(ends)):
        raise ValueError("should have until_steps that rise, since each counts from the start of the run")
    return lessons


def _opponents(given: Any) -> Any:
    if not isinstance(given, Mapping):
        return given
    return {str(side): os.fspath(own) if isinstance(own, os.PathLike) else own for side, own in given.items()}


def _by_name(opponents: dict[str, Any]) -> dict[str, str]:
    return {side: reference_to(own) for side, own in opponents.items()}


Lessons = Annotated[tuple[Lesson, ...], AfterValidator(_ending_in_turn), Field(max_length=1000)]
Opponents = Annotated[dict[str, Any], BeforeValidator(_opponents), PlainSerializer(_by_name, when_used="json")]


def _sides(given: Any) -> Any:
    """Also a list of name prefixes, and one pattern in place of a list of them."""
    if isinstance(given, list | tuple):
        return {str(prefix): [f"{prefix}*"] for prefix in given} if all(isinstance(p, str) for p in given) else given
    return {k: [v] if isinstance(v, str) else v for k, v in given.items()} if isinstance(given, dict) else given


def _keys(given: Any) -> Any:
    return [given] if isinstance(given, str) and given != "auto" else given


def _path(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _paths(given: Any) -> Any:
    return [_path(path) for path in (given if isinstance(given, list | tuple) else [given])]


def _start(given: Any) -> Any:
    is_weights = isinstance(given, Mapping) and given and all(hasattr(part, "shape") for part in given.values())
    if not (is_weights or isinstance(given, str | os.PathLike | nn.Module | None)):
        raise ValueError("should be a path, a torch module such as policy.module, or a module's state_dict()")
    return _path(given)


_stored = PlainSerializer(untyped, when_used="json")
_named = PlainSerializer(lambda given: None if given is None else reference_to(given), when_used="json")
Wrappers = Annotated[tuple[Entry, ...], BeforeValidator(as_entries), PlainSerializer(to_plain, when_used="json")]


class TestConfig(Settings):
    every: Count = 50_000
    """Steps between tests of the champion. 0 tests only at the end."""
    episodes: Literal["auto"] | Annotated[Count, Field(le=100_000)] = "auto"
    """Episodes in a test. They are never stored, counted or used to choose. `auto` is a full evaluation's."""


class Change(Settings):
    steps: Count
    set: FreeForm = Field(default_factory=dict)
    set_env: FreeForm = Field(default_factory=dict)


class Config(Settings):
    format: Positive = FORMAT
    """The version of this file's format. A file that names an older one keeps that one's defaults."""
    inherited: tuple[str, ...] = ()
    """Settings that a run chose, or has from the release that began it. It keeps them when resumed with a preset."""
    env: Annotated[Any, _stored] = None
    """The task: a Gymnasium id or a factory, as for `--env`."""
    env_kwargs: FreeForm = Field(default_factory=dict)
    """Arguments for the env or its factory."""
    num_envs: Positive = Field(default=1, le=65_536)
    """As `--num-envs`: how many copies of the env step together, up to 65,536."""
    wrappers: Wrappers = ()
    """Wrappers for the env, the first innermost. Each is a name, or `{name: ..., ARGUMENT: ...}`."""
    action_bounds: tuple[Real, Real] | None = None
    """The lowest and the highest action, for an action space with infinite bounds."""
    action_repeat: Positive = 1
    """For how many of the simulator's steps each action is held. `steps` and all other counts are in decisions."""
    sides: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_sides)] = Field(default_factory=dict)
    """Opposing sides: each one's agents, by name or glob pattern."""
    critic_only: Annotated[Literal["auto"] | tuple[str, ...], BeforeValidator(_keys)] = "auto"
    """Keys of the observation that the actor never sees. `auto` is `critic` and `privileged_state`, beside others."""
    opponents: Opponents = Field(default_factory=dict)
    """Sides that are not trained, and who plays each: `file.py:function`, a run, a policy file or `random`."""
    curriculum: Lessons = ()
    """Lessons in turn. Each is `{set: {NAME: VALUE}}`; all but the last have `until_return` or `until_steps`."""
    steps: Positive = 1_000_000
    """All training steps: the learner's, the population's and the warm-up's."""
    seed: Count = 0
    """The seed of all the run's random numbers."""
    target_return: Real | None = None
    """Stop once the champion's mean return on fresh episodes reaches this."""
    baseline: Annotated[Any, _named] = None
    """A controller to compare with, as `file.py:NAME`. It plays the seeds of the run's last test."""
    init_from: Annotated[Any, BeforeValidator(_start), _named] = None
    """What the learner and the population start from: a run, a policy file, a torch module, or its weights."""
    demos: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    """Demonstrations: `.npz` files, Unity's `.demo` recordings, folders of those, or Minari datasets as `minari:ID`."""
    imitate_demos: bool = True
    """Start from an actor that is fitted to the demonstrations' actions, unless there is an `init_from`."""
    changes: tuple[Change, ...] = ()
    """Each `{steps: N, set: {KEY: VALUE}}`, or with `set_env`, holds from the first round at step N or later."""
    actor: ActorConfig = ActorConfig()
    learner: LearnerSection = Field(default={}, validate_default=True)
    exploration: ExplorationConfig = ExplorationConfig()
    replay: ReplayConfig = ReplayConfig()
    evolution: EvolutionConfig = EvolutionConfig()
    novelty: NoveltyConfig = Field(default=NoveltyConfig(), validate_default=True)
    evaluation: EvaluationConfig = EvaluationConfig()
    self_play: SelfPlayConfig = SelfPlayConfig()
    rollout: RolloutConfig = RolloutConfig()
    test: TestConfig = TestConfig()

    @field_validator("format")
    @classmethod
    def _not_newer(cls, value: int) -> int:
        if value > FORMAT:
            raise ValueError(f"should be at most {FORMAT}. A newer erl wrote this file: upgrade to open it")
        return value

    @field_validator("novelty")
    @classmethod
    def _settled(cls, novelty: NoveltyConfig, info: ValidationInfo) -> NoveltyConfig:
        """Other evolvers would take a mix of ranks for a fitness, so they get it only when asked."""
        if novelty.enabled != "auto" or "evolution" not in info.data:
            return novelty
        return novelty.model_copy(update={"enabled": info.data["evolution"].method in ("ssne", SSNE)})

    @field_validator("action_bounds")
    @classmethod
    def _ordered(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value is not None and value[0] >= value[1]:
            raise ValueError("should be [low, high], with low below high")
        return value

    @field_validator("env")
    @classmethod
    def _an_env(cls, value: Any) -> Any:
        if not (value is None or isinstance(value, str) or callable(value) or hasattr(value, "step")):
            raise ValueError("should be an env's name, such as Hopper-v5, or a factory")
        return value

    @property
    def test_episodes(self) -> int:
        """The fewest in a test."""
        return self.evaluation.episodes if self.test.episodes == "auto" else self.test.episodes

    @property
    def is_timed(self) -> bool:
        """Whether the run is limited by time alone. Its `steps` are then those that it has reached."""
        return "steps" in self.inherited

    @property
    def budget(self) -> float:
        return math.inf if self.is_timed else self.steps

    @property
    def starts_trained(self) -> bool:
        return self.init_from is not None or bool(self.demos and self.imitate_demos)

    def blueprint(self, spec: EnvSpec) -> Blueprint:
        blueprint = Blueprint.of(spec, self.actor, self.sides, self.opponents)
        if spec.turn_based and self.demos:
            raise ErlError("a turn-based env takes no demos. Drop that setting.")
        if spec.critic_vector and getattr(self.learner, "critic_view", "") == "local":
            raise ErlError("a local critic sees only what its actor does. Drop learner.critic_view, or critic_only=[].")
        is_shared = spec.unity if self.self_play.share == "auto" else self.self_play.share
        return blueprint.shared() if is_shared else blueprint

    def with_values(self, values: Mapping[str, Any]) -> "Config":
        """With other values, which are not checked, for top-level settings and for `section.name`."""
        config = self
        for key, value in values.items():
            section, _, name = key.partition(".")
            part = getattr(config, section).model_copy(update={name: value}) if name else value
            config = config.model_copy(update={section: part})
        return config

    def with_method(self, name: Any) -> "Config":
        """With that learner, if `learner.method` is on `auto`."""
        if not isinstance(self.learner, AutoConfig) or not self.learner.enabled:
            return self
        return self.model_copy(update={"learner": self.learner.as_method(name)})

    def with_choices(self, **chosen: Any) -> "Config":
        """With those values for the learner's settings that are on `auto`."""
        chosen = {key: value for key, value in chosen.items() if key in self.learner.on_auto() and self.learner.enabled}
        return self.model_copy(update={"learner": self.learner.model_copy(update=chosen)})

    def for_env(self, spec: EnvSpec) -> "Config":
        """With a value for each `auto` that the env's spaces settle."""
        config = self
        if isinstance(self.learner, AutoConfig):
            config = self.with_method(self.learner.method_for(spec, self.actor.sub_policies, self.replay.prioritized))
        if self.replay.hindsight and hasattr(config.learner, "trained_steps"):  # a relabelled copy is one step
            config = config.with_values({"learner.trained_steps": 1})
        return config.with_choices(batch_size=affordable_batch(config.learner, self.blueprint(spec)))

    def for_task(self, spec: EnvSpec, slots: int, lengths: Lengths) -> "Config":
        """With a value for every other `auto`, by the warm-up's episodes (Hansen et al., 2024; Lee et al., 2025)."""
        gamma = gamma_for(lengths)
        own = self.learner.for_episodes(lengths, gamma)
        if len(self.curriculum) > 1:  # a later lesson's episodes may end early
            own["critics"] = 2
        if self.starts_trained:  # a short horizon would undo what it has learned
            own["horizon_steps"] = 0
        critics = own["critics"] if "critics" in self.learner.on_auto() else 2
        updates = self.learner.updates_per_step * 2 / critics  # the time that a second critic would have taken
        updates *= affordable_updates(self.with_choices(**own).learner, self.blueprint(spec))
        if 0 < self.rollout.update_slots < slots:
            updates *= self.rollout.update_slots / slots
        return self.with_choices(updates_per_step=updates, gamma=gamma, **own)

    def stored(self) -> dict[str, Any]:
        """As plain data, with functions and envs by name."""
        values = self.model_dump(mode="json")
        return values | {"learner": values["learner"] | self.learner.on_auto()}
