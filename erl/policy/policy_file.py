"""`policy.safetensors`: named weights, with a JSON description of all that acting needs. See docs/formats.md."""

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from numbers import Number
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch

from erl.encoding import FILTERS
from erl.envs.codec.observations import Leaf, image_shape
from erl.envs.codec.spaces import leaves
from erl.envs.codec.team import agent_spec
from erl.errors import ErlError
from erl.migrations.policies import FORMAT, migrated
from erl.nets.blueprint import ActorConfig, Blueprint
from erl.nets.team import TeamNetwork
from erl.specs import EnvSpec
from erl.storage import load_described, save_described
from erl.system.plain import from_plain

NAME = "policy.safetensors"
Factory = str | Callable[..., Any] | None
_MOST_PIXELS, _MOST_AGENTS = 2**26, 4096
_ABSURD = "it claims sizes that its weights don't have"
_WRAPPERS = ("wrappers", "wrappers_in_play")
_FACTORIES = {"factory": "actor", "encoder_factory": "encoder"}


class ActionDistribution(NamedTuple):
    """How a policy draws its actions, when it does."""

    scale: list[float] | None = None
    """What its learner had learned: each continuous action's deviation, and each logit's temperature."""
    is_default: bool = False
    """It scored clearly more that way, so it does unless it is asked not to."""


def write_policy(path: Path, network: TeamNetwork, env: dict[str, Any], distribution: ActionDistribution) -> None:
    blueprint, spec = network.blueprint, network.spec
    arrays = {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}
    keys = "name", "observation_space", "action_space", "side"
    description = {
        "format": FORMAT,
        "env": _for_sharing(env),
        "agents": [{key: getattr(agent, key) for key in keys} for agent in spec.agents],
        "packing": spec.packing,
        "unity": spec.unity,
        "turn_based": spec.turn_based,
        "sides": blueprint.sides,
        "seats": blueprint.seats,
        "fixed": blueprint.fixed,
        "actor": blueprint.config.model_dump(mode="json", exclude=set(_FACTORIES)),
        "own_networks": [key for key in _FACTORIES if getattr(blueprint.config, key)],
        "distribution": distribution._asdict(),
    }
    save_described(path, arrays, description)


def _for_sharing(env: dict[str, Any]) -> dict[str, Any]:
    """People pass this file on, so it has no folder's name, and no argument that is text: that may be a secret."""
    kwargs = {name: value for name, value in env["kwargs"].items() if not _holds_text(value)}
    shared = {
        "name": without_folder(env["name"]),
        "kwargs": kwargs,
        "withheld": [*env["withheld"], *(name for name in env["kwargs"] if name not in kwargs)],
    }
    for key in _WRAPPERS:
        shared[key] = [
            entry | {part: without_folder(entry[part]) for part in ("name", "func") if part in entry}
            for entry in env[key]
        ]
    return env | shared


def _holds_text(value: Any) -> bool:
    value = from_plain(value)
    if isinstance(value, dict | list | tuple | set | frozenset):
        return any(map(_holds_text, value.values() if isinstance(value, dict) else value))
    return not (value is None or isinstance(value, Number | range | np.generic | np.ndarray)) or isinstance(value, str)


def without_folder(name: str) -> str:
    """An env's or a function's name, with only the last part of any path in it."""
    kind, colon, path = name.partition(":") if name.startswith(("unity:", "pettingzoo:")) else ("", "", name)
    is_path = PureWindowsPath(path).root
    return f"{kind}{colon}{PureWindowsPath(path).name}" if is_path else name


def read_spec(path: Path) -> EnvSpec:
    """What the agents of a run's folder or a policy file see and do. It needs no factories."""
    path = _find(path)
    with _reading(path):
        description, arrays = _load(path)
        return _spec(description, sum(array.size for array in arrays.values()))


def read_actor(path: Path) -> dict[str, Any]:
    """The `actor` settings of a run's folder or a policy file, without the factories."""
    path = _find(path)
    with _reading(path):
        return dict(_load(path)[0]["actor"])


def read_distribution(path: Path, actions: int) -> ActionDistribution:
    path = _find(path)
    with _reading(path):
        scale, is_default = ActionDistribution(**_load(path)[0]["distribution"])
        scale = None if scale is None else np.array(scale, float).reshape(actions).tolist()
        return ActionDistribution(scale, bool(is_default and scale))


def read_policy(path: Path, actor: Factory, encoder: Factory) -> tuple[TeamNetwork, dict[str, Any]]:
    """The network, and the facts of the env that it was trained in."""
    path = _find(path)
    with _reading(path):
        description, arrays = _load(path)
        given = {"factory": actor, "encoder_factory": encoder}
        factories = {key: given[key] for key in description["own_networks"]}
        for key, factory in factories.items():
            if factory is None:
                raise ErlError(
                    f"{path} holds weights for your own actor.{key}, and loading runs no code that a file names. "
                    f"Pass it: load_policy(path, {_FACTORIES[key]}=factory)."
                )
        config = ActorConfig(**description["actor"] | dict.fromkeys(_FACTORIES) | factories)
        network = TeamNetwork(_blueprint(description, config, sum(array.size for array in arrays.values())), seed=0)
        env = dict(description["env"])
        if operator.index(env["action_repeat"]) < 1:
            raise ValueError("its action_repeat is below 1")
        if not all(isinstance(entry["name"], str) for key in _WRAPPERS for entry in env[key]):
            raise ValueError("a wrapper has no name")
    try:
        network.load_state_dict({name: torch.from_numpy(np.array(array)) for name, array in arrays.items()})
    except RuntimeError as error:
        fix = "Pass the factory that it was trained with." if factories else "Copy it again from its run."
        raise ErlError(
            f"the weights in {path} don't fit its network ({str(error).splitlines()[1].strip()}) {fix}"
        ) from None
    return network, env


def _find(path: Path) -> Path:
    file = path / NAME if os.path.isdir(path) else path
    if not os.path.isfile(file):
        raise ErlError(f"there is no policy at {file}. Give a run's folder or its {NAME}.")
    return file


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ErlError:
        raise
    except (
        safetensors.SafetensorError,
        OSError,
        ArithmeticError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RecursionError,
    ) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise ErlError(f"{path} is damaged, or is not an erl policy ({problem}). Copy it again from its run.") from None


def _load(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    arrays, description = load_described(path, FORMAT)
    return migrated(description), arrays


def _spec(description: dict[str, Any], stored: int) -> EnvSpec:
    """Refuses sizes that the `stored` numbers can't back, before anything of those sizes is made."""
    entries = description["agents"]
    if not 0 < len(entries) <= _MOST_AGENTS:
        raise ValueError(_ABSURD)
    for entry in entries:
        for key in "observation_space", "action_space":
            for path, leaf in leaves(entry[key]):
                most = _MOST_PIXELS if key == "observation_space" and image_shape(leaf) else stored
                if not 0 <= prod(leaf["shape"]) <= most or Leaf(path, leaf, image_shape(leaf)).width > stored:
                    raise ValueError(_ABSURD)
    agents = tuple(agent_spec(e["name"], e["observation_space"], e["action_space"], side=e["side"]) for e in entries)
    return EnvSpec(agents, description["packing"], description["unity"], description["turn_based"])


def _blueprint(description: dict[str, Any], config: ActorConfig, stored: int) -> Blueprint:
    spec = _spec(description, stored)
    sides, seats = ({name: tuple(own) for name, own in description[key].items()} for key in ("sides", "seats"))
    for groups in sides, seats:
        if sorted(i for members in groups.values() for i in members) != list(range(len(spec.agents))):
            raise ValueError("its sides don't match its agents")
    blueprint = Blueprint(spec, config, sides, seats=seats, fixed=tuple(description["fixed"]))
    least = bool(config.memory) * config.memory_size**2
    for agent in blueprint.actors:
        least += (1 if config.factory else blueprint.parameters(agent)) * config.sub_policies
        least += (
            0 if config.encoder_factory else sum(FILTERS * image[0] + config.image_features for image in agent.images)
        )
    if least > stored or max(map(blueprint.features, blueprint.actors)) > _MOST_PIXELS:
        raise ValueError(_ABSURD)
    return blueprint
