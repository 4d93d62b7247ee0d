"""What `opponents` may name, in the one form that an env is played against."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from erl.envs.wrappers.opposed import Act, Opponent
from erl.errors import ErlError
from erl.plugins import load_function, names_code
from erl.policy.policy import Policy, load_policy

RANDOM = "random"


def as_opponents(given: Mapping[str, Any]) -> dict[str, Opponent | None]:
    """By side. None plays at random."""
    return {side: _as_opponent(side, opponent) for side, opponent in given.items()}


def is_stored_policy(given: Any) -> bool:
    """Whether it names a run or a policy file."""
    return isinstance(given, os.PathLike) or (isinstance(given, str) and given != RANDOM and not names_code(given))


def _as_opponent(side: str, given: Any) -> Opponent | None:
    if isinstance(given, str) and given == RANDOM:
        return None
    if isinstance(given, str) and names_code(given):
        if not callable(load_function(given)):
            raise ErlError(f"opponents.{side} is {given}, which can't be called. Name a function of an observation.")
        return partial(_scripted, given)
    if is_stored_policy(given):
        given = load_policy(given)
    if isinstance(given, Policy):
        return partial(_trained, given)
    if not callable(given):
        raise ErlError(f"opponents.{side} is {given!r:.60}. It should be a function, a policy, a run or {RANDOM}.")
    return partial(_scripted, given)


def _scripted(function: str | Callable[..., Any], agent: str) -> Act:
    choose = load_function(function) if isinstance(function, str) else function
    return choose if _takes_info(choose) else lambda observation, info: choose(observation)


def _takes_info(choose: Callable[..., Any]) -> bool:
    """Whether it has a second argument that is needed, or is called `info`."""
    try:
        _, second, *_ = inspect.signature(choose).parameters.values()
    except ValueError:  # it has fewer, or is built in
        return False
    is_positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return is_positional and (second.default is second.empty or second.name == "info")


def _trained(policy: Policy, agent: str) -> Act:
    if agent not in policy.trained_agents:
        raise ErlError(
            f"the opponent's policy was not trained as {agent}, only as {', '.join(policy.trained_agents)}. "
            "Give one that plays that side."
        )
    own, place = copy.copy(policy), policy.agents.index(agent)  # each slot has its own memory
    own._rng = np.random.default_rng(np.random.randint(2**31))  # noqa: NPY002 - a job has seeded it
    own.reset()

    def act(observation: Any, info: Mapping[str, Any]) -> Any:
        seen = [observation if k == place else None for k in range(len(own.agents))]
        return own._act(seen, [info] * len(seen))[place]

    return act
