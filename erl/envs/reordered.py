"""An env with its agents and Dict keys in the order in which a policy met them, and the critics' own keys last."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from erl.envs.arrays import Array
from erl.envs.codec.actions import ActionCodec
from erl.envs.codec.fit import leaf_name
from erl.envs.codec.observations import ObservationCodec
from erl.envs.codec.privileged import split
from erl.envs.codec.spaces import Description, leaves
from erl.envs.codec.team import agent_spec
from erl.envs.interface import Around, ArrayEnv, Row, SlotEnv, Step, Tick
from erl.specs import AgentSpec, EnvSpec, spans


def in_order_of(trained: EnvSpec, env: SlotEnv | ArrayEnv, has_critics: bool = True) -> SlotEnv | ArrayEnv:
    """Whatever can't be matched by name stays as it is, for `check_fit` to refuse."""
    agents = env.spec.agents
    if len(agents) != len(trained.agents):
        return env
    by_name = {agent.name: agent for agent in agents}
    if by_name.keys() == {agent.name for agent in trained.agents}:
        agents = tuple(by_name[agent.name] for agent in trained.agents)
    spec = replace(env.spec, agents=tuple(map(_agent_like, trained.agents, agents)))
    spec = spec if has_critics else spec.for_acting()
    if spec == env.spec:
        return env
    return ReorderedArrays(env, spec) if isinstance(env, ArrayEnv) else Reordered(env, spec)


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


def _widths(spec: EnvSpec) -> list[dict[str, int]]:
    """Of each leaf in a row's vector, in its pixels and in its action."""
    vector, pixels, action = {}, {}, {}
    for i, agent in enumerate(spec.agents):
        for leaf in ObservationCodec(agent.observation_space).leaves:
            name = leaf_name(spec, i, "observation", leaf.path)
            vector[name] = leaf.width
            pixels[name] = prod(leaf.image) if leaf.image else 0
        boxes_first = sorted(leaves(agent.action_space), key=lambda pair: pair[1]["type"] != "Box")
        for path, part in boxes_first:
            action[leaf_name(spec, i, "action", path)] = ActionCodec(part).width
    for i, agent in enumerate(spec.agents):
        for leaf in ObservationCodec(agent.critic_space).leaves if agent.critic_space else ():
            vector[leaf_name(spec, i, "observation", leaf.path)] = leaf.width
    return [vector, pixels, action]


def _columns(theirs: dict[str, int], ours: dict[str, int]) -> np.ndarray:
    """For each of our columns, where it is in their row."""
    where = dict(zip(theirs, spans(theirs.values()), strict=True))
    return np.concatenate([np.arange(where[name].start, where[name].stop) for name in ours])


class Reordered(Around[SlotEnv]):
    def __init__(self, inner: SlotEnv, spec: EnvSpec) -> None:
        super().__init__(inner)
        self.spec = spec
        self._vector, self._pixels, self._action = map(_columns, _widths(inner.spec), _widths(spec))
        self._action_back = np.argsort(self._action)
        names = [agent.name for agent in inner.spec.agents]
        self._agents = [names.index(agent.name) for agent in spec.agents]

    def reset(self, seed: int) -> None:
        self.inner.reset(seed)

    def recv(self) -> list[Step]:
        return [self._reorder(step) for step in self.inner.recv()]

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        self.inner.send({slot: action[self._action_back] for slot, action in actions.items()})

    def _reorder(self, step: Step) -> Step:
        row = step.row
        if row is not None:
            mask = row.mask[self._action] if self.spec.mask else row.mask
            is_spoilt = len(row.vector) != self.inner.spec.vector  # the mark of a bad image, which has to stay
            vector = np.full(self.spec.vector + 1, np.nan, np.float32) if is_spoilt else row.vector[self._vector]
            row = Row(vector, row.pixels[self._pixels], mask)
        return step._replace(
            row=row,
            acting=self._by_agent(step.acting),
            reward=self._by_agent(step.reward),
            terminated=self._by_agent(step.terminated),
            held=None if step.held is None else step.held[self._action],
        )

    def _by_agent(self, values: Any) -> Any:
        return values[self._agents] if np.ndim(values) else values


class ReorderedArrays(Around[ArrayEnv]):
    """The same for a vector env, which has one agent."""

    def __init__(self, inner: ArrayEnv, spec: EnvSpec) -> None:
        super().__init__(inner)
        self.spec = spec
        self.arrays, self.can_restart = inner.arrays, inner.can_restart
        vector, pixels, action = map(_columns, _widths(inner.spec), _widths(spec))
        self._columns = [inner.arrays.put(own, "int64") for own in (vector, pixels, action[: spec.mask])]
        self._action_back = inner.arrays.put(np.argsort(action), "int64")

    def reset(self, seed: int) -> Tick:
        return self._reorder(self.inner.reset(seed))

    def restart(self, which: np.ndarray, seeds: list[int | None]) -> Row:
        return self._rows(self.inner.restart(which, seeds))

    def step(self, actions: Array) -> Tick:
        return self._reorder(self.inner.step(actions[:, self._action_back]))

    def _reorder(self, tick: Tick) -> Tick:
        return tick._replace(outcome=self._rows(tick.outcome), row=self._rows(tick.row))

    def _rows(self, row: Row) -> Row:
        return Row(*(part[:, columns] for part, columns in zip(row, self._columns, strict=True)))
