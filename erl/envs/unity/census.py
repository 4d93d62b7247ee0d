"""Watch a scene for a moment to learn its behaviours, and how its agents divide into arenas."""

import math
from collections import Counter
from typing import NamedTuple

from erl.envs.unity.behavior import Behavior, Record, Scene
from erl.errors import ErlError, did_you_mean

_EXCHANGES, _MOST_EXCHANGES = 30, 1000


class Census(NamedTuple):
    roles: list[Behavior]
    """The behaviour of each position in an arena's team."""
    agents: list[Record]
    """A record of each agent that is trained, group by group and in the order of their ids."""
    seen: set[int]
    """The ids of all that were met."""


def _chosen(scene: Scene, wanted: str | None) -> list[str]:
    return sorted(name for name in scene.behaviors if wanted in (None, name, name.partition("?")[0]))


def take_census(scene: Scene, wanted: str | None, solo: bool) -> Census:
    """An arena holds one of each group, or the smallest whole share of each behaviour's lone agents.

    With `solo` every agent of one behaviour is an arena by itself.
    """
    lives, records = dict[int, tuple[int, int, Record]](), scene.reset()  # first and last exchange that each asked in
    for exchange in range(_MOST_EXCHANGES):
        names = _chosen(scene, wanted)
        for record in records:
            if not record.done and record.behavior in names:
                lives[record.id] = lives.get(record.id, (exchange,))[0], exchange, record
        if exchange >= _EXCHANGES and lives:
            break
        records = scene.step({})
    # Agents may be replaced, so take the most that were there at once.
    busiest = max(range(exchange + 1), key=lambda t: sum(first <= t <= last for first, last, _ in lives.values()))
    present = [record for first, last, record in lives.values() if first <= busiest <= last]
    agents, known = sorted(present, key=lambda r: (r.group, r.id)), ", ".join(sorted(scene.behaviors))
    if wanted is not None and known and not names:
        raise ErlError(f"the scene has no behaviour {wanted}.{did_you_mean(wanted, scene.behaviors)} It has {known}.")
    if not agents:
        raise ErlError(
            "no agent in the scene asked for a decision. Give one a Decision Requester, and the Behavior Type Default."
        )
    if solo and len(names) > 1:
        raise ErlError(f"the scene has several behaviours: {known}. Choose one with behavior=...")
    counts = Counter(record.behavior for record in agents)
    units = Counter(name for name, *_ in {(r.behavior, r.group, 0 if r.group else r.id) for r in agents})
    arenas = len(agents) if solo else math.gcd(*units.values())
    roles = [scene.behaviors[name] for name in sorted(counts) for _ in range(math.ceil(counts[name] / arenas))]
    return Census(roles, agents, set(lives))
