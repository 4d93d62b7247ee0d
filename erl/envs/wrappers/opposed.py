"""An env in which some agents are played by fixed opponents, whatever actions it is sent for them."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from erl.envs.codec.team import TeamCodec
from erl.envs.interface import Around, SlotEnv, Step
from erl.errors import ErlError

Act = Callable[[Any, np.ndarray], Any]
"""From an agent's observation, in its own space, and its flat mask [options] to its action."""
Opponent = Callable[[str], Act]
"""Begins an episode as the agent of that name."""


class Opposed(Around[SlotEnv]):
    def __init__(self, inner: SlotEnv, opponents: Mapping[int, Opponent]) -> None:
        """`opponents` are by agent."""
        super().__init__(inner)
        self._opponents, self._codec = opponents, TeamCodec(inner.spec)
        self._latest: dict[Hashable, Step] = {}
        self._acts: dict[Hashable, dict[int, Act]] = {}

    def reset(self, seed: int) -> None:
        self.inner.reset(seed)

    def recv(self) -> list[Step]:
        steps = self.inner.recv()
        for step in steps:
            self._latest[step.slot] = step
            if step.first or step.slot not in self._acts:
                self._acts[step.slot] = {i: begin(self.spec.agents[i].name) for i, begin in self._opponents.items()}
        return steps

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        self.inner.send({slot: self._with_theirs(slot, action) for slot, action in actions.items()})

    def _with_theirs(self, slot: Hashable, action: np.ndarray) -> np.ndarray:
        spec, step, action = self.spec, self._latest[slot], action.copy()
        assert step.row is not None
        vector, pixels, mask = step.row
        for i, act in self._acts[slot].items():
            if np.broadcast_to(step.acting, len(spec.agents))[i]:
                agent, columns = spec.agents[i], spec.action_columns[i]
                seen = self._codec.observations[i].decode(vector[spec.vector_columns[i]], pixels[spec.pixel_columns[i]])
                chosen = act(seen, mask[columns][agent.continuous :])
                try:
                    action[columns] = self._codec.actions[i].encode(chosen)
                except (LookupError, TypeError, ValueError):
                    raise ErlError(
                        f"the opponent for {agent.name} gave {chosen!r:.60}. It should give one of its actions."
                    ) from None
        return action
