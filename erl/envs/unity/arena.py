"""One slot of a scene: seats that agents take, and the team's episode that their records make up.

Unity restarts each agent by itself, and can't restart an arena. So an arena's episode lasts until each seat has
finished once, and an agent that finishes early idles until then.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from erl.envs.base import Step
from erl.envs.codec import TeamCodec
from erl.envs.unity.behavior import Behavior, Record


@dataclass
class Seat:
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
    ending: Record | None = None
    """The record with which it finished, until the next step reports it."""
    lost: bool = False


class Arena:
    def __init__(self, slot: int, roles: list[Behavior], codec: TeamCodec) -> None:
        self.slot, self.seats, self._codec, self._running = slot, [Seat(role) for role in roles], codec, False

    def restart(self) -> None:
        """The scene was reset. Agents keep their seats."""
        self.seats[:], self._running = [Seat(seat.behavior, seat.agent, seat.group) for seat in self.seats], False

    def note(self, seat: Seat, record: Record | None) -> None:
        """Take a seat's record, or None if its agent has vanished."""
        if seat.playing and not seat.finished:
            seat.reward += record.reward if record else 0.0
            if record is None or record.done:
                seat.finished, seat.ending, seat.lost = True, record, record is None
        going_on = record is not None and not record.done
        seat.fresh = not going_on or (seat.latest is None and seat.fresh)
        seat.latest, seat.asking = record if going_on else None, going_on

    def steps(self) -> list[Step]:
        """What this exchange's records mean for the team."""
        steps, seats = [], self.seats
        if self._running:
            over = all(seat.finished for seat in seats if seat.playing)
            if over or any(seat.asking and not seat.finished for seat in seats):
                steps.append(self._step(first=False, done=over))
            if over:
                self._running = False
                for seat in seats:
                    seat.playing = seat.finished = False
        if not self._running and any(seat.asking for seat in seats):
            self._running = True
            fresh = all(seat.fresh and (seat.asking or seat.latest is None) for seat in seats)
            steps.append(self._step(first=fresh, done=False))
        return steps

    def _step(self, first: bool, done: bool) -> Step:
        seats, codec = self.seats, self._codec
        for seat in seats:
            seat.playing = seat.playing or (seat.asking and not done)
        shown = [seat.ending if seat.finished else seat.latest if seat.playing else None for seat in seats]
        rewards = [seat.reward for seat in seats]
        terminated = [seat.lost or (seat.ending is not None and not seat.ending.interrupted) for seat in seats]
        for seat in seats:
            seat.reward, seat.ending, seat.lost = 0.0, None, False
        if not any(shown):
            return Step(self.slot, None, {}, done=True)
        seen: list[Any] = [
            record and seat.behavior.observation(record) for seat, record in zip(seats, shown, strict=True)
        ]
        infos = [{"action_mask": record and record.allowed} for record in shown]
        if len(seats) == 1:
            return Step(
                self.slot,
                codec.encode_one(seen[0], infos[0]),
                {"record": shown[0]},
                True,
                first,
                rewards[0],
                terminated[0],
                done,
            )
        acting = np.array([seat.playing and not seat.finished for seat in seats])
        held = np.repeat(acting & [not seat.asking for seat in seats], [agent.action for agent in codec.spec.agents])
        return Step(
            self.slot, codec.encode(seen, infos), {}, acting, first, np.array(rewards), np.array(terminated), done, held
        )
