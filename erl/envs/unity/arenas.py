"""All of a scene's arenas. Everything goes by agent id, never by position in a message."""

import functools
import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from erl.envs.codec.reading import Reading
from erl.envs.codec.team import Codec
from erl.envs.unity.arena import Arena, News, Position, take_census
from erl.envs.unity.behavior import Action, Record, Scene
from erl.envs.unity.config import UnityConfig
from erl.errors import EnvCrashed, ErlError, did_you_mean
from erl.specs import EnvSpec

log = logging.getLogger(__name__)
_PATIENCE, _PATIENCE_IN_GAPS = 100, 20
"""An agent has vanished after this many exchanges without it, and this many of the longest gap seen so far."""
_ON_GRAPHICS = (
    "\nIt was started with graphics, {}. That takes a display, such as xvfb-run's. "
    "If the scene has no cameras, set env_kwargs.no_graphics=true."
)


class Arenas:
    def __init__(
        self, scene: Scene, config: UnityConfig | None = None, solo: bool = False, reading: Reading | None = None
    ) -> None:
        config, reading = config or UnityConfig(), reading or Reading()
        self.scene = scene
        try:
            self.roles, agents, self._met_in_census = take_census(scene, config.behavior, solo)
            _check_sensor_names(scene, config)
            roles = self.roles
            names = [role.name + f"/{k - roles.index(role)}" * (roles.count(role) > 1) for k, role in enumerate(roles)]
            opposed = len({role.team for role in self.roles}) > 1
            specs = (
                role.agent(name, f"team{role.team}" * opposed) for role, name in zip(self.roles, names, strict=True)
            )
            self.spec = reading.laid_out(EnvSpec(tuple(specs), "dict" if len(names) > 1 else "single", unity=True))
        except BaseException:
            scene.close()
            raise
        self._codec, self._trained = Codec(self.spec), {role.name for role in self.roles}
        self._arenas: list[Arena] = []
        self._placed: dict[int, tuple[Arena, int]] = {}
        self._vanished: dict[int, int] = {}
        self._exchanges, self._longest_gap = 0, 1
        for record in agents:
            self._assign(record).latest = record
        self.slots = len(self._arenas)
        has_groups = any(record.group for record in agents)
        self.restarts = solo or (not has_groups if config.restarts == "auto" else config.restarts)
        """Whether a reset starts new games. A group's game belongs to a controller, which needn't listen for one."""
        self._records: list[Record] = []
        for arena in self._arenas:
            arena.restart(fresh=False)

    @property
    def cameras(self) -> list[str]:
        return sorted({sensor.name for role in self.roles for sensor in role.sensors if sensor.kind == "camera"})

    def reset(self) -> None:
        if not self.restarts:
            self._await_new_game()
            return
        for arena in self._arenas:
            arena.restart(fresh=True)
        self._vanished.clear()
        self._records = self.scene.reset()

    def receive(self) -> list[News]:
        deadline = self._deadline()
        while not (steps := self._read()):
            if time.monotonic() > deadline:
                raise EnvCrashed(
                    f"no agent that is being trained asked for a decision in {self.scene.timeout:g} seconds."
                )
            self.send({})
        return steps

    def send(self, actions: Mapping[int, np.ndarray]) -> None:
        chosen: dict[int, Action] = {}
        for arena in self._arenas:
            row = actions.get(arena.slot)
            for position, columns in zip(arena.positions, self.spec.action_columns, strict=True):
                if position.asking:
                    if row is not None and not position.finished and position.agent is not None:
                        chosen[position.agent] = position.behavior.action(row[columns])
                    position.asking = False
        self._records = self.scene.step(chosen)

    def close(self) -> None:
        self.scene.close()

    def _deadline(self) -> float:
        return time.monotonic() + (self.scene.timeout or math.inf)

    def _await_new_game(self) -> None:
        """Idle until some arena stands at the start of a game. Most often the one that ended a round already does."""
        deadline = self._deadline()
        self._abandon_episodes()
        while not any(step.first for step in self.receive()):
            if time.monotonic() > deadline:
                raise ErlError(
                    f"no team's game ended in {self.scene.timeout:g} seconds, and a reset doesn't restart one. Give "
                    "the game a time limit, or raise env_kwargs.timeout. If the scene restarts its games on "
                    "Academy.OnEnvironmentReset, set env_kwargs.restarts=true."
                )
            self.send({})
        self._abandon_episodes()

    def _abandon_episodes(self) -> None:
        for arena in self._arenas:
            arena.abandon()

    def _read(self) -> list[News]:
        """What the records mean that have not been read yet."""
        now = self._exchanges = self._exchanges + 1
        records = [record for record in self._records if record.behavior in self._trained]
        self._records = []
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
        position.fresh = position.fresh or record.id not in self._met_in_census
        return position


def _check_sensor_names(scene: Scene, config: UnityConfig) -> None:
    known = sorted({sensor.name for behavior in scene.behaviors.values() for sensor in behavior.sensors})
    for name in config.sensors:
        if name not in known:
            hint = did_you_mean(name, known)
            raise ErlError(f"the scene has no sensor {name} (env_kwargs.sensors).{hint} It has {', '.join(known)}.")


def open_scene(
    path: str,
    config: UnityConfig,
    seed: int = 0,
    worker: int = 0,
    log_folder: Path | None = None,
    solo: bool = False,
    reading: Reading | None = None,
) -> Arenas:
    """Launch a player, or wait for the Editor. By default it gets graphics only if it turns out to have cameras."""
    from erl.envs.unity.client import EDITOR, Client  # here: a scene from Unity's own package needs no gRPC of ours

    if path == EDITOR and config.time_scale > 100:
        raise ErlError("env_kwargs.time_scale is too high: the Editor takes at most 100. Lower it, or use a player.")
    start = functools.partial(Client, path, config, seed=seed, worker=worker, log_folder=log_folder)
    graphics = config.no_graphics is False or path == EDITOR
    may_add_graphics = config.no_graphics == "auto" and not graphics
    advice = ""
    try:
        scene = start(graphics)
        try:
            env = Arenas(scene, config, solo, reading)
        except EnvCrashed:  # it did connect, so it gets another chance; a camera may crash without graphics
            if may_add_graphics:
                advice = _ON_GRAPHICS.format("since it had failed without them")
            elif not graphics:
                advice = "\nIf its agents have cameras, they need graphics: set env_kwargs.no_graphics=false."
            return Arenas(start(graphics or may_add_graphics), config, solo, reading)
        if env.cameras and may_add_graphics:
            env.close()
            advice = _ON_GRAPHICS.format(f"since {env.cameras[0]} is taken for a camera")
            return Arenas(start(True), config, solo, reading)
    except EnvCrashed as error:  # it is the build that is at fault
        raise ErlError(f"{error}{advice}") from None
    if env.cameras and not graphics:
        log.warning("With env_kwargs.no_graphics=true, %s sees nothing if it is a camera.", env.cameras[0])
    return env
