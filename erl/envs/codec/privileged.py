"""Keys of an observation that the critics see and the actor never does (Pinto et al., 2018)."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from erl.envs.codec.observations import ObservationCodec
from erl.envs.codec.spaces import Description
from erl.envs.codec.team import agent_spec
from erl.errors import ErlError, did_you_mean
from erl.specs import AgentSpec, EnvSpec

USUAL = ("critic", "privileged_state")
"""Isaac Lab's name for them, and MuJoCo Playground's."""


def with_critic_only(spec: EnvSpec, keys: Collection[str] | str) -> EnvSpec:
    """`auto` takes the usual keys, where an observation has them beside others."""
    known = [str(key) for agent in spec.agents for key in agent.observation_space.get("keys", ())]
    for key in () if keys == "auto" else keys:
        if key not in known:
            has = f"Its keys are {', '.join(dict.fromkeys(known))}." if known else "It is not a Dict."
            raise ErlError(f"critic_only: the observation has no key {key}.{did_you_mean(key, known)} {has}")
    return replace(
        spec, agents=tuple(split(agent, _usual_in(agent) if keys == "auto" else keys) for agent in spec.agents)
    )


def _usual_in(agent: AgentSpec) -> tuple[str, ...]:
    return USUAL if set(agent.observation_space.get("keys", ())) - set(USUAL) else ()


def split(agent: AgentSpec, keys: Collection[Any]) -> AgentSpec:
    """The agent whose actor doesn't see those of `keys` that it has."""
    space = agent.observation_space
    hidden = [key for key in space.get("keys", ()) if key in keys]
    if not hidden:
        return agent
    if len(hidden) == len(space["keys"]):
        raise ErlError("critic_only names every key of the observation, so the actor would see nothing. Take one out.")
    for_critic = _part(space, hidden)
    if (codec := ObservationCodec(for_critic)).images:
        raise ErlError(f"critic_only takes only numbers, and {hidden} holds an image. Drop it with DropObservation.")
    seen = _part(space, [key for key in space["keys"] if key not in hidden])
    seen |= {"critic_only": hidden}
    actor = agent_spec(agent.name, seen, agent.action_space, side=agent.side)
    return replace(actor, critic_space=for_critic, critic_vector=codec.vector)


def _part(space: Description, keys: list[Any]) -> Description:
    return {"type": "Dict", "keys": keys, "spaces": [space["spaces"][space["keys"].index(key)] for key in keys]}


def shapes(agent: AgentSpec) -> dict[str, list[int]]:
    """Of the keys that only its critics see, where those are single arrays."""
    space = agent.critic_space or {"keys": [], "spaces": []}
    return {
        str(key): part["shape"] for key, part in zip(space["keys"], space["spaces"], strict=True) if "shape" in part
    }


def hidden_keys(spec: EnvSpec) -> list[str]:
    return list(dict.fromkeys(key for agent in spec.agents for key in agent.observation_space.get("critic_only", ())))


def as_recorded(spec: EnvSpec) -> EnvSpec:
    """For reading demonstrations: a lone agent that sees every key, with the same rows."""
    agent, *others = spec.agents
    if others or agent.critic_space is None:
        return spec
    both = {part: agent.observation_space[part] + agent.critic_space[part] for part in ("keys", "spaces")}
    return replace(spec, agents=(agent_spec(agent.name, {"type": "Dict"} | both, agent.action_space, side=agent.side),))
