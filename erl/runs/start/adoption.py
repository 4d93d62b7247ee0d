"""Start from someone else's policy: copy its weights where they fit the run's actor, or else imitate its actions."""

import copy
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from erl import seeds
from erl.collect.rollouts import Rollouts
from erl.config.schema import Config
from erl.envs.interface import Row
from erl.errors import ErlError
from erl.nets.actors import OwnActor
from erl.nets.team import TeamNetwork
from erl.play import Batch, Job, Played, Segment
from erl.policy.module_actors import ModuleActors
from erl.runs import resources
from erl.runs.start.imitation import Imitation

log = logging.getLogger(__name__)
_PASSES, _PASS_STEPS, _PASS_UPDATES = 6, 1000, 300
_NOISE, _SAME, _POOR = 0.1, 1e-5, 0.05
_PICKLES = (".pt", ".pth", ".pkl", ".ckpt", ".zip")
Weights = dict[str, Tensor]


def is_weights_file(path: Path) -> bool:
    """Whether it holds safetensors that are not a policy of ours."""
    if path.suffix in _PICKLES and not path.is_dir():
        raise ErlError(
            f"{path} is named like a pickle, which can run code as it loads, so erl doesn't read it. Pass init_from "
            'the module from Python, or write safetensors.torch.save_file(module.state_dict(), "actor.safetensors").'
        )
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        return "erl" not in (file.metadata() or {})
    return False


def adopt(config: Config, rollouts: Rollouts) -> TeamNetwork:
    """The network to start from. Steps that are played for it are neither counted nor stored."""
    spec, given = rollouts.facts.spec, config.init_from
    blueprint = config.blueprint(spec)
    resources.check_memory(config, blueprint, torch.device("cpu"))
    with resources.threads(1):
        network = TeamNetwork(blueprint, config.seed)
        if isinstance(given, nn.Module):
            return _from_module(copy.deepcopy(given).eval(), network, rollouts, config.seed)
        return _from_weights(_read_weights(given, network), network)


def _from_weights(weights: Weights, network: TeamNetwork) -> TeamNetwork:
    if not _fits(weights, network):
        raise ErlError(
            f"init_from holds weights of the shapes {_shapes(weights)!s:.300}, and this run's actor has "
            f"{_shapes(_layers(network))!s:.300}. Make them alike with actor.hidden and actor.layer_norm, "
            "or with actor.factory. From Python, the module itself will do in any shape."
        )
    actor = network.blueprint.config
    if actor.factory is None:
        log.info("The weights are read as an MLP with %s (actor.activation) that ends in tanh.", actor.activation)
    return _copy_with(weights, network)


def _from_module(module: nn.Module, network: TeamNetwork, rollouts: Rollouts, seed: int) -> TeamNetwork:
    """Imitation is DAgger (Ross et al., 2011): the actor plays, and learns what the module would have done."""
    weights = dict(module.state_dict())
    twin = _copy_with(weights, network) if _fits(weights, network) else None
    if twin is not None and network.blueprint.config.factory:
        return twin
    teacher = ModuleActors(module, network.spec)
    episodes = _corrected_play(twin or network, teacher, rollouts, seeds.derive(seed, "lesson", 0))
    if twin is not None:
        comparison = Imitation(twin, seed)
        comparison.add(episodes)
        if comparison.error() < _SAME:
            return twin

    imitation = Imitation(network, seed)
    for number in range(_PASSES):
        if number:
            episodes = _corrected_play(network, teacher, rollouts, seeds.derive(seed, "lesson", number))
        imitation.add(episodes)
        imitation.standardise()
        imitation.fit(_PASS_UPDATES)
    error = imitation.error()
    level = logging.WARNING if error > _POOR else logging.INFO
    log.log(
        level, "The actor imitates init_from's module, with a mean error of %.1f%% of an action's range.", 100 * error
    )
    return network


def _corrected_play(student: TeamNetwork, teacher: ModuleActors, rollouts: Rollouts, seed: int) -> list[Segment]:
    """The student's episodes, with the teacher's actions in place of its own."""
    episodes: list[Played] = []
    while (left := _PASS_STEPS - sum(max(1, episode.steps) for episode in episodes)) > 0:
        job = Job(student.players(), seeds.episode_seed(seed, "episode", len(episodes)), _NOISE)
        episodes += rollouts.play(Batch([job], job, left))
    if not any(len(episode.segment) for episode in episodes):
        raise ErlError(
            f"init_from's module can't be tried, since in the env, {episodes[0].results[0].fault}. Fix the env."
        )
    return [_corrected(episode.segment, teacher) for episode in episodes]


def _corrected(episode: Segment, teacher: ModuleActors) -> Segment:
    rows = zip(episode.vector[:-1], episode.pixels, episode.mask, strict=False)
    return replace(episode, action=np.reshape([teacher.action(Row(*row)) for row in rows], episode.action.shape))


def _read_weights(given: Any, network: TeamNetwork) -> Weights:
    """In the order of the layers. A file keeps no order, so its names have to give one."""
    if isinstance(given, Mapping):
        weights = {name: torch.as_tensor(values) for name, values in given.items()}
    else:
        weights = dict(sorted(safetensors.torch.load_file(given).items(), key=lambda pair: _place(pair[0])))
    for own_names in _layers(network).keys(), _actor(network).state_dict().keys():
        if own_names == weights.keys():
            return {name: weights[name] for name in own_names}
    return weights


def _place(name: str) -> tuple[str, bool]:
    """fc2 comes before fc10, and a layer's weight before its bias."""
    layer, _, kind = name.rpartition(".")
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), layer), kind != "weight"


def _actor(network: TeamNetwork) -> nn.Module:
    actor = network.actors[0]
    return actor.module if isinstance(actor, OwnActor) else actor


def _layers(network: TeamNetwork) -> Weights:
    """The actor's weights without its linear path, which other people's MLPs don't have."""
    weights = dict(_actor(network).state_dict())
    if network.blueprint.has_linear_path:
        del weights["linear_path"]
    return weights


def _counterpart(weights: Weights, network: TeamNetwork) -> Weights:
    """The actor's weights that `weights` would replace."""
    return dict(_actor(network).state_dict()) if "linear_path" in weights else _layers(network)


def _shapes(weights: Mapping[str, Tensor]) -> list[list[int]]:
    return [list(tensor.shape) for tensor in weights.values()]


def _fits(weights: Weights, network: TeamNetwork) -> bool:
    return len(network.actors) == 1 and _shapes(weights) == _shapes(_counterpart(weights, network))


def _copy_with(weights: Weights, network: TeamNetwork) -> TeamNetwork:
    """It sees observations as they are, without normalisation."""
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise ErlError("init_from holds a weight that is NaN or infinite. Start from sound weights.")
    twin = network.copy()
    _actor(twin).load_state_dict(dict(zip(_counterpart(weights, twin), weights.values(), strict=True)), strict=False)
    return twin
