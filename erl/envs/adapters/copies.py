"""Envs that play one episode at a time, as slots. One env is a batch of one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from erl.envs.adapters.mujoco import instabilities
from erl.envs.arrays import HOST
from erl.envs.codec.reading import Reading
from erl.envs.codec.team import Codec
from erl.envs.interface import LARGEST_REWARD, Flaw, Row, Tick
from erl.envs.layers import declared_limit, own_method, set_limit
from erl.envs.news import behavior_in, success_in
from erl.envs.numbers import Numbers
from erl.envs.values import set_attributes
from erl.specs import EnvSpec


class Step(NamedTuple):
    """One slot's part of a tick. Its lists have an entry for each agent."""

    row: Row
    has_flawed_image: bool | None
    info: Mapping[str, Any]
    acting: Sequence[bool]
    """Who acts on the row. Nobody does once the episode is over."""
    reward: Sequence[float] = ()
    terminated: Sequence[bool] = ()


class Adapter:
    """Speaks one library's API to a single env. `Copies` is what the rest of erl sees."""

    def __init__(self, env: Any, declared: EnvSpec, reading: Reading, numbers: Numbers) -> None:
        self.env, self.spec, self.numbers = env, reading.laid_out(declared), numbers
        self.codec = Codec(self.spec, declared)
        self.infos: Sequence[Any] = [None] * len(self.spec.agents)
        """A team's latest, by agent."""
        self.mask_method = own_method(env, "action_masks") if self.spec.mask else None

    def time_limit(self) -> int | None:
        return declared_limit(self.env)

    def set_time_limit(self, steps: int) -> None:
        set_limit(self.env, steps)

    def reset(self, seed: int | None) -> Step:
        raise NotImplementedError

    def step(self, action: np.ndarray) -> Step:
        """action: [action], of the whole team."""
        raise NotImplementedError


class Copies:
    """An episode also ends at its time limit, and at a step that is not finite."""

    arrays = HOST
    can_restart = True
    resets_itself = False
    has_grown = False

    def __init__(self, copies: Sequence[Adapter]) -> None:
        self.copies, self.slots = copies, len(copies)
        self.spec, self.env = copies[0].spec, copies[0].env
        self.time_limit = copies[0].time_limit()
        self._all = np.ones(self.slots, bool)
        self._nothing = Row(*(part[None].repeat(self.slots, axis=0) for part in copies[0].codec.nothing))
        self._ages = [0] * self.slots
        self._first_flaws: dict[int, Flaw] = {}
        """By slot, of episodes whose first observation is not finite. They end with their first step."""

    def set_time_limit(self, steps: int) -> None:
        for copy in self.copies:
            copy.set_time_limit(steps)
        self.time_limit = steps

    def set_values(self, values: Mapping[str, Any], only_check: bool = False) -> None:
        before = self.copies[0].time_limit()
        for copy in self.copies:
            set_attributes(copy.env, values, only_check)
        if (after := self.copies[0].time_limit()) != before:
            self.time_limit = after

    def reset(self, seed: int) -> Tick:
        steps = [self._begin(slot, seed + slot) for slot in range(self.slots)]
        row, acting = self._rows(steps), np.array([step.acting for step in steps], bool)
        none, every = ~self._all, self._all
        return Tick(none, row, np.zeros(acting.shape), np.zeros_like(acting), none, every, row, acting, every, every)

    def restart(self, tick: Tick, which: np.ndarray, seeds: list[int | None]) -> Tick:
        row, acting = Row(*(part.copy() for part in tick.row)), tick.acting.copy()
        for slot in np.flatnonzero(which).tolist():
            step = self._begin(slot, seeds[slot])
            row.vector[slot], row.pixels[slot], row.mask[slot] = step.row
            acting[slot] = step.acting
        return tick._replace(row=row, acting=acting)

    def stagger(self) -> bool:
        return False

    def step(self, actions: np.ndarray) -> Tick:
        steps, ends, flaws, ages = [], [], self._first_flaws, self._ages
        for slot, copy in enumerate(self.copies):
            steps.append(step := copy.step(actions[slot]))
            ages[slot] += 1
            if step.has_flawed_image or instabilities:
                flaws[slot] = Flaw.INSTABILITY if instabilities else Flaw.IMAGE
                instabilities.clear()
            is_paid = -LARGEST_REWARD < sum(map(abs, step.reward)) < LARGEST_REWARD
            ends.append(not any(step.acting) or ages[slot] == self.time_limit or not is_paid or slot in flaws)
        row, done = self._rows(steps), np.array(ends)
        if np.count_nonzero(is_finite := np.isfinite(row.vector)) < is_finite.size:
            done |= ~is_finite.all(axis=1)
        reward = np.array([step.reward for step in steps], float)
        flags = np.array([(step.terminated, step.acting) for step in steps], bool)
        tick = Tick(self._all, row, reward, flags[:, 0], done, self._all, row, flags[:, 1], done, done)
        if flaws:
            tick = tick._replace(flaw=np.array([flaws.pop(slot, Flaw.NONE) for slot in range(self.slots)]))
        return _with_news(tick, steps)

    def info(self, slot: int, agent: int) -> Mapping[str, Any]:
        return self.copies[slot].infos[agent] or {}

    def take_numbers(self) -> dict[str, float]:
        return self.copies[0].numbers.take()

    def close(self) -> None:
        for copy in self.copies:
            getattr(copy.env, "close", lambda: None)()

    def _begin(self, slot: int, seed: int | None) -> Step:
        step, self._ages[slot] = self.copies[slot].reset(seed), 0
        instabilities.clear()
        self._first_flaws.pop(slot, None)
        if step.has_flawed_image or not np.isfinite(step.row.vector).all():
            self._first_flaws[slot] = Flaw.IMAGE if step.has_flawed_image else Flaw.NONE
        return step

    def _rows(self, steps: list[Step]) -> Row:
        if self.slots == 1:
            vector, pixels, mask = steps[0].row
            return Row(vector[None], pixels[None], mask[None])
        columns = zip(zip(*(step.row for step in steps), strict=True), self._nothing, strict=True)
        return Row(*(np.array(column) if len(column[0]) else nothing for column, nothing in columns))


def _with_news(tick: Tick, steps: list[Step]) -> Tick:
    behavior = success = None
    for slot, (_, _, info, *_) in enumerate(steps):
        if not info:
            continue
        if "behavior" in info:
            said = behavior_in(info)
            behavior = np.full((len(steps), len(said)), np.nan) if behavior is None else behavior
            behavior[slot] = said
        if "is_success" in info or "success" in info:
            success = np.full(len(steps), np.nan) if success is None else success
            success[slot] = success_in(info, None)
    return tick if behavior is None and success is None else tick._replace(behavior=behavior, success=success)
