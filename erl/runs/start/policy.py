"""The policy that a run starts from. It fixes the run's spaces, and those weights that training never changes."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from erl.collect.rollouts import Rollouts
from erl.config.schema import Config
from erl.envs.codec.fit import any_differences, check_fit
from erl.errors import ErlError
from erl.nets.blueprint import Blueprint
from erl.nets.team import TeamNetwork
from erl.plugins import IN_MEMORY
from erl.policy import policy_file
from erl.policy.module import PolicyModule
from erl.runs.files.folder import Folder
from erl.runs.start.adoption import adopt, is_weights_file
from erl.specs import EnvSpec

log = logging.getLogger(__name__)
_SHAPE = ("hidden", "activation", "layer_norm", "linear_path", "history", "memory", "sub_policies", "share")
_OF_CAMERAS, _OF_MEMORY = ("camera", "image_tiles", "image_features"), ("memory_size", "sees_action")


@dataclass(frozen=True)
class Start:
    network: TeamNetwork
    path: Path | str

    def check_same_env(self, spec: EnvSpec) -> None:
        """For resuming. The replay memory holds the old env's rows, so even other bounds are refused."""
        if differences := any_differences(self.network.spec, spec):
            raise ErlError(
                f"the run can't be continued, since its env's spaces have changed: {differences}. "
                "Change the env back, or start a new run with another --out."
            )

    def fitted(self, blueprint: Blueprint) -> Blueprint:
        """With its frozen weights. Sides that it has trained apart stay apart."""
        trained = self.network.blueprint
        return replace(blueprint.seated if trained.sides == trained.seats else blueprint, frozen=self.network.frozen())

    def load_into(self, network: TeamNetwork) -> None:
        ours, trained = network.blueprint, self.network.blueprint
        their_side = dict(zip(trained.seats.values(), trained.side_of_seat, strict=True))
        for agents, side in zip(ours.seats.values(), ours.side_of_seat, strict=True):
            network.load(side, self.network.player(their_side[agents]))

    def check_fit(self, blueprint: Blueprint) -> None:
        """For a new run, which takes all of its weights."""
        trained = self.network.blueprint
        check_fit(trained.spec, blueprint.spec, "this env")
        ours, theirs = (each.config.model_dump(mode="json") for each in (blueprint, trained))
        shape = _SHAPE + _OF_CAMERAS * bool(trained.spec.pixels) + _OF_MEMORY * bool(trained.config.memory)
        needed = [f"--set actor.{key}={theirs[key]}".replace(", ", ",") for key in shape if theirs[key] != ours[key]]
        if needed:
            raise ErlError(f"the policy in {self.path} has another actor than this run. Add: {' '.join(needed)}")
        same_sides = set(trained.seats.values()) == set(blueprint.seats.values())
        if not same_sides or any(bool(theirs[key]) != bool(ours[key]) for key in ("factory", "encoder_factory")):
            raise ErlError(
                f"the policy in {self.path} has other sides, or another actor.factory or actor.encoder_factory, "
                "than this run. Set them alike."
            )


def read_start(config: Config, folder: Folder, resuming: bool) -> Start | None:
    """The folder's own copy if the run is resumed, or else `init_from`. None for a start from random weights.

    None too for someone else's module or weights, which `adopted_start` takes once the env is open.
    """
    if resuming and folder.has_checkpoint:
        # Where the copy is missing, the champion has the same spaces and frozen weights.
        path = next(filter(_is_sound, [folder.start_path, folder.path / policy_file.NAME]), None)
        if path is None:
            log.warning("%s has no policy left to compare with, so its env is taken to be unchanged.", folder.path)
            return None
    elif config.init_from is None:
        return None
    elif resuming and _is_sound(folder.start_path):
        path = folder.start_path
    elif isinstance(config.init_from, PolicyModule):
        return Start(config.init_from.fresh_network(), "init_from")
    elif not isinstance(config.init_from, str) or is_weights_file(Path(config.init_from)):
        return None
    elif config.init_from.startswith(IN_MEMORY):
        raise ErlError("init_from was an object in a Python program. Pass it again from Python.")
    else:
        path = Path(config.init_from)
    network, env = policy_file.read_policy(path, config.actor.factory, config.actor.encoder_factory)
    if (repeat := env["action_repeat"]) != config.action_repeat:
        log.warning("%s was trained with action_repeat=%d, and this run has %d.", path, repeat, config.action_repeat)
    return Start(network, path)


def adopted_start(config: Config, rollouts: Rollouts) -> Start | None:
    """For a new run to which `read_start` gave no start."""
    return None if config.init_from is None else Start(adopt(config, rollouts), "init_from")


def _is_sound(path: Path) -> bool:
    try:
        policy_file.read_spec(path)
    except ErlError:
        return False
    return True
