"""What a population knows of each living genome: where it came from, and the states that it and its ancestors met."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from erl.algorithm import ranges
from erl.algorithm.ranges import Ranges
from erl.evolution.evolver import Member

_MOST_ANCESTORS = 40


@dataclass
class Record:
    memory: Ranges
    """Ids in the shared replay of the actor's recent states, oldest first."""
    ancestry: list[str]


class Lineage:
    def __init__(self, memory_size: int, origin: str) -> None:
        self.records: dict[int, Record] = {}
        """By member id."""
        self._memory_size = memory_size
        self._origin = origin

    def inheritance(self, parents: Sequence[int]) -> list[Ranges]:
        """An equal part of each parent's latest states."""
        part = max(1, self._memory_size // max(1, len(parents)))
        return [ranges.latest(self.records[parent].memory, part) for parent in parents]

    def add_generation(self, members: Sequence[Member], living: Collection[int]) -> None:
        """Give each new member a record from its parents', and forget all but the `living`."""
        for member in members:
            if member.id not in self.records:
                memory = np.concatenate([ranges.NONE, *self.inheritance(member.parents)])
                self.records[member.id] = Record(memory, self._ancestry(member))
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

    def state_dict(self) -> dict[str, Any]:
        return {"records": [[number, record.memory, record.ancestry] for number, record in self.records.items()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.records = {number: Record(memory, ancestry) for number, memory, ancestry in state["records"]}
