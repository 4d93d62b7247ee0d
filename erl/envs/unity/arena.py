"""How a scene's agents divide into arenas, and the team's episode that an arena's records make up.

Unity restarts each agent by itself, and can't restart an arena. So an arena's episode lasts until each position has
finished once, and an agent that finishes early idles until then. Unity stops telling it of its group's rewards, so it
gets those that the rest of its group report.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from erl.envs.codec.team import Codec
from erl.envs.interface import Row
from erl.envs.unity.behavior import Behavior, Record, Scene
from erl.errors import ErlError, did_you_mean

_EXCHANGES, _MOST_EXCHANGES = 30, 1000


class News(NamedTuple):
    """What an exchange means for one arena's team."""

    slot: int
    row: Row | None
    """None if its agents have vanished, so that its last action has no outcome."""
    records: list[Record | None]
    acting: bool | np.ndarray = True
    """Who acts on this row: all, or [N]."""
    first: bool = False
    reward: float | np.ndarray = 0.0
    terminated: bool | np.ndarray = False
    done: bool = False
    """The whole team's episode is over."""
    held: np.ndarray | None = None
    """[action]: the columns of agents that are not deciding now, and so go on with their last action."""


@dataclass
class Position:
    behavior: Behavior
    agent: int | None = None
    group: int = 0
    latest: Record | None = None
    """The agent's last record, while it is in an episode of its own."""
    seen_at: int = 0
    asking: bool = False
    fresh: bool = True
    """Its own episode has not moved on without us."""
    playing: bool = False
    """It is part of the arena's episode."""
    finished: bool = False
    reward: float = 0.0
    from_group: float = 0.0
    """What it has had of its group's rewards in the arena's episode."""
    ending: Record | None = None
    """The record with which it finished, until the next step reports it."""
    lost: bool = False


class Arena:
    def __init__(self, slot: int, roles: list[Behavior], codec: Codec) -> None:
        self.slot, self.positions, self._codec, self._running = slot, [Position(role) for role in roles], codec, False
        self._group_returns: dict[int, float] = {}
        """In the arena's episode, as the latest record of each group has it."""

    def restart(self, fresh: bool) -> None:
        """Forget all but who holds which position. `fresh` says that their next records begin their episodes."""
        self.positions[:] = [Position(old.behavior, old.agent, old.group, fresh=fresh) for old in self.positions]
        self._running = False

    def abandon(self) -> None:
        """Drop the team's episode while the game goes on. The next `steps` reports where it stands."""
        for position in self.positions:
            position.playing = position.finished = position.lost = False
            position.reward, position.ending = 0.0, None
        self._running = False

    def note(self, position: Position, record: Record | None) -> None:
        """Take a position's record, or None if its agent has vanished."""
        if position.playing and not position.finished:
            position.reward += record.reward if record else 0.0
            if record is not None and position.group:
                position.from_group += record.group_reward
                self._group_returns[position.group] = position.from_group
            if record is None or record.done:
                position.finished, position.ending, position.lost = True, record, record is None
        going_on = record is not None and not record.done
        position.fresh = not going_on or (position.latest is None and position.fresh)
        position.latest, position.asking = record if going_on else None, going_on

    def steps(self) -> list[News]:
        """What this exchange's records mean for the team."""
        steps, positions = [], self.positions
        if self._running:
            over = all(position.finished for position in positions if position.playing)
            if over or any(position.asking and not position.finished for position in positions):
                steps.append(self._step(first=False, done=over))
            if over:
                self._running = False
                for position in positions:
                    position.playing = position.finished = False
        if not self._running and any(position.asking for position in positions):
            self._running, self._group_returns = True, {}
            fresh = all(position.fresh and (position.asking or position.latest is None) for position in positions)
            steps.append(self._step(first=fresh, done=False))
        return steps

    def _step(self, first: bool, done: bool) -> News:
        positions, codec = self.positions, self._codec
        for position in positions:
            group_return = self._group_returns.get(position.group, 0.0)
            if position.finished:
                position.reward += group_return - position.from_group
            if position.finished or not position.playing:
                position.from_group = group_return
            position.playing = position.playing or (position.asking and not done)
        shown = [
            position.ending if position.finished else position.latest if position.playing else None
            for position in positions
        ]
        rewards = [position.reward for position in positions]
        terminated = [
            position.lost or (position.ending is not None and not position.ending.interrupted) for position in positions
        ]
        for position in positions:
            position.reward, position.ending, position.lost = 0.0, None, False
        if not any(shown):
            return News(self.slot, None, shown, done=True)
        seen: list[Any] = [
            record and position.behavior.observation(record) for position, record in zip(positions, shown, strict=True)
        ]
        infos = [{"action_mask": record and record.allowed} for record in shown]
        row, _ = codec.encode(seen, infos)
        if len(positions) == 1:
            return News(self.slot, row, shown, True, first, rewards[0], terminated[0], done)
        acting = np.array([position.playing and not position.finished for position in positions])
        held = np.repeat(
            acting & [not position.asking for position in positions], [agent.action for agent in codec.spec.agents]
        )
        return News(self.slot, row, shown, acting, first, np.array(rewards), np.array(terminated), done, held)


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
