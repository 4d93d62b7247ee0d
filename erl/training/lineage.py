"""What a population knows of each living genome: where it came from, and the states that it and its ancestors met."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from erl.evolution.evolver import Member
from erl.learners.experience import features_at
from erl.nets.team import TeamNetwork
from erl.replay import Replay, ranges
from erl.replay.ranges import Ranges
from erl.state import Saved, Stateful

_MOST_ANCESTORS = 40

_RECENT, _ENCODED_AT_ONCE = 8000, 1024


@dataclass
class Descent:
    memory: Ranges
    """Ids in the replay memory of the actor's recent states, oldest first."""
    ancestry: list[str]
    is_island: bool
    """None of its ancestors came from outside."""


class Lineage(Stateful):
    records: Saved[dict[int, Descent]]

    def __init__(self, memory_size: int, origin: str) -> None:
        self.records = {}
        """By member id."""
        self._memory_size = memory_size
        self._origin = origin

    def add_outsider(self, number: int, ancestry: list[str]) -> None:
        self.records[number] = Descent(ranges.NONE, ancestry, is_island=False)

    def inheritance(self, parents: Sequence[int]) -> list[Ranges]:
        """An equal part of each parent's latest states."""
        part = max(1, self._memory_size // max(1, len(parents)))
        return [ranges.latest(self.records[parent].memory, part) for parent in parents]

    def add_generation(self, members: Sequence[Member], living: Collection[int]) -> None:
        """Give each new member a record from its parents', and forget all but the `living`."""
        for member in members:
            if member.id not in self.records:
                memory = np.concatenate([ranges.NONE, *self.inheritance(member.parents)])
                is_island = all(self.records[parent].is_island for parent in member.parents)
                self.records[member.id] = Descent(memory, self._ancestry(member), is_island)
        self.records = {number: record for number, record in self.records.items() if number in living}

    def remember(self, member: Member, ids: Sequence[tuple[int, int]]) -> None:
        record = self.records[member.id]
        record.memory = ranges.extended(record.memory, ids, self._memory_size)

    def _ancestry(self, member: Member) -> list[str]:
        line = list(self.records[member.parents[-1]].ancestry) if member.parents else [self._origin]
        if member.operators:
            line.append(" + ".join(member.operators))
        if len(line) > _MOST_ANCESTORS:
            return [line[0], "...", *line[2 - _MOST_ANCESTORS :]]
        return line


class States:
    def __init__(self, replay: Replay, network: TeamNetwork) -> None:
        self.network = network
        """Whose encoder and scales turn stored rows into features."""
        self._replay = replay

    @torch.no_grad()
    def draw(self, families: Sequence[Sequence[Ranges]], count: int, rng: np.random.Generator) -> Tensor:
        """[children, count, features + mask]. A child's family is its parents' memories; each gives an equal part."""
        ids = np.concatenate([self._draw_ids(family or [ranges.NONE], count, rng) for family in families])
        rows = torch.from_numpy(ids).to(self._replay.device) % self._replay.size
        blueprint = self.network.blueprint
        pieces = rows.split(_ENCODED_AT_ONCE if blueprint.spec.pixels or blueprint.window > 1 else len(rows))
        features = torch.cat([features_at(self.network, self._replay, piece) for piece in pieces])
        states = torch.cat([features, self._replay.columns["mask"][rows]], dim=1)
        return states.unflatten(0, (len(families), count))

    def _draw_ids(self, family: Sequence[Ranges], count: int, rng: np.random.Generator) -> np.ndarray:
        each = -(-count // len(family))
        parts = []
        for memory in family:
            ids = self._still_stored(memory)
            parts.append(rng.choice(ids, each, replace=len(ids) < each))
        return np.concatenate(parts)[:count]

    def _still_stored(self, memory: Ranges) -> np.ndarray:
        """Where the replay holds none of an actor's states, the latest that it has stand in."""
        oldest, newest = self._replay.oldest, self._replay.next_id
        ids = ranges.ids(memory)
        ids = ids[ids >= oldest]
        return ids if len(ids) else np.arange(max(oldest, newest - _RECENT), newest)
