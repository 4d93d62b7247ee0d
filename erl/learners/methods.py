"""From `learner.method` to its settings and to a learner."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from erl.learners.config import LearnerConfig
from erl.learners.dqn import DQN
from erl.learners.impala import IMPALA
from erl.learners.learner import Learner
from erl.learners.own import OwnLearner
from erl.learners.ppo import A2C, PPO
from erl.learners.sac import SAC
from erl.learners.td3 import TD3
from erl.nets.own_parts import find_method, prepare_call
from erl.nets.team import LearnerActor, LearnerEncoder, TeamNetwork
from erl.settings import Ramp

METHODS: dict[str, type[Learner]] = {"sac": SAC, "td3": TD3, "dqn": DQN, "ppo": PPO, "a2c": A2C, "impala": IMPALA}


def built_in_name(method: Any) -> str | None:
    return next((name for name, built_in in METHODS.items() if method in (name, built_in)), None)


def config_class_of(method: Any) -> type[LearnerConfig]:
    name = built_in_name(method)
    return LearnerConfig if name is None else METHODS[name].config_class


def methods_with(setting: str) -> list[str]:
    return [name for name, method in METHODS.items() if setting in method.config_class.model_fields]


def section_for(given: Any) -> Any:
    """The `learner` section as its method's own config class."""
    if not isinstance(given, Mapping):
        return given
    values = {str(key): value for key, value in given.items()}
    name = built_in_name(values.get("method", LearnerConfig().method))
    if name is None:
        return LearnerConfig(**values)
    config_class = METHODS[name].config_class
    values["method"] = name
    if isinstance(values.get("options"), Mapping):  # a built-in method's options are its settings
        values |= values.pop("options")
    return config_class(**{key: _completed(value, config_class, key) for key, value in values.items()})


LearnerSection = Annotated[SerializeAsAny[LearnerConfig], BeforeValidator(section_for)]


def build_learner(config: LearnerConfig, network: TeamNetwork, seed: int) -> Learner:
    """A learner that trains `network` in place."""
    method: Any = find_method("learner.method", config.method, METHODS, needs=[])
    if not hasattr(method, "learn"):
        find_method("learner.method", method, METHODS, needs=["update"])
    actor = LearnerActor(network)
    if Learner in getattr(method, "__mro__", ()):
        return prepare_call("learner", method, {"actor": actor, "seed": seed}, config.arguments())()
    supplied = {"actor": actor, "seed": seed % 2**32}  # many generators take no more
    if trains_encoder := "encoder" in inspect.signature(method).parameters and "encoder" not in config.options:
        supplied["encoder"] = LearnerEncoder(network)
    return OwnLearner(actor, seed, prepare_call("learner", method, supplied, config.arguments()), trains_encoder)


def _completed(value: Any, config_class: type[LearnerConfig], key: str) -> Any:
    """A ramp of which only a part is given takes the rest from its default."""
    field = config_class.model_fields.get(key)
    is_partial = isinstance(value, dict) and not value.keys() >= {"start", "end", "steps"}
    if is_partial and field is not None and isinstance(field.default, Ramp):
        default = field.default.model_dump()
        return default | value if isinstance(default, dict) else value
    return value
