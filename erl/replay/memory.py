"""Segments in a ring of rows under increasing ids.

A segment of T steps takes T + 1 rows, so each observation is stored once and a step's successor is the next
row. Besides what was seen and done, a row holds for each agent how many steps it has `remaining` (0 if it is
not acting, and in a segment's last row) and whether those end in a `terminal` state.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from erl.play import Segment
from erl.replay.priorities import Priorities
from erl.settings import Count, Fraction, Positive, Ramp, Settings, Size
from erl.specs import EnvSpec
from erl.state import Saved, Stateful

Rows = dict[str, np.ndarray]
_FIRST_ROWS = 4096


class ReplayConfig(Settings):
    capacity: Count = Field(default=1_000_000, ge=2)
    """Rows kept: one for each step, and one more for each episode. Hindsight's copies come on top."""
    own_fraction: Fraction = 0.5
    """The part of each batch that comes from the learner's own episodes. Not used with priorities."""
    prioritized: bool = False
    """Sample by TD error. `--per` sets it."""
    alpha: Fraction = 0.6
    """The priorities' exponent."""
    beta: Ramp = Ramp(start=0.4, end=1.0, steps=1_000_000)
    """The importance weights' exponent."""
    epsilon: Size = Field(default=1e-3, gt=0)
    """Added to each error, so that every step can be drawn."""
    spread_late_rewards: bool | Literal["always"] = True
    """Spread a reward that comes only at the end over its episode: while episodes have one length, or always."""
    hindsight: bool = False
    """In a goal env, store each step again under goals that its episode reached later. `--her` sets it."""
    hindsight_goals: Positive = Field(default=4, le=64)
    """How many such copies each step gets. A copy takes two rows."""

    @property
    def rows_per_step(self) -> int:
        return 1 + 2 * self.hindsight_goals * self.hindsight

    @property
    def rows(self) -> int:
        return self.capacity * self.rows_per_step


class Window(NamedTuple):
    """S runs of L rows that lead up to B sampled ones, and never begin before their episode does."""

    vector: Tensor  # [S, L, vector]
    pixels: Tensor  # [S, L, pixels]
    place: Tensor  # [B]: that of row b in run b % S
    age: Tensor  # [B]: its step in its episode
    action: Tensor  # [S, L, action]


def places_around(behind: Tensor, left: Tensor, steps: int) -> Tensor:
    """[steps, S]: how far each step of a sequence lies from the drawn one, which is in its middle if it can be.

    A drawn step has `behind` [S] steps before it in its episode, and `left` [S] from itself on. A short one repeats.
    """
    back = torch.minimum(behind, (steps - left).clamp(min=steps // 2))
    return torch.arange(steps, device=behind.device)[:, None] % (back + left) - back


class Transitions(NamedTuple):
    action: Tensor  # [B, action]
    reward: Tensor  # [B, N]: discounted over up to n steps
    discount: Tensor  # [B, N]: 0 after a termination, else gamma ** steps
    acting: Tensor  # [B, N] bool
    next_acting: Tensor  # [B, N] bool
    next_rows: Tensor  # [B]


def _layout(spec: EnvSpec) -> dict[str, tuple[tuple[int, ...], torch.dtype]]:
    agents = (len(spec.agents),)
    return {
        "vector": ((spec.vector,), torch.float32),
        "pixels": ((spec.pixels,), getattr(torch, spec.pixel_dtype)),
        "mask": ((spec.mask,), torch.bool),
        "action": ((spec.action,), torch.float32),
        "reward": (agents, torch.float32),
        "remaining": (agents, torch.int32),
        "terminal": (agents, torch.bool),
        "age": ((), torch.int32),
        "own": ((), torch.bool),
    }


def row_bytes(spec: EnvSpec, config: ReplayConfig) -> int:
    columns = sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in _layout(spec).values())
    return columns + 16 + 32 * config.prioritized


def _concatenate(parts: list[Any]) -> Any:
    """Observations and actions that come from a device stay there."""
    device = next((part.device for part in parts if isinstance(part, Tensor)), None)
    if device is None:
        return np.concatenate(parts)
    return torch.cat([torch.as_tensor(part, device=device) for part in parts])


def to_rows(segments: Sequence[Segment], own: Sequence[bool]) -> Rows:
    def joined(name: str) -> np.ndarray:
        """With a blank for each segment's last row."""
        first = getattr(segments[0], name)[:1]
        blank = torch.zeros_like(first) if isinstance(first, Tensor) else np.zeros_like(first)
        return _concatenate([part for segment in segments for part in (getattr(segment, name), blank)])

    acting, terminated, sizes = joined("acting"), joined("terminated"), [len(segment) + 1 for segment in segments]
    is_first = np.roll(~acting.any(axis=1), 1)
    ends, time = acting & (terminated | ~np.roll(acting, -1, axis=0)), np.arange(len(acting))[:, None]
    end = np.minimum.accumulate(np.where(ends, time, len(acting) - 1)[::-1], axis=0)[::-1]
    return {name: _concatenate([getattr(each, name) for each in segments]) for name in ("vector", "pixels", "mask")} | {
        "action": joined("action"),
        "reward": joined("reward").astype(np.float32),
        "remaining": ((end - time + 1) * acting).astype(np.int32),
        "terminal": np.take_along_axis(terminated, end, axis=0) & acting,
        "age": (time[:, 0] - np.maximum.accumulate(time[:, 0] * is_first)).astype(np.int32),
        "own": np.repeat(np.array(own, bool), sizes),
    }


class Replay(Stateful):
    """Row `id` lies at `id % capacity`. Storage grows as it fills."""

    _pinned: Saved[list[int]]

    def __init__(self, spec: EnvSpec, config: ReplayConfig, device: torch.device | str = "cpu") -> None:
        self.config, self.device = config, torch.device(device)
        self.columns = {
            name: torch.empty((0, *shape), dtype=dtype, device=device) for name, (shape, dtype) in _layout(spec).items()
        }
        self.pools = torch.empty((2, 0), dtype=torch.int64, device=device)
        """Two rings, oldest first: the rows of all transitions, and of the learner's own."""
        self.bounds = torch.zeros((2, 2), dtype=torch.int64, device=device)
        """Each ring's head and length."""
        self.oldest_row = torch.zeros((), dtype=torch.int64, device=device)
        self.priorities = Priorities(1, device) if config.prioritized else None
        self.relabel: Callable[[Rows, int], Rows] | None = None
        """From new segments' rows and their first id to more rows, which are stored after them."""
        self.oldest = self.next_id = 0
        self._pinned = [0, 0]  # the first id and the end of the rows that are never dropped
        self._bounds = np.zeros((2, 2), np.int64)
        self._grow(_FIRST_ROWS)

    def __len__(self) -> int:
        """How many transitions can be sampled."""
        return int(self._bounds[0, 1])

    @property
    def size(self) -> int:
        """Rows allocated."""
        return self.pools.shape[1]

    def add(self, segments: Sequence[Segment], own: Sequence[bool]) -> list[tuple[int, int]]:
        """Store segments, the learner's `own` or not. Returns the range of ids of each one's steps."""
        ranges, start, kept = [], self.next_id, []
        for segment, learners in zip(segments, own, strict=True):
            ranges.append((start, start + len(segment)))
            if len(segment):
                kept.append((segment, learners))
                start += len(segment) + 1
        if kept:
            first_id, rows = self.next_id, to_rows(*zip(*kept, strict=True))
            parts = [rows] if self.relabel is None else [rows, self.relabel(rows, first_id)]
            start, stop = self._pinned
            drops_pinned = (
                start < stop and first_id + sum(len(part["age"]) for part in parts) > start + self.config.rows
            )
            for part in [*parts, self.read(start, stop)] if drops_pinned else parts:
                self.append(self.next_id, part)
            if drops_pinned:
                self._pinned = [self.next_id - (stop - start), self.next_id]
        return ranges

    def pin(self) -> None:
        """Keep all that is stored so far for good: it is stored again whenever it would be dropped."""
        self._pinned = [self.oldest, self.next_id]

    def append(self, first_id: int, rows: Rows) -> None:
        """Store rows that follow on from the newest, or that are the first of a restored memory."""
        if self.next_id == self.oldest:
            self.oldest = self.next_id = first_id
        capacity, count, done = self.config.rows, len(rows["age"]), 0
        self._grow(self.next_id + count)
        while done < count:
            start = self.next_id % capacity
            stop = min(capacity, start + count - done)
            self._evict(self.next_id + stop - start - capacity)
            self._write(start, {name: column[done : done + stop - start] for name, column in rows.items()})
            done += stop - start
        self.bounds.copy_(torch.from_numpy(self._bounds))
        self.oldest_row.fill_(self.oldest % capacity)

    def read(self, start: int, stop: int, *, names: Sequence[str] = ()) -> Rows:
        """Copies of the rows with ids from `start` up to `stop`: the named columns, or all."""
        rows = torch.arange(start, stop, device=self.device) % self.size
        return {name: self.columns[name].index_select(0, rows).cpu().numpy() for name in names or self.columns}

    def own_rows(self, batch_size: int) -> int:
        """How many of a batch come from the learner's own episodes."""
        return round(self.config.own_fraction * batch_size)

    def among_latest(self, uniform: np.ndarray, steps: int) -> np.ndarray:
        """Numbers [..., B] with which `draw` takes only from the latest `steps` steps. Priorities leave them as is."""
        if self.priorities is not None:
            return uniform
        size, (everyones, own) = uniform.shape[-1], self._bounds[:, 1]
        is_own = (np.arange(size) < self.own_rows(size)) & (own > 0)
        stored = np.where(is_own, own, everyones).clip(min=1)
        latest = np.minimum(stored, steps * (1 + self.config.hindsight_goals * self.config.hindsight))
        return (stored - latest + np.floor(uniform * latest) + 0.5) / stored

    def draw(self, uniform: Tensor, own: int, beta: float | Tensor) -> tuple[Tensor, Tensor]:
        """Rows and importance weights, from float64 numbers [B] in [0, 1). The first `own` are the learner's."""
        if self.priorities is not None:
            return self.priorities.draw(uniform, beta)
        return self.draw_uniformly(uniform, own), torch.ones(len(uniform), device=self.device)

    def prioritize(self, rows: Tensor, errors: Tensor) -> None:
        """Give rows [B] the priorities of their TD errors [B], if it samples by priority."""
        if self.priorities is not None:
            self.priorities.update(rows, errors, self.config.alpha, self.config.epsilon)

    def draw_uniformly(self, uniform: Tensor, own: int = 0) -> Tensor:
        """Rows [B], whatever their priorities."""
        pool = (torch.arange(len(uniform), device=self.device) < own) * self.bounds[1, 1].clamp(max=1)
        head, length = self.bounds[pool].unbind(1)
        return self.pools[pool, (head + (uniform * length).long()) % self.size]

    def transitions(
        self,
        rows: Tensor,
        n_step: int,
        gamma: float | Tensor,
        horizon: Tensor | None = None,
        centre: float | Tensor = 0.0,
    ) -> Transitions:
        """n-step returns, shortened to end where any agent's life does, and to each row's own `horizon` [B] within n.

        `centre` is taken off every reward.
        """
        remaining = self.columns["remaining"][rows]
        steps = remaining.masked_fill(remaining == 0, n_step).amin(dim=1, keepdim=True)
        steps = steps.clamp(max=n_step) if horizon is None else torch.minimum(steps, horizon[:, None])
        ahead = torch.arange(n_step, device=self.device)
        rewards = (self.columns["reward"][(rows[:, None] + ahead) % self.size] - centre) * (gamma**ahead)[:, None]
        reward = rewards.masked_fill_((ahead >= steps)[..., None], 0).sum(dim=1)
        goes_on = remaining.add(self.columns["terminal"][rows], alpha=-1) >= steps
        next_rows = (rows + steps[:, 0]) % self.size
        next_acting = goes_on | (self.columns["remaining"][next_rows] > 0)
        return Transitions(
            self.columns["action"][rows], reward, gamma**steps * goes_on, remaining > 0, next_acting, next_rows
        )

    def sequences(self, rows: Tensor, steps: int) -> Tensor:
        """[steps * S]: the rows of a sequence around each of those [S]. All their first steps come first."""
        left = self.columns["remaining"][rows].amax(dim=1)
        return ((rows + places_around(self._behind(rows), left, steps)) % self.size).flatten()

    def earlier(self, rows: Tensor, steps: int) -> Tensor:
        """The rows that are so many steps before those, or else the first of their episodes."""
        return (rows - self._behind(rows).clamp(max=steps)) % self.size

    def _behind(self, rows: Tensor) -> Tensor:
        """How many of its episode's rows are stored before each."""
        return torch.minimum(self.columns["age"][rows], (rows - self.oldest_row) % self.size)

    def window(self, rows: Tensor, length: int, starts: Tensor | None = None) -> Window:
        """`starts` [S] are the runs' first rows. By default each of the rows [B] ends a run of its own."""
        starts = self.earlier(rows, length - 1) if starts is None else starts
        places = (rows.view(-1, len(starts)) - starts) % self.size
        ahead = torch.minimum(torch.arange(length, device=self.device), places.amax(dim=0)[:, None])
        sources = (starts[:, None] + ahead) % self.size
        vector, pixels, action = (self.columns[name][sources] for name in ("vector", "pixels", "action"))
        return Window(vector, pixels, places.flatten(), self.columns["age"][rows].long(), action)

    def state_dict(self) -> dict[str, Any]:
        """All but the rows, which a checkpoint saves piece by piece through `read` and `append`."""
        state = super().state_dict()
        if self.priorities is None:
            return state
        leaves = self.priorities.leaves[torch.arange(self.oldest, self.next_id, device=self.device) % self.size]
        return state | {"priorities": leaves.float().cpu().numpy(), "peak": self.priorities.peak.item()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.priorities is not None:
            saved, leaves = torch.from_numpy(state["priorities"]), self.priorities.leaves.clone()
            rows = torch.arange(self.next_id - len(saved), self.next_id, device=self.device) % self.size
            leaves[rows] = saved.to(leaves)
            self.priorities.write(0, leaves)
            self.priorities.peak.fill_(state["peak"])

    def _grow(self, needed: int) -> None:
        """Fourfold, since on the host untouched pages cost nothing; but pixels stay in their block while they fit."""
        if needed > self.size:
            wanted, reserved = max(needed, 4 * self.size), len(self.columns["pixels"])
            self.reserve(min(wanted, reserved) if needed <= reserved else wanted)

    def reserve(self, rows: int) -> None:
        """Allocate that many, up to the capacity. Until the memory is full no ring has wrapped, so no row moves."""
        size, held = min(self.config.rows, rows), min(self.next_id, self.size)
        if size <= self.size:
            return
        for name in self.columns:
            self.reserve_column(name, size)
        pools, self.pools = self.pools, self.pools.new_empty((2, size))
        self.pools[:, :held] = pools[:, :held]
        if self.priorities is not None:
            self.priorities.grow(size)

    def reserve_column(self, name: str, rows: int) -> None:
        old, held = self.columns[name], min(self.next_id, self.size)
        if (rows := min(self.config.rows, rows)) > len(old):
            self.columns[name] = old.new_empty((rows, *old.shape[1:]))
            self.columns[name][:held] = old[:held]

    def _evict(self, until: int) -> None:
        if until > self.oldest:
            rows = torch.arange(self.oldest, until, device=self.device) % self.size
            valid = self.columns["remaining"][rows].any(dim=1)
            lost = np.array([int(valid.sum()), int((valid & self.columns["own"][rows]).sum())])
            self._bounds += np.stack([lost, -lost], axis=1)
            self.oldest = until

    def _write(self, start: int, rows: Rows) -> None:
        valid = rows["remaining"].max(axis=1) > 0
        for name, column in rows.items():
            self.columns[name][start : start + len(valid)] = torch.as_tensor(column)
        for pool, members in enumerate((valid, valid & rows["own"])):
            new = start + np.flatnonzero(members)
            places = (self._bounds[pool].sum() + np.arange(len(new))) % self.size
            self.pools[pool, torch.from_numpy(places)] = torch.from_numpy(new).to(self.device)
            self._bounds[pool, 1] += len(new)
        if self.priorities is not None:
            self.priorities.write(start, self.priorities.peak * torch.from_numpy(valid).to(self.device))
        self.next_id += len(valid)
