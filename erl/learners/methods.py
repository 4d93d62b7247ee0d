"""From `learner.method` to its settings and to a learner."""

import inspect
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, ConfigDict, SerializeAsAny, ValidationError

from erl.errors import ErlError
from erl.learners.config import LearnerConfig
from erl.learners.dqn.reference import DQN
from erl.learners.klent import KLENT
from erl.learners.learner import Learner
from erl.learners.own import OwnLearner
from erl.learners.ppo.impala import IMPALA
from erl.learners.ppo.reference import A2C, PPO
from erl.learners.sac.reference import SAC
from erl.learners.td3.reference import TD3
from erl.nets.own_parts import find_method, prepare_call
from erl.nets.team import LearnerActor, LearnerEncoder, TeamNetwork
from erl.settings import Ramp, requirement
from erl.specs import EnvSpec

METHODS: dict[str, type[Learner]] = {
    "sac": SAC,
    "td3": TD3,
    "dqn": DQN,
    "ppo": PPO,
    "a2c": A2C,
    "impala": IMPALA,
    "klent": KLENT,
}
CANDIDATES = ("sac", "dqn", "klent")
"""Those that `auto` may become."""


class AutoConfig(LearnerConfig):
    """The section until the env's actions are known. It holds a candidate's settings as they were given."""

    model_config = ConfigDict(extra="allow")
    automatic: ClassVar[tuple[str, ...]] = ("updates_per_step", "gamma")

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if key not in self.on_auto() and value != "auto"}

    def method_for(self, spec: EnvSpec, sub_policies: int, is_prioritized: bool) -> str:
        """Values for every option suit choices. A game gets KLENT, unless the run asks for what only DQN has."""
        if sub_policies > 1 or any(agent.continuous for agent in spec.agents):
            return "sac"
        asks_for_dqn = is_prioritized or self.given.keys() - settings_of("klent")
        return "klent" if spec.turn_based and not asks_for_dqn else "dqn"

    def as_method(self, name: str) -> LearnerConfig:
        try:
            return section_for(self.given | {"method": name})
        except ValidationError as failure:
            error = failure.errors()[0]
            key = str(error["loc"][0])
            other = next((own for own in CANDIDATES if own != name and key in settings_of(own)), "another")
            problem = f"is a setting of {other}" if error["type"] == "extra_forbidden" else requirement(error)
            raise ErlError(
                f"learner.method is auto, which is {name} for this env's actions, and learner.{key} "
                f"{problem}. Drop it, or set learner.method to {other}."
            ) from None


def built_in_name(method: Any) -> str | None:
    return next((name for name, built_in in METHODS.items() if method in (name, built_in)), None)


def config_class_of(method: Any) -> type[LearnerConfig]:
    name = built_in_name(method)
    return LearnerConfig if name is None else METHODS[name].config_class


def settings_of(method: Any) -> set[str]:
    methods = CANDIDATES if method == "auto" else [method]
    return {setting for own in methods for setting in config_class_of(own).model_fields}


def methods_with(setting: str) -> list[str]:
    return [name for name, method in METHODS.items() if setting in method.config_class.model_fields]


def section_for(given: Any) -> Any:
    """The `learner` section as its method's own config class."""
    if not isinstance(given, Mapping):
        return given
    values = {str(key): value for key, value in given.items()}
    if values.get("method", "auto") == "auto":
        return _unsettled(values)
    name = built_in_name(values["method"])
    if name is None:
        return LearnerConfig(**values)
    config_class = METHODS[name].config_class
    values["method"] = name
    if isinstance(values.get("options"), Mapping):  # a built-in method's options are its settings
        values |= values.pop("options")
    return config_class(**{key: _completed(value, config_class, key) for key, value in values.items()})


def _unsettled(values: dict[str, Any]) -> AutoConfig:
    """The settings must suit one candidate at least. Else the error is that of the one whom they suit best."""
    if isinstance(values.get("options"), Mapping):
        values |= values.pop("options")
    failures = []
    for name in reversed(CANDIDATES):  # SAC takes DQN's form of a setting that both have
        try:
            read = dict(section_for(values | {"method": name}))
            return AutoConfig(**{key: value if value == "auto" else read[key] for key, value in values.items()})
        except ValidationError as failure:
            failures.append(failure)
    raise min(reversed(failures), key=_unknown_settings)


def _unknown_settings(failure: ValidationError) -> int:
    return sum(error["type"] == "extra_forbidden" for error in failure.errors())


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
