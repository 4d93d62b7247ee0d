"""Play a policy, or any PyTorch module, in an env."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from erl.collect.collector import Collector, Setup
from erl.collect.config import RolloutConfig
from erl.envs.adapters.libraries import ENVPOOL
from erl.envs.adapters.mujoco import DM_CONTROL
from erl.envs.codec.actions import Unbounded
from erl.envs.codec.fit import check_fit
from erl.envs.source import EnvSource
from erl.envs.wrappers.configured import Entry, as_entries, code_in
from erl.envs.wrappers.opposed import Opponent
from erl.errors import ErlError, did_you_mean
from erl.play import Batch, Job, Played, Result, results_of
from erl.plugins import IN_MEMORY, reference_to
from erl.policy.controllers import ControllerActors
from erl.policy.module_actors import ModuleActors
from erl.policy.opponents import as_opponents
from erl.policy.policy import Policy
from erl.policy.policy_file import without_folder
from erl.system.plain import from_plain

log = logging.getLogger(__name__)
_CAP_SETTING = "erl.evaluate's max_episode_steps"
Sides = dict[str, tuple[int, ...]]


class Stage:
    """A policy in an open env. `trained_cap` is a cut that comes from its training, and that nobody asked for now."""

    def __init__(self, policy: Policy, collector: Collector, trained_cap: int | None, values: dict[str, Any]) -> None:
        self.network, self.collector = policy.network, collector
        self._sampling = policy._sampling
        self._trained_cap, self._values = trained_cap, values
        check_fit(self.network.spec, collector.env.spec, collector.setup.source.name)
        blueprint = self.network.blueprint
        self.sides = blueprint.seats
        collector.blueprint = replace(blueprint.seated, frozen=self.network.frozen())

    def play_controller(self, controller: Any, seeds: Collection[int]) -> list[Played]:
        batch = Batch([Job((None,) * len(self.sides), seed) for seed in seeds], env_values=self._values)
        return self.collector.play_by(partial(ControllerActors, controller), batch)

    def play(self, seeds: Collection[int]) -> list[Result]:
        return results_of(self.play_whole(seeds))

    def play_whole(self, seeds: Collection[int]) -> list[Played]:
        """With the episodes' steps and the env's own numbers."""
        seats = zip(self.sides, self.network.blueprint.side_of_seat, strict=True)
        opponents = self.collector.setup.opponents
        players = tuple(None if name in opponents else self.network.player(side) for name, side in seats)
        jobs = [Job(players, seed, sampling=self._sampling) for seed in seeds]
        episodes = self.collector.play(Batch(jobs, env_values=self._values))
        cap = self.collector.cap
        if self._trained_cap and cap.cuts and self._trained_cap != cap.declared:
            log.warning(
                "Episodes are cut at %s steps, as they were in the policy's training. Set %s to change that.",
                f"{self._trained_cap:,}",
                _CAP_SETTING,
            )
            self._trained_cap = None
        return episodes


@contextmanager
def staged(
    policy: Policy,
    env: Any,
    env_kwargs: dict[str, Any] | None,
    seed: int,
    max_episode_steps: int | None = None,
    wrappers: Any = None,
    opponents: Mapping[str, Any] | None = None,
) -> Iterator[Stage]:
    facts, spec = policy._env, policy.network.spec
    kwargs = dict(env_kwargs or {})
    env = _own_env(facts) if env is None else env
    is_own = without_folder(reference_to(env)) == without_folder(facts["name"])
    is_surely_own = is_own and not facts["name"].startswith(IN_MEMORY)  # any two lambdas have one name
    if is_surely_own:
        _check_given(facts["withheld"], kwargs)
        kwargs = from_plain(facts["kwargs"]) | kwargs
    source = EnvSource(
        env,
        kwargs,
        facts["action_bounds"],
        action_repeat=facts["action_repeat"],
        wrappers=_own_wrappers(policy) if wrappers is None else as_entries(wrappers),
        may_be_wrapped=wrappers is None and not is_surely_own,
    ).like(spec)
    trained_cap = facts["max_episode_steps"]
    if max_episode_steps or kwargs.get("max_episode_steps") not in (None, facts["kwargs"].get("max_episode_steps")):
        trained_cap = None  # the caller has chosen another
    setup = Setup(
        source,
        seed=seed,
        rollout=RolloutConfig(max_episode_steps=max_episode_steps or trained_cap),
        cap_setting=_CAP_SETTING,
        may_raise_limit=is_own or trained_cap is None,
        opponents=_opponents(policy, opponents or {}),
    )
    values = from_plain(facts["values"]) if is_own and not source.is_instance else {}
    values = {name: value for name, value in values.items() if name not in (env_kwargs or {})}
    with closing(_collector(setup)) as collector:
        cap = collector.cap
        is_longer = trained_cap and cap.declared and trained_cap > cap.declared
        stage = Stage(policy, collector, None if is_longer else trained_cap, values)
        if is_longer and not is_surely_own:
            log.warning(
                f"The policy was trained on episodes of up to {trained_cap:,} steps, and this env's own limit is "
                f"{cap.declared:,}. These last up to {cap.limit:,}. Set {_CAP_SETTING} to change that."
            )
        yield stage


def _check_given(withheld: Collection[str], kwargs: Mapping[str, Any]) -> None:
    if missing := [name for name in withheld if name not in kwargs]:
        raise ErlError(
            f"the policy was trained with env_kwargs.{missing[0]}, which is text, and so is not kept in a policy file. "
            "Play its run's folder, or from Python pass it in env_kwargs."
        )


def _opponents(policy: Policy, given: Mapping[str, Any]) -> dict[str, Opponent | None]:
    """With those of its training, for the sides that it never learned."""
    blueprint, opponents = policy.network.blueprint, dict(policy._opponents) | dict(given)
    agents_of(None, blueprint.seats, opponents)
    for side in blueprint.fixed:
        if side not in opponents:
            raise ErlError(
                f"the policy never learned to play {side}. Say who does: --opponent {side}=random, "
                f'or opponents={{"{side}": ...}} from Python.'
            )
    return as_opponents(opponents)


def _own_env(facts: dict[str, Any]) -> str:
    name: str = facts["name"]
    if name.startswith(IN_MEMORY) or (":" in name and not name.startswith((DM_CONTROL, ENVPOOL))):
        raise ErlError(
            f"the policy was trained in {name}, and no code that a policy file names is run. Name the env yourself."
        )
    return name


def _own_wrappers(policy: Policy) -> tuple[Entry, ...]:
    if policy._trusted_wrappers:
        return policy._trusted_wrappers
    entries = as_entries(policy._env["wrappers"])
    if names := code_in(entries):
        raise ErlError(
            f"the policy was trained with {names[0]} among its wrappers, and no code that a policy file names is run. "
            "Play its run's folder, or from Python use erl.load_run(folder).policy or pass wrappers=[...]."
        )
    return entries


def _collector(setup: Setup) -> Collector:
    try:
        return Collector(setup)
    except Unbounded:
        raise ErlError(
            f"the action space of {setup.source.name} has infinite bounds, and a policy acts within finite ones. "
            "Give the env's action_space the bounds that the policy was trained with."
        ) from None


def agents_of(side: str | None, sides: Sides, others: Collection[str] = ()) -> tuple[int, ...]:
    """Of `side`, by default the first. It and the `others` must exist."""
    side = side or next(iter(sides))
    for name in side, *others:
        if name not in sides:
            raise ErlError(f"{name} is not a side.{did_you_mean(str(name), sides)} The sides are {', '.join(sides)}.")
    return sides[side]


def evaluate_other(
    player: Any, source: EnvSource, seeds: range, side: str | None, max_episode_steps: int | None
) -> list[float]:
    """A torch module or a controller, which plays all of the env's agents."""
    rollout = RolloutConfig(max_episode_steps=max_episode_steps)
    setup = Setup(source, seed=seeds.start, rollout=rollout, cap_setting=_CAP_SETTING)
    with closing(_collector(setup)) as collector:
        sides = collector.blueprint.sides
        agents, batch = agents_of(side, sides), Batch([Job((None,) * len(sides), seed) for seed in seeds])
        if isinstance(player, nn.Module):
            with _evaluation_mode(player):
                played = collector.play_by(lambda env: ModuleActors(player, env.spec, env.arrays), batch)
        else:
            played = collector.play_by(partial(ControllerActors, player), batch)
    return [episode.return_of(agents) for episode in results_of(played)]


@contextmanager
def _evaluation_mode(module: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
