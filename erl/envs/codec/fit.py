"""Whether an env is like the one that a policy was trained in."""

import json

import numpy as np

from erl.envs.codec.observations import channels_first, image_shape
from erl.envs.codec.spaces import Description, Path, field, leaves, path_name
from erl.errors import ErlError
from erl.specs import EnvSpec
from erl.system.notices import Notices

_MOST_SHOWN = 4


def check_fit(trained: EnvSpec, spec: EnvSpec, env: str) -> None:
    """Refuse an env in which any column of a row would mean something else than it did in training.

    Other bounds of observed numbers get a warning: they may be other units, or only a better description.
    """
    if differences := _misfits(trained, spec):
        raise ErlError(f"the policy doesn't fit {env}: {differences}. Use an env like its own.")
    if differences := _other_bounds(trained, spec):
        Notices().warn("other bounds", f"In {env}, {differences}. The policy reads them in the units of its training.")


def any_differences(trained: EnvSpec, spec: EnvSpec) -> str:
    """All that `check_fit` refuses or warns of, in words. Empty if there is nothing."""
    return _misfits(trained, spec) or _other_bounds(trained, spec)


def _misfits(trained: EnvSpec, spec: EnvSpec) -> str:
    names = [", ".join(agent.name for agent in each.agents) for each in (trained, spec)]
    if names[0] != names[1] and max(len(trained.agents), len(spec.agents)) > 1:
        return f"the agents are {names[0]} for the policy and {names[1]} in the env"
    ours, theirs = _meanings(trained), _meanings(spec)
    if ours != theirs:
        return _compare(ours, theirs)
    for our, their in zip(ours, theirs, strict=True):
        if our != their:
            return f"the order differs: the policy has {our} where the env has {their}"
    return ""


def _other_bounds(trained: EnvSpec, spec: EnvSpec) -> str:
    return _compare(_bounds(trained), _bounds(spec))


def _compare(ours: dict[str, str], theirs: dict[str, str]) -> str:
    differences = [
        f"{name} is {ours.get(name, 'absent')} for the policy and {theirs.get(name, 'absent')} in the env"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]
    if len(differences) > _MOST_SHOWN:
        differences[_MOST_SHOWN:] = [f"and {len(differences) - _MOST_SHOWN} more"]
    return "; ".join(differences)


def leaf_name(spec: EnvSpec, agent: int, root: str, path: Path) -> str:
    """The same for an env's leaf and for its copy in a policy file. A lone agent's own name doesn't count."""
    whose = f"{spec.agents[agent].name}'s" if len(spec.agents) > 1 else "the"
    return path_name(f"{whose} {root}", json.loads(json.dumps(path, default=str)))


def _meanings(spec: EnvSpec) -> dict[str, str]:
    """Each leaf of the spaces, in order, with all that matters about it."""
    meanings = {}
    for i, agent in enumerate(spec.agents):
        for path, leaf in leaves(agent.observation_space):
            meanings[leaf_name(spec, i, "observation", path)] = _observed(leaf)
        for path, leaf in leaves(agent.action_space):
            meanings[leaf_name(spec, i, "action", path)] = _acted(leaf)
    return meanings


def _bounds(spec: EnvSpec) -> dict[str, str]:
    return {
        leaf_name(spec, i, "observation", path): f"from {_listed(leaf, 'low')} to {_listed(leaf, 'high')}"
        for i, agent in enumerate(spec.agents)
        for path, leaf in leaves(agent.observation_space)
        if leaf["type"] == "Box" and not image_shape(leaf)
    }


def _observed(leaf: Description) -> str:
    """The bounds and dtype of plain numbers are left out, since a policy never reads them."""
    if leaf["type"] in ("Discrete", "MultiDiscrete"):
        return _choices(leaf)
    if image_shape(leaf) is None:
        return f"numbers of shape {tuple(leaf['shape'])}"
    layout = "first" if channels_first(leaf) else "last"
    return f"an image of shape {tuple(leaf['shape'])} from 0 to {leaf['high']:g} with channels {layout}"


def _acted(leaf: Description) -> str:
    if leaf["type"] != "Box":
        return _choices(leaf)
    kind = "numbers" if leaf["dtype"].startswith("float") else "whole numbers"
    return f"{kind} of shape {tuple(leaf['shape'])} from {_listed(leaf, 'low')} to {_listed(leaf, 'high')}"


def _choices(leaf: Description) -> str:
    kind = f"choices of shape {tuple(leaf['shape'])}" if leaf["shape"] else "a choice"
    return f"{kind} among {_listed(leaf, 'n')} starting at {_listed(leaf, 'start')}"


def _listed(leaf: Description, key: str) -> str:
    """To float32's precision, so that a bound is the same in either type. Adding 0 drops the sign of -0."""
    words = [f"{value + 0:.7g}" for value in field(leaf, key, np.float32).tolist()]
    return words[0] if len(set(words)) == 1 else f"[{', '.join(words)}]"
