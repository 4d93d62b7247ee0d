"""From `learner.method` to its settings and to a learner."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from erl.learners.config import LearnerConfig
from erl.learners.dqn import DQN
from erl.learners.learner import Learner
from erl.learners.own import OwnLearner
from erl.learners.policy_gradient import A2C, IMPALA, PPO
from erl.learners.sac import SAC
from erl.learners.td3 import TD3
from erl.nets.own_parts import find_method, prepare_call
from erl.nets.team import LearnerActor, TeamNetwork
from erl.plugins import reference_to
from erl.settings import Ramp

log = logging.getLogger(__name__)
METHODS: dict[str, type[Learner]] = {"sac": SAC, "td3": TD3, "dqn": DQN, "ppo": PPO, "a2c": A2C, "impala": IMPALA}


def default_method(given: Mapping[str, Any]) -> str:
    """SAC, unless the section holds something that only TD3 takes."""
    own_keys = TD3.config_class.model_fields.keys() - SAC.config_class.model_fields.keys()
    own_values = given.get("n_step") == "auto" or given.get("critic_hidden") in ([], ())
    return "td3" if own_values or own_keys & given.keys() else "sac"


def section_for(given: Any) -> Any:
    """The `learner` section as its method's own config class."""
    if not isinstance(given, Mapping):
        return given
    method = given.get("method", default_method(given))
    name = next((name for name, built_in in METHODS.items() if method in (name, built_in)), None)
    if name is None:
        return LearnerConfig(**_only_those_of(LearnerConfig, given, method))
    config_class = METHODS[name].config_class
    values = {**given, "method": name}
    if isinstance(values.get("options"), Mapping):  # a built-in method's options are its settings
        values |= values.pop("options")
    values = _only_those_of(config_class, values, name)
    return config_class(**{key: _completed(value, config_class, key) for key, value in values.items()})


LearnerSection = Annotated[SerializeAsAny[LearnerConfig], BeforeValidator(section_for)]


def build_learner(config: LearnerConfig, network: TeamNetwork, seed: int) -> Learner:
    """A learner that trains `network` in place."""
    method: Any = find_method("learner.method", config.method, METHODS, needs=["update"])
    actor = LearnerActor(network)
    is_learner = Learner in getattr(method, "__mro__", ())
    given_seed = seed if is_learner else seed % 2**32  # many generators take no more
    build = prepare_call("learner", method, {"actor": actor, "seed": given_seed}, config.arguments())
    return build() if is_learner else OwnLearner(actor, seed, build)


def _only_those_of(config_class: type[LearnerConfig], values: Mapping[str, Any], method: Any) -> dict[str, Any]:
    """Without the settings of other methods, so that one study or preset can serve several."""
    of_any = {key for built_in in METHODS.values() for key in built_in.config_class.model_fields}
    unused = [key for key in values if key in of_any and key not in config_class.model_fields]
    if unused:
        keys = ", ".join(f"learner.{key}" for key in unused)
        hint = " Its class's own arguments go under learner.options." * (config_class is LearnerConfig)
        log.warning("The learner %s has no use for %s.%s", reference_to(method), keys, hint)
    return {str(key): value for key, value in values.items() if key not in unused}


def _completed(value: Any, config_class: type[LearnerConfig], key: str) -> Any:
    """A ramp of which only a part is given takes the rest from its default."""
    field = config_class.model_fields.get(key)
    is_partial = isinstance(value, dict) and not value.keys() >= {"start", "end", "steps"}
    if is_partial and field is not None and isinstance(field.default, Ramp):
        default = field.default.model_dump()
        return default | value if isinstance(default, dict) else value
    return value
