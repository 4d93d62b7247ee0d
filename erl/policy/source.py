"""A policy as source code with no dependency: one C header, or one Python file for NumPy. See docs/plants.md."""

from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from erl.envs.codec.actions import ActionCodec, Continuous
from erl.envs.codec.observations import ObservationCodec
from erl.envs.codec.spaces import field
from erl.errors import ErlError
from erl.numerics import LAYER_NORM_EPSILON, OBSERVATION_CLIP
from erl.policy.policy import Policy

MARK = "A policy, exported by erl."
"""In the first line of each such file."""


def is_exported(file: Path) -> bool:
    return file.is_file() and MARK.encode() in file.read_bytes().partition(b"\n")[0]


class Tables(NamedTuple):
    """All that acting needs, by the names that the templates use."""

    sizes: dict[str, Any]
    arrays: dict[str, np.ndarray]


def _tables(policy: Policy) -> Tables:
    network, blueprint = policy.network, policy.network.blueprint
    (agent, *team), config = blueprint.spec.agents, blueprint.config
    seen, acted = ObservationCodec(agent.observation_space).leaves, ActionCodec(agent.action_space)
    obstacles = {
        "a team": team,
        "images": agent.images,
        "actor.memory": config.memory,
        blueprint.beyond_kernels: blueprint.beyond_kernels,
        "nested actions": "spaces" in agent.action_space,
        "an action mask": any(leaf.path[:1] == ("action_mask",) for leaf in seen),
    }
    for obstacle in (name for name, is_there in obstacles.items() if is_there):
        raise ErlError(f"only one agent's MLP can be written as source, and this has {obstacle}. Use --format onnx.")

    sources, options, offsets, count = [], [], [], 0  # for each input of the network
    for leaf in seen:
        size = int(np.prod(leaf.space["shape"]))
        starts = field(leaf.space, "start", int) if leaf.one_hot else leaf.offset
        widths = field(leaf.space, "n", int) if leaf.one_hot else np.ones(size, int)
        for k, width in enumerate(widths):
            sources += [count + k] * width
            options += [leaf.one_hot] * width
            offsets += [0 if starts is None else starts[k] + option for option in range(width)]
        count += size

    actor = network.actor(0)
    linear: list[nn.Module] = [layer for layer in actor.modules() if isinstance(layer, nn.Linear)]
    norms: list[nn.Module] = [layer for layer in actor.modules() if isinstance(layer, nn.LayerNorm)]
    path = getattr(actor, "linear_path", torch.zeros(agent.action, blueprint.widths(agent)[0]))
    arrays = {"source": np.array(sources), "is_option": np.array(options, int), "offset": np.array(offsets, float)}
    arrays |= {"shift": network.shift.numpy(), "scale": network.scale.numpy(), "linear_path": path.detach().numpy()}
    arrays["widths"] = np.array(blueprint.widths(agent))
    for name, layers in {"weights": linear, "norms": norms}.items():
        parts = [part.detach().numpy().ravel() for layer in layers for part in layer.parameters()]
        arrays[name] = np.concatenate([*parts, np.zeros(1, np.float32)])  # C has no empty arrays

    (part,) = acted.parts
    if isinstance(part, Continuous):
        arrays |= {"low": part.low, "high": part.high, "choices": np.zeros(len(part.low), int)}
    else:
        low, choices = np.array(part.start, float), np.array(acted.branches)
        arrays |= {"low": low, "high": low + choices - 1, "choices": choices}
    sizes = {
        "observation": count,
        "action": len(arrays["low"]),
        "inputs": len(sources),
        "history": config.history,
        "layers": len(linear),
        "widest": max(blueprint.widths(agent)),
        "has_norms": int(bool(norms)),
        "is_integer": int(getattr(part, "integer", True)),
        "activation": config.activation,
        "clip": float(OBSERVATION_CLIP),
        "epsilon": LAYER_NORM_EPSILON,
        "paths": ascii([leaf.path for leaf in seen]),
        "shape": tuple(part.shape),
        "dtype": np.dtype(part.dtype).name,
    }
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ErlError("the policy's weights are not all finite, so they can't be written. Export another policy.")
    return Tables(sizes, arrays)


def _numbers(array: np.ndarray, suffix: str = "") -> str:
    """Each in the fewest digits that give it back, eight to a line."""
    words = [f"{value!s}{suffix}" for value in array.ravel()]
    return "".join(f"\n    {', '.join(words[k : k + 8])}," for k in range(0, len(words), 8)) + "\n"


def _filled(template: str, sizes: dict[str, Any], arrays: list[str]) -> str:
    text = files("erl.policy").joinpath("templates", template).read_text(encoding="utf-8")
    return Template(text).substitute(sizes, mark=MARK, arrays="\n".join(arrays))


def as_c(policy: Policy) -> str:
    sizes, arrays = _tables(policy)
    if arrays["offset"][arrays["is_option"] == 0].any():
        raise ErlError("this policy sees 64-bit values that a C float can't tell apart. Use --format numpy or onnx.")
    definitions = []
    for name, array in arrays.items():
        kind, numbers = ("int", _numbers(array)) if array.dtype.kind == "i" else ("float", _numbers(array, "f"))
        definitions.append(f"static const {kind} erl_{name}[] = {{{numbers}}};")
    return _filled("policy.h.in", sizes, definitions)


def as_numpy(policy: Policy) -> str:
    sizes, arrays = _tables(policy)
    definitions = [f'{name.upper()} = np.array([{_numbers(own)}], "{own.dtype}")' for name, own in arrays.items()]
    return _filled("policy.py.in", sizes, definitions)
