"""Play a policy, or any PyTorch module, in an env."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from numbers import Integral
from typing import Any

from torch import nn

from erl.envs import control_suite, pool
from erl.envs.actions import Unbounded
from erl.envs.fit import check_fit
from erl.envs.source import EnvSource
from erl.envs.wrappers import Entry, as_entries, code_in
from erl.episode import Episode, Job
from erl.errors import ErlError, did_you_mean
from erl.export.module import PolicyModule
from erl.export.module_actors import ModuleActors
from erl.export.policy import Policy, load_policy
from erl.plugins import IN_MEMORY
from erl.rollout.batch import Batch
from erl.rollout.config import RolloutConfig
from erl.rollout.runner import Runner, Setup
from erl.rollout.torch_acting import TorchActors
from erl.system.plain import from_plain

log = logging.getLogger(__name__)
_CAP_SETTING = "erl.evaluate's max_episode_steps"
Sides = dict[str, tuple[int, ...]]


class Stage:
    """A policy in an open env. `trained_cap` is a cut that comes from its training, and that nobody asked for now."""

    def __init__(self, policy: Policy, runner: Runner, trained_cap: int | None = None) -> None:
        self.network, self.runner = policy._network, runner
        self._sampling = policy._sampling
        self._trained_cap = trained_cap
        check_fit(self.network.spec, runner.env.spec, runner.setup.source.name)
        self.sides = self.network.blueprint.sides
        runner.blueprint = self.network.blueprint
        if runner.blueprint.beyond_kernels:
            runner.actors = TorchActors(self.network)  # which has the frozen weights of a user's module

    def play(self, seeds: Collection[int], random_sides: Collection[str] = ()) -> list[Episode]:
        players = tuple(None if name in random_sides else self.network.player(k) for k, name in enumerate(self.sides))
        episodes = self.runner.play(Batch([Job(players, seed, sampling=self._sampling) for seed in seeds]))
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
) -> Iterator[Stage]:
    facts, spec = policy._env, policy._network.spec
    kwargs = dict(env_kwargs or {})
    if env is None:
        env, kwargs = _own_env(facts), from_plain(facts["kwargs"]) | kwargs
    entries = _own_wrappers(policy) if wrappers is None else as_entries(wrappers)
    repeat = facts["action_repeat"]
    source = EnvSource(env, kwargs, facts["action_bounds"], action_repeat=repeat, wrappers=entries).like(spec)
    is_own = source.name == facts["name"]
    is_surely_own = is_own and not source.name.startswith(IN_MEMORY)  # any two lambdas have one name
    if is_surely_own:
        _warn_of_missing_kwargs(facts["kwargs"], kwargs)
    trained_cap = facts["max_episode_steps"]
    if max_episode_steps or kwargs.get("max_episode_steps") not in (None, facts["kwargs"].get("max_episode_steps")):
        trained_cap = None  # the caller has chosen another
    setup = Setup(
        source,
        seed=seed,
        rollout=RolloutConfig(max_episode_steps=max_episode_steps or trained_cap),
        cap_setting=_CAP_SETTING,
        may_raise_limit=is_own or trained_cap is None,
    )
    with closing(_runner(setup)) as runner:
        cap = runner.cap
        is_longer = trained_cap and cap.declared and trained_cap > cap.declared
        stage = Stage(policy, runner, None if is_longer else trained_cap)
        if is_longer and not is_surely_own:
            log.warning(
                f"The policy was trained on episodes of up to {trained_cap:,} steps, and this env's own limit is "
                f"{cap.declared:,}. These last up to {cap.limit:,}. Set {_CAP_SETTING} to change that."
            )
        yield stage


def _own_env(facts: dict[str, Any]) -> str:
    name: str = facts["name"]
    if name.startswith(IN_MEMORY) or (":" in name and not name.startswith((control_suite.PREFIX, pool.PREFIX))):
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


def _warn_of_missing_kwargs(trained: dict[str, Any], given: dict[str, Any]) -> None:
    missing = [f"{key}={value!r:.40}" for key, value in trained.items() if key not in given and key != "render_mode"]
    if missing:
        log.warning(
            "The policy was trained with the env_kwargs %s, which this env is made without. "
            "To play it as it was trained, pass them again or name no env.",
            ", ".join(missing),
        )


def _runner(setup: Setup) -> Runner:
    try:
        return Runner(setup)
    except Unbounded:
        raise ErlError(
            f"the action space of {setup.source.name} has infinite bounds, and a policy acts within finite ones. "
            "Give the env's action_space the bounds that the policy was trained with."
        ) from None


def evaluate(
    policy: Policy | nn.Module | str | os.PathLike[str],
    env: Any = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
    side: str | None = None,
    random_sides: Collection[str] = (),
    max_episode_steps: int | None = None,
) -> list[float]:
    """The returns of episodes with the seeds `seed`, `seed + 1`, ...

    `policy` may also be a run's path, or a torch module that maps batches of raw observations to the env's actions.
    `env` is anything that `train` takes; by default the env that the policy was trained in. A return is the summed
    reward of the agents of `side`, by default the first. `random_sides` play at random. `max_episode_steps`
    replaces both the env's time limit and the one that the policy was trained with. `wrappers`, as in a config,
    replace those that it was trained with: give `[]` for an env that has them already.
    """
    _check_whole("episodes", episodes, least=0)
    _check_whole("seed", seed, least=0)
    if max_episode_steps is not None:
        _check_whole("max_episode_steps", max_episode_steps, least=1)
        max_episode_steps = int(max_episode_steps)
    if not isinstance(env_kwargs, Mapping | None):
        raise ErlError(f"env_kwargs is {env_kwargs!r:.60}. It should be a dict.")
    random_sides = [random_sides] if isinstance(random_sides, str) else random_sides
    seeds = range(seed, seed + episodes)
    if isinstance(policy, nn.Module) and type(policy) is not PolicyModule:
        if env is None or random_sides:
            raise ErlError('a module needs an env, and plays all of its agents: erl.evaluate(module, "Hopper-v5").')
        rollout = RolloutConfig(max_episode_steps=max_episode_steps)
        source = EnvSource(env, env_kwargs or {}, wrappers=as_entries(wrappers))
        setup = Setup(source, seed=seed, rollout=rollout, cap_setting=_CAP_SETTING)
        return _evaluate_module(policy, setup, seeds, side)
    policy = _as_policy(policy)
    agents = _agents_of(side, policy._network.blueprint.sides, random_sides)
    with staged(policy, env, env_kwargs, seed, max_episode_steps, wrappers) as stage:
        return [episode.return_of(agents) for episode in stage.play(seeds, random_sides)]


def _check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ErlError(f"{name} is {value!r:.60}. It should be a whole number, at least {least}.")


def _as_policy(given: Any) -> Policy:
    if isinstance(given, Policy):
        return given
    if isinstance(given, str | os.PathLike):
        return load_policy(given)
    if isinstance(given, PolicyModule):
        return Policy(given.fresh_network(), given.env_facts)
    raise ErlError(
        f"a {type(given).__name__} can't be evaluated. "
        "Give a policy from erl.load_policy or run.policy, a run's path, or a torch module."
    )


def _agents_of(side: str | None, sides: Sides, others: Collection[str] = ()) -> tuple[int, ...]:
    """Of `side`, by default the first. It and the `others` must exist."""
    side = side or next(iter(sides))
    for name in side, *others:
        if name not in sides:
            raise ErlError(f"{name} is not a side.{did_you_mean(str(name), sides)} The sides are {', '.join(sides)}.")
    return sides[side]


def _evaluate_module(module: nn.Module, setup: Setup, seeds: range, side: str | None) -> list[float]:
    with closing(_runner(setup)) as runner, _evaluation_mode(module):
        spec, sides = runner.env.spec, runner.blueprint.sides
        agents = _agents_of(side, sides)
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
