"""`erl.evaluate`: play a policy, a run, any PyTorch module or a controller in an env."""

import os
from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

from erl.envs.source import EnvSource
from erl.envs.wrappers.configured import as_entries
from erl.errors import ErlError
from erl.policy.controllers import is_controller
from erl.policy.evaluation import agents_of, evaluate_other, staged
from erl.policy.module import PolicyModule
from erl.policy.policy import Policy
from erl.policy.policy_file import ActionDistribution
from erl.runs.result import open_policy
from erl.system.paths import user_path


def evaluate(
    policy: Any,
    env: Any = None,
    episodes: int = 10,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    wrappers: Any = None,
    side: str | None = None,
    random_sides: Collection[str] = (),
    opponents: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
    trust: bool = False,
) -> list[float]:
    """The returns of episodes with the seeds `seed`, `seed + 1`, ...

    `policy` may also be a run's path, or a torch module that maps batches of raw observations to the env's actions.
    Or it is a controller: a function of one observation, or an object with `act`, whose `reset` begins each episode.
    `env` is anything that `train` takes; by default the env that the policy was trained in. A return is the summed
    reward of the agents of `side`, by default the first that `opponents` leaves. That gives sides to others: each to a
    function of an observation, a policy, a run or "random". `random_sides` is short for the last.
    `max_episode_steps` replaces both the env's time limit and the one that the policy was trained with. `wrappers`,
    as in a config, replace those that it was trained with, of which another env gets those that it lacks. `trust`
    lets a run's folder run code that is not your own.
    """
    _check_whole("episodes", episodes, least=0)
    _check_whole("seed", seed, least=0)
    if max_episode_steps is not None:
        _check_whole("max_episode_steps", max_episode_steps, least=1)
        max_episode_steps = int(max_episode_steps)
    if not isinstance(env_kwargs, Mapping | None):
        raise ErlError(f"env_kwargs is {env_kwargs!r:.60}. It should be a dict.")
    random_sides = [random_sides] if isinstance(random_sides, str) else random_sides
    if not isinstance(opponents, Mapping | None):
        raise ErlError(f'opponents is {opponents!r:.60}. It should be a dict by side, as in {{"o": function}}.')
    given = dict(opponents or {})
    opponents = dict.fromkeys(random_sides, "random") | given
    seeds = range(seed, seed + episodes)
    if is_controller(policy) and type(policy) not in (Policy, PolicyModule):
        if env is None or opponents:
            raise ErlError(
                'a module or a controller needs an env, and plays all of its agents: erl.evaluate(it, "Hopper-v5").'
            )
        source = EnvSource(env, env_kwargs or {}, wrappers=as_entries(wrappers))
        return evaluate_other(policy, source, seeds, side, max_episode_steps)
    if isinstance(policy, str | os.PathLike):
        policy, env = open_policy(user_path(policy, "the policy"), trust, env=env, needs_env=True)
    policy = _as_policy(policy)
    seats = policy.network.blueprint.seats
    agents = agents_of(side or next((name for name in seats if name not in given), None), seats, opponents)
    with staged(policy, env, env_kwargs, seed, max_episode_steps, wrappers, opponents) as stage:
        return [episode.return_of(agents) for episode in stage.play(seeds)]


def _check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ErlError(f"{name} is {value!r:.60}. It should be a whole number, at least {least}.")


def _as_policy(given: Any) -> Policy:
    if isinstance(given, Policy):
        return given
    if isinstance(given, PolicyModule):
        scale = None if given.sampling is None else given.sampling.scale.tolist()
        return Policy(given.fresh_network(), given.env_facts, (), ActionDistribution(scale, scale is not None))
    raise ErlError(
        f"a {type(given).__name__} can't be evaluated. "
        "Give a policy from erl.load_policy or run.policy, a run's path, a torch module or a function."
    )
