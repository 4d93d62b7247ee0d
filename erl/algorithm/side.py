"""A side: the agents that share a genome, a return and a champion. Most envs have one."""

from collections.abc import Sequence
from dataclasses import dataclass

from erl.algorithm.champion import Champion, Contender
from erl.algorithm.shares import Records
from erl.algorithm.source import Row
from erl.episode import Player


@dataclass(frozen=True)
class Side:
    index: int
    name: str
    agents: tuple[int, ...]
    champion: Champion
    records: Records

    def column(self, name: str) -> str:
        """The column of metrics.csv that holds this side's metric."""
        return f"{name}/{self.name}" if self.index else name

    def champion_row(self, holder: Contender, steps: int) -> Row:
        """For champions.csv."""
        return {
            "steps": steps,
            "side": self.name,
            "source": holder.source,
            "return": holder.mean,
            "episodes": len(holder.evidence),
            "ancestry": " > ".join(holder.ancestry),
        }


def champions(sides: Sequence[Side]) -> tuple[Player, ...]:
    return tuple(side.champion.holder().player for side in sides)
