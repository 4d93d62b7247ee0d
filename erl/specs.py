"""What an environment's agents see and do, as plain data.

Inside erl a moment of a team is one *row*: the agents' vectors side by side, likewise their pixels and
their actions. A single agent is a team of one.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Literal


def spans(widths: Iterable[int], start: int = 0) -> list[slice]:
    """Consecutive slices of the given widths."""
    return [slice(a, b) for a, b in pairwise(accumulate(widths, initial=start))]


@dataclass(frozen=True)
class AgentSpec:
    name: str
    observation_space: dict[str, Any]
    """As `erl.envs.codec.spaces.describe` writes it."""
    action_space: dict[str, Any]
    vector: int
    """How many numbers the agent sees besides its images."""
    images: tuple[tuple[int, int, int], ...]
    """Channels, height and width of each camera."""
    continuous: int
    branches: tuple[int, ...]
    """How many options each discrete choice has."""
    side: str = ""
    """The side that the env itself puts the agent on, if it does."""
    critic_space: dict[str, Any] | None = None
    """The keys that only the critics see, during training. `observation_space` names them under `critic_only`."""
    critic_vector: int = 0
    """How many numbers those are."""
    has_float_pixels: bool = False

    @property
    def pixels(self) -> int:
        return sum(map(prod, self.images))

    @property
    def action(self) -> int:
        """Width of an action: its continuous values in [-1, 1], then each branch one-hot."""
        return self.continuous + sum(self.branches)

    def is_like(self, other: "AgentSpec") -> bool:
        return (self.observation_space, self.action_space) == (other.observation_space, other.action_space)


@dataclass(frozen=True)
class EnvSpec:
    agents: tuple[AgentSpec, ...]
    packing: Literal["single", "dict", "list"] = "single"
    """How the env hands over its agents' observations, and takes their actions."""
    unity: bool = False
    turn_based: bool = False
    """Whether one agent acts at each step."""

    @cached_property
    def vector_columns(self) -> list[slice]:
        return spans(agent.vector for agent in self.agents)

    @cached_property
    def pixel_columns(self) -> list[slice]:
        return spans(agent.pixels for agent in self.agents)

    @cached_property
    def action_columns(self) -> list[slice]:
        return spans(agent.action for agent in self.agents)

    @cached_property
    def branch_columns(self) -> list[slice]:
        """Where each discrete branch of each agent lies in a row's action."""
        pairs = zip(self.agents, self.action_columns, strict=True)
        return [span for agent, own in pairs for span in spans(agent.branches, own.start + agent.continuous)]

    @property
    def vector(self) -> int:
        return self.critic_columns.stop

    @cached_property
    def critic_columns(self) -> slice:
        """The end of a row's vector, which only the critics see."""
        start = self.vector_columns[-1].stop
        return slice(start, start + self.critic_vector)

    @property
    def critic_vector(self) -> int:
        return sum(agent.critic_vector for agent in self.agents)

    def for_acting(self) -> "EnvSpec":
        """Without what only the critics see."""
        return replace(self, agents=tuple(replace(own, critic_space=None, critic_vector=0) for own in self.agents))

    @property
    def pixels(self) -> int:
        return self.pixel_columns[-1].stop

    @property
    def pixel_dtype(self) -> str:
        """Pixels go from 0 to 255. They are floats only if an env gives floats, which bytes would round."""
        return "float32" if any(agent.has_float_pixels for agent in self.agents) else "uint8"

    @property
    def action(self) -> int:
        return self.action_columns[-1].stop

    @property
    def outline(self) -> str:
        """In words, all that must agree for two envs to share a policy."""
        return "; ".join(
            f"sees {a.vector} numbers{f' and images {list(a.images)}' if a.images else ''}, "
            f"acts with {a.continuous} numbers{f' and choices {list(a.branches)}' if a.branches else ''}"
            for a in self.agents
        )

    @property
    def mask(self) -> int:
        """Width of a row's action mask: that of its action, or 0 where nothing is discrete."""
        return self.action if self.branch_columns else 0
