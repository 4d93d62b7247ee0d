"""How an env's spaces are read: from its own description to the layout of a row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from erl.envs.codec.observations import mark_floats, mark_grids, mark_stacks
from erl.envs.codec.privileged import split, with_critic_only
from erl.envs.codec.spaces import Description, describe, leaves
from erl.envs.codec.team import Bounds, agent_spec
from erl.specs import AgentSpec, EnvSpec


@dataclass(frozen=True)
class Reading:
    action_bounds: Bounds = None
    trained: EnvSpec | None = None
    """That of a policy. Rows are laid out as they were for it, as far as agents and keys can be matched by name."""
    critic_only: Sequence[str] | str | None = None
    """The setting, unless `trained` has settled it. None is for acting alone, which leaves such keys out."""

    def agent(self, name: str, observation_space: Any, action_space: Any) -> AgentSpec:
        """As the env declares it."""
        observed, side = mark_grids(mark_floats(mark_stacks(describe(observation_space)))), ""
        models = self.trained.agents if self.trained else ()
        for model in models:
            if model.name == name or len(models) == 1:
                _mark_like(model.observation_space, observed)
                side = model.side
        return agent_spec(name, observed, describe(action_space), self.action_bounds, side)

    def laid_out(self, declared: EnvSpec) -> EnvSpec:
        """What can't be matched stays as it is, for `check_fit` to refuse."""
        model, agents = self.trained or with_critic_only(declared, self.critic_only or ()), declared.agents
        if len(agents) != len(model.agents):
            return declared
        by_name = {agent.name: agent for agent in agents}
        if by_name.keys() == {agent.name for agent in model.agents}:
            agents = tuple(by_name[agent.name] for agent in model.agents)
        spec = replace(declared, agents=tuple(map(_agent_like, model.agents, agents)))
        return spec.for_acting() if self.critic_only is None else spec


def _mark_like(model: Description, space: Description) -> None:
    """Give each leaf the marks that it had in training: its offset, and how its images were read."""
    models = dict(leaves(model))
    for path, leaf in leaves(space):
        if path in models and models[path]["shape"] == leaf["shape"]:
            for mark in "offset", "stacked", "unrounded", "camera", "grid":
                leaf.pop(mark, None)
                if mark in models[path]:
                    leaf[mark] = models[path][mark]


def _agent_like(model: AgentSpec, agent: AgentSpec) -> AgentSpec:
    agent = split(agent, model.observation_space.get("critic_only", ()))
    observed = _space_like(model.observation_space, agent.observation_space)
    # A flat mask that the policy also sees as numbers is in the order of the env's actions.
    sees_flat_mask = ("action_mask",) in [path for path, _ in leaves(observed)]
    acted = agent.action_space if sees_flat_mask else _space_like(model.action_space, agent.action_space)
    like = agent_spec(agent.name, observed, acted, side=agent.side)
    return replace(like, critic_space=agent.critic_space, critic_vector=agent.critic_vector)


def _space_like(model: Description, space: Description) -> Description:
    if "spaces" not in space or model["type"] != space["type"] or len(model["spaces"]) != len(space["spaces"]):
        return space
    if "keys" in space and all(key in space["keys"] for key in model["keys"]):
        parts = [space["spaces"][space["keys"].index(key)] for key in model["keys"]]
        space = space | {"keys": model["keys"], "spaces": parts}
    return space | {"spaces": list(map(_space_like, model["spaces"], space["spaces"]))}
