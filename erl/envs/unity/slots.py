"""A scene as a slot env. Everything goes by agent id, never by position in a message."""

import functools
import math
import time
from collections.abc import Hashable, Mapping
from pathlib import Path

import numpy as np

from erl.envs.base import Step
from erl.envs.codec import TeamCodec
from erl.envs.unity.arena import Arena, Position
from erl.envs.unity.behavior import Action, Record, Scene
from erl.envs.unity.census import take_census
from erl.envs.unity.config import UnityConfig
from erl.errors import EnvCrashed, ErlError
from erl.specs import EnvSpec

_PATIENCE, _PATIENCE_IN_GAPS = 100, 20
"""An agent has vanished after this many exchanges without it, and this many of the longest gap seen so far."""


class UnitySlots:
    time_limit: int | None = None

    def __init__(self, scene: Scene, behavior: str | None = None, solo: bool = False) -> None:
        self.scene = scene
        try:
            self.roles, agents = take_census(scene, behavior, solo)
            roles = self.roles
            names = [role.name + f"/{k - roles.index(role)}" * (roles.count(role) > 1) for k, role in enumerate(roles)]
            opposed = len({role.team for role in self.roles}) > 1
            specs = (
                role.agent(name, f"team{role.team}" * opposed) for role, name in zip(self.roles, names, strict=True)
            )
            self.spec = EnvSpec(tuple(specs), "dict" if len(names) > 1 else "single", unity=True)
        except BaseException:
            scene.close()
            raise
        self._codec, self._trained = TeamCodec(self.spec), {role.name for role in self.roles}
        self._arenas: list[Arena] = []
        self._placed: dict[int, tuple[Arena, int]] = {}
        self._vanished: dict[int, int] = {}
        self._exchanges, self._longest_gap = 0, 1
        for record in agents:
            self._assign(record).latest = record
        self.slots = len(self._arenas)

    def set_time_limit(self, steps: int) -> None:
        """A scene declares none."""

    def reset(self, seed: int) -> None:
        """Unity takes a seed only as it starts."""
        for arena in self._arenas:
            arena.restart()
        self._vanished.clear()
        self._records = self.scene.reset()

    def recv(self) -> list[Step]:
        deadline = time.monotonic() + (self.scene.timeout or math.inf)
        while not (steps := self._read(self._records)):
            if time.monotonic() > deadline:
                raise EnvCrashed(
                    f"no agent that is being trained asked for a decision in {self.scene.timeout:g} seconds."
                )
            self.send({})
        return steps

    def send(self, actions: Mapping[Hashable, np.ndarray]) -> None:
        chosen: dict[int, Action] = {}
        for arena in self._arenas:
            row = actions.get(arena.slot)
            for position, columns in zip(arena.positions, self.spec.action_columns, strict=True):
                if position.asking:
                    if row is not None and not position.finished and position.agent is not None:
                        chosen[position.agent] = position.behavior.action(row[columns])
                    position.asking = False
        self._records = self.scene.step(chosen)

    def take_stats(self) -> dict[str, float]:
        return self.scene.take_stats()

    def close(self) -> None:
        self.scene.close()

    def _read(self, records: list[Record]) -> list[Step]:
        now = self._exchanges = self._exchanges + 1
        records = [record for record in records if record.behavior in self._trained]
        # Those with positions go first, to show which are free. One id's last word goes before its next first.
        strangers = {record.id for record in records} - self._placed.keys()
        records.sort(key=lambda r: (1, r.group, r.id, not r.done) if r.id in strangers else (0, 0, 0, not r.done))
        for record in records:
            if record.id not in self._placed:
                if record.done:
                    continue
                self._assign(record)
            arena, index = self._placed[record.id]
            position = arena.positions[index]
            if record.id in self._vanished:  # it was only slow, and is in the middle of its episode
                position.latest, position.seen_at = record, self._vanished.pop(record.id)
            if position.latest is not None:
                self._longest_gap = max(self._longest_gap, now - position.seen_at)
            position.seen_at = now
            arena.note(position, record)
        steps, patience = [], max(_PATIENCE, _PATIENCE_IN_GAPS * self._longest_gap)
        for arena in self._arenas:
            for position in arena.positions:
                if position.latest is not None and now - position.seen_at > patience:
                    self._vanished[position.latest.id] = position.seen_at
                    arena.note(position, None)
            own = arena.steps()
            # An arena that opened for a newcomer may lack its team-mates, so it is no place to judge a team.
            whole = (
                len(self.roles) == 1
                or all(position.agent is not None for position in arena.positions)
                or arena.slot < self.slots
            )
            steps += own if whole else [step._replace(first=False) for step in own]
        return steps

    def _assign(self, record: Record) -> Position:
        """A newcomer takes a free position for its behaviour: beside its group if it has one, or else the first."""
        free = [
            (arena, index)
            for arena in self._arenas
            for index, position in enumerate(arena.positions)
            if position.latest is None and position.behavior.name == record.behavior
        ]
        if not free:
            self._arenas.append(Arena(len(self._arenas), self.roles, self._codec))
            return self._assign(record)
        arena, index = max(
            free, key=lambda pair: bool(record.group) and any(s.group == record.group for s in pair[0].positions)
        )
        position = arena.positions[index]
        if position.agent is not None:
            del self._placed[position.agent]
        position.agent, position.group, self._placed[record.id] = record.id, record.group, (arena, index)
        return position


def open_scene(
    path: str, config: UnityConfig, seed: int = 0, worker: int = 0, log_folder: Path | None = None, solo: bool = False
) -> UnitySlots:
    """Launch a player, or wait for the Editor. By default it gets graphics only if it turns out to have cameras."""
    from erl.envs.unity.client import EDITOR, Client  # here: a scene from Unity's own package needs no gRPC of ours

    def launch(graphics: bool) -> UnitySlots:
        start = functools.partial(Client, path, config, graphics, seed, worker, log_folder)
        scene = start()
        try:
            return UnitySlots(scene, config.behavior, solo)
        except EnvCrashed:  # it did connect, so it gets another chance
            return UnitySlots(start(), config.behavior, solo)

    try:
        env = launch(graphics=config.no_graphics is False)
        if config.no_graphics == "auto" and env.spec.pixels and path != EDITOR:
            env.close()
            env = launch(graphics=True)
    except EnvCrashed as error:  # it is the build that is at fault
        raise ErlError(str(error)) from None
    return env
