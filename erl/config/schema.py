"""The whole config. Each component owns the class of its own section."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, field_validator

from erl.evolution.config import EvolutionConfig, NoveltyConfig
from erl.learners.methods import LearnerSection
from erl.nets.blueprint import ActorConfig
from erl.replay import ReplayConfig
from erl.rollout.config import ExplorationConfig, RolloutConfig
from erl.settings import Count, FreeForm, Positive, Real, Settings
from erl.system.plain import untyped

FORMAT = 2


def _sides(given: Any) -> Any:
    """Also a list of name prefixes, and one pattern in place of a list of them."""
    if isinstance(given, list | tuple):
        return {str(prefix): [f"{prefix}*"] for prefix in given} if all(isinstance(p, str) for p in given) else given
    return {k: [v] if isinstance(v, str) else v for k, v in given.items()} if isinstance(given, dict) else given


def _path(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


def _paths(given: Any) -> Any:
    return [_path(path) for path in (given if isinstance(given, list | tuple) else [given])]


_stored = PlainSerializer(untyped, when_used="json")


class TestConfig(Settings):
    every: Count = 50_000
    """Steps between tests of the champion. 0 tests only at the end."""
    episodes: Count = Field(default=10, le=100_000)
    """In each test. They are never stored, counted or used to choose anything."""


class Config(Settings):
    format: Positive = FORMAT
    """The version of this file's format. With 1, what it doesn't set is as in the preset `td3-ssne`."""
    env: Annotated[Any, _stored] = None
    """As `--env`."""
    env_kwargs: FreeForm = Field(default_factory=dict)
    """Arguments for the env or its factory."""
    action_bounds: tuple[Real, Real] | None = None
    """Low and high, for wherever the action space has none."""
    action_repeat: Positive = 1
    """For how many of the simulator's steps each action is held. `steps` and all other counts are in decisions."""
    sides: Annotated[dict[str, tuple[str, ...]], BeforeValidator(_sides)] = Field(default_factory=dict)
    """Opposing sides: each one's agents, by name or glob pattern."""
    steps: Positive = 1_000_000
    """All training steps: the learner's, the population's and the warm-up's."""
    seed: Count = 0
    """Every generator derives from it."""
    target_return: Real | None = None
    """Stop once fresh training episodes of the champion bear out that it averages this."""
    init_from: Annotated[str | None, BeforeValidator(_path)] = None
    """A run or policy file that the learner and the population start from."""
    demos: Annotated[tuple[str, ...], BeforeValidator(_paths)] = ()
    """Unity `.demo` recordings, or folders of them, that fill the replay memory first."""
    actor: ActorConfig = ActorConfig()
    learner: LearnerSection = Field(default={}, validate_default=True)
    exploration: ExplorationConfig = ExplorationConfig()
    replay: ReplayConfig = ReplayConfig()
    evolution: EvolutionConfig = EvolutionConfig()
    novelty: NoveltyConfig = NoveltyConfig()
    rollout: RolloutConfig = RolloutConfig()
    test: TestConfig = TestConfig()

    @field_validator("format")
    @classmethod
    def _not_newer(cls, value: int) -> int:
        if value > FORMAT:
            raise ValueError(f"should be at most {FORMAT}. A newer erl wrote this file: upgrade to open it")
        return value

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

    def stored(self) -> dict[str, Any]:
        """As plain data, with functions and envs by name."""
        return self.model_dump(mode="json")
