"""An env in which some agents are played by fixed opponents, whatever actions it is sent for them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from erl.envs.codec.team import Codec
from erl.envs.interface import Slots, Tick, Wrapper
from erl.errors import ErlError

Act = Callable[[Any, Mapping[str, Any]], Any]
"""From an agent's observation, in its own space, and its info to its action. Its flat mask is in the info."""
Opponent = Callable[[str], Act]
"""Begins an episode as the agent of that name."""


class Opposed(Wrapper):
    def __init__(self, inner: Slots, opponents: Mapping[int, Opponent]) -> None:
        """`opponents` are by agent."""
        super().__init__(inner)
        self._opponents, self._codec = opponents, Codec(inner.spec)
        self._acts: dict[int, dict[int, Act]] = {}
        """By slot and agent, for the episodes that they have acted in."""

    def reset(self, seed: int) -> Tick:
        self._tick = super().reset(seed)
        self._actions = np.zeros((self.slots, self.spec.action), np.float32)
        self._acts.clear()
        return self._tick

    def restart(self, tick: Tick, which: np.ndarray, seeds: list[int | None]) -> Tick:
        self._tick = self.inner.restart(tick, which, seeds)._replace(begins=tick.begins | which)
        return self._tick

    def step(self, actions: np.ndarray) -> Tick:
        tick, actions = self._tick, actions.copy()
        for slot in range(self.slots):
            if tick.begins[slot] or slot not in self._acts:
                self._acts[slot] = {i: begin(self.spec.agents[i].name) for i, begin in self._opponents.items()}
            for agent, act in self._acts[slot].items():
                columns = self.spec.action_columns[agent]
                decides = tick.deciding[slot] and tick.acting[slot, agent]
                actions[slot, columns] = self._action(slot, agent, act) if decides else self._actions[slot, columns]
        self._actions, self._tick = actions, self.inner.step(actions)
        return self._tick

    def _action(self, slot: int, agent: int, act: Act) -> np.ndarray:
        spec, (vector, pixels, mask) = self.spec, (part[slot] for part in self._tick.row)
        seen = self._codec.observations[agent].decode(
            vector[spec.vector_columns[agent]], pixels[spec.pixel_columns[agent]]
        )
        allowed, name = mask[spec.action_columns[agent]], spec.agents[agent].name
        choices = slice(spec.agents[agent].continuous, None)
        with_mask = {"action_mask": allowed[choices].astype(np.int8)} if spec.agents[agent].branches else {}
        chosen = act(seen, {**self.info(slot, agent), **with_mask})
        try:
            action = self._codec.actions[agent].encode(chosen)
        except (LookupError, TypeError, ValueError):
            raise ErlError(f"the opponent for {name} gave {chosen!r:.60}. It should give one of its actions.") from None
        if spec.mask and action[choices][~allowed[choices]].any():
            raise ErlError(
                f"the opponent for {name} gave {chosen!r:.60}, which its action mask forbids. Make it choose an "
                'allowed one: a function with a second argument gets the mask there, as info["action_mask"].'
            )
        return action
