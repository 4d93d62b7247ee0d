"""Play a policy, or any PyTorch module, in an env."""

import logging
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from erl.collect.config import RolloutConfig
from erl.collect.runner import Runner, Setup
from erl.collect.torch_acting import TorchActors
from erl.envs.adapters.libraries import ENVPOOL
from erl.envs.adapters.mujoco import DM_CONTROL
from erl.envs.codec.actions import Unbounded
from erl.envs.codec.fit import check_fit
from erl.envs.source import EnvSource
from erl.envs.wrappers.configured import Entry, as_entries, code_in
from erl.envs.wrappers.opposed import Opponent
from erl.errors import ErlError, did_you_mean
from erl.play import Batch, Episode, Job
from erl.plugins import IN_MEMORY, reference_to
from erl.policy.module_actors import ModuleActors
from erl.policy.opponents import as_opponents
from erl.policy.policy import Policy
from erl.system.plain import from_plain, kwargs_to_plain

log = logging.getLogger(__name__)
_CAP_SETTING = "erl.evaluate's max_episode_steps"
Sides = dict[str, tuple[int, ...]]


class Stage:
    """A policy in an open env. `trained_cap` is a cut that comes from its training, and that nobody asked for now."""

    def __init__(self, policy: Policy, runner: Runner, trained_cap: int | None, values: dict[str, Any]) -> None:
        self.network, self.runner = policy._network, runner
        self._sampling = policy._sampling
        self._trained_cap, self._values = trained_cap, values
        check_fit(self.network.spec, runner.env.spec, runner.setup.source.name)
        blueprint = self.network.blueprint
        self.sides = blueprint.seats
        runner.blueprint = blueprint.seated
        if blueprint.beyond_kernels and blueprint.seats == blueprint.sides:
            runner.actors = TorchActors(self.network)  # which has the frozen weights of a user's module

    def play(self, seeds: Collection[int]) -> list[Episode]:
        seats = zip(self.sides, self.network.blueprint.side_of_seat, strict=True)
        opponents = self.runner.setup.opponents
        players = tuple(None if name in opponents else self.network.player(side) for name, side in seats)
        jobs = [Job(players, seed, sampling=self._sampling) for seed in seeds]
        episodes = self.runner.play(Batch(jobs, env_values=self._values))
        cap = self.runner.cap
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
    facts, spec = policy._env, policy._network.spec
    kwargs = dict(env_kwargs or {})
    env = _own_env(facts) if env is None else env
    is_own = reference_to(env) == facts["name"] or _is_same_file(env, facts["name"])
    is_surely_own = is_own and not facts["name"].startswith(IN_MEMORY)  # any two lambdas have one name
    if is_surely_own:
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
    values = {name: value for name, value in values.items() if not _is_chosen(name, env_kwargs, facts)}
    with closing(_runner(setup)) as runner:
        cap = runner.cap
        is_longer = trained_cap and cap.declared and trained_cap > cap.declared
        stage = Stage(policy, runner, None if is_longer else trained_cap, values)
        if is_longer and not is_surely_own:
            log.warning(
                f"The policy was trained on episodes of up to {trained_cap:,} steps, and this env's own limit is "
                f"{cap.declared:,}. These last up to {cap.limit:,}. Set {_CAP_SETTING} to change that."
            )
        yield stage


def _is_chosen(name: str, env_kwargs: dict[str, Any] | None, facts: dict[str, Any]) -> bool:
    """Whether the caller has given that argument another value than the run began with."""
    return name in (env_kwargs or {}) and kwargs_to_plain(env_kwargs or {})[name] != facts["kwargs"].get(name)


def _opponents(policy: Policy, given: Mapping[str, Any]) -> dict[str, Opponent | None]:
    """With those of its training, for the sides that it never learned."""
    blueprint, opponents = policy._network.blueprint, dict(policy._opponents) | dict(given)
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


def _is_same_file(env: Any, name: str) -> bool:
    """Whether `env` is that `file.py:function`, by another path."""
    given, trained = (text.rpartition(":") for text in (reference_to(env), name))
    return given[0].endswith(".py") and given[2] == trained[2] and Path(given[0]).resolve() == Path(trained[0])


def _runner(setup: Setup) -> Runner:
    try:
        return Runner(setup)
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


def evaluate_module(
    module: nn.Module, source: EnvSource, seeds: range, side: str | None, max_episode_steps: int | None
) -> list[float]:
    rollout = RolloutConfig(max_episode_steps=max_episode_steps)
    setup = Setup(source, seed=seeds.start, rollout=rollout, cap_setting=_CAP_SETTING)
    with closing(_runner(setup)) as runner, _evaluation_mode(module):
        spec, sides = runner.env.spec, runner.blueprint.sides
        agents = agents_of(side, sides)
        runner.actors = ModuleActors(module, spec)
        played = runner.play(Batch([Job((None,) * len(sides), seed) for seed in seeds]))
    return [episode.return_of(agents) for episode in played]


@contextmanager
def _evaluation_mode(module: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for layer, training in modes.items():
            layer.training = training
