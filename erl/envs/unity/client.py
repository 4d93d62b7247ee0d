"""A player or the Editor as a `Scene`: the handshake, the exchanges, and what can go wrong with them."""

import logging
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from erl.envs.unity import messages
from erl.envs.unity.behavior import Action, Behavior, Record
from erl.envs.unity.config import Parameters, UnityConfig
from erl.envs.unity.decoding import float_order, read_behavior, read_record
from erl.envs.unity.link import Link, Refused
from erl.envs.unity.player import PlayerProcess, find_executable
from erl.envs.unity.side_channels import Stats, parameter_frames, settings_frames
from erl.errors import EnvClosed, EnvCrashed, ErlError
from erl.settings import checked
from erl.system.processes import describe_exit

log = logging.getLogger(__name__)

_TRAINER_VERSION = "0.25.0"
"""What the scene is told that it talks to. Packages 1.x refuse any later one."""
PROTOCOL, EDITOR = "1.5.0", "editor"
_EDITOR_PORT, _BASE_PORT, _TIMEOUT = 5004, 5005, 60.0
_OK, _LEAVING, _RESET = 200, 400, 1
_WAITING = (
    "Waiting for the Unity Editor on port %s. Press Play there. "
    "If it doesn't connect and you use an HTTP proxy, start the Editor with localhost in no_proxy."
)


class Client:
    def __init__(
        self,
        path: str,
        config: UnityConfig,
        graphics: bool,
        seed: int = 0,
        worker: int = 0,
        log_folder: Path | None = None,
    ) -> None:
        executable = None if path == EDITOR else find_executable(path)
        self.timeout = (_TIMEOUT if executable else None) if config.timeout is None else config.timeout or None
        self.behaviors: dict[str, Behavior] = {}
        self._config, self._stats, self._brains = config, Stats(), dict[str, Any]()
        self._asking: dict[str, list[Record]] = {}
        self._settings = settings_frames(config, seed := (seed + worker) % 2**31)
        self._seed = seed
        self._player: PlayerProcess | None = None
        self._broken, self._graphics = False, graphics
        fixed = config.port or (None if config.worker_id is None else _BASE_PORT + config.worker_id)
        port = (fixed + worker if fixed else 0) if executable else config.port or _EDITOR_PORT
        farewell = messages.new("Message", header={"status": _LEAVING}).SerializeToString()
        self._link = Link(port, int(config.max_message_mb * 1e6), farewell)
        try:
            if executable is None:
                log.info(_WAITING, self._link.port)
            else:
                headless = [] if graphics else ["-nographics", "-batchmode"]
                arguments = ["--mlagents-port", str(self._link.port), *headless, *config.args]
                self._player = PlayerProcess(executable, arguments, log_folder, worker)
            self._shake_hands(seed)
        except BaseException:
            self.close()
            raise

    @property
    def description(self) -> str:
        player = "a player with graphics" if self._graphics else "a player without graphics"
        return f"{player if self._player else 'the Editor'}, package {self._package}, protocol {self._protocol}"

    def reset(self) -> list[Record]:
        message, self._settings = {"command": _RESET, "side_channel": self._settings}, b""
        return self._exchange(messages.new("Message", header={"status": _OK}, input={"step": message}))

    def step(self, actions: Mapping[int, Action]) -> list[Record]:
        message = messages.new("Message")
        message.header.status, step = _OK, message.input.step
        step.SetInParent()  # Unity needs it even when empty
        step.side_channel, self._settings = self._settings, b""
        for name, records in self._asking.items():  # by position: one for each agent that asked, in its order
            add = step.behaviors.add(name=name).actions.each.add
            for record in records:
                continuous, discrete = actions.get(record.id) or self.behaviors[name].idle(record)
                if self._legacy:
                    add(legacy=np.concatenate([continuous, discrete], dtype="<f4").tobytes())
                else:
                    add(continuous=continuous.astype("<f4", copy=False).tobytes(), discrete=discrete)
        return self._exchange(message)

    def set_parameters(self, values: Mapping[str, Any], only_check: bool) -> None:
        frames = parameter_frames(checked(values, Parameters, "a lesson for Unity"), self._seed)
        self._settings += b"" if only_check else frames

    def take_stats(self) -> dict[str, float]:
        return self._stats.take()

    def close(self) -> None:
        self._link.close()
        if self._player is not None:
            player, self._player = self._player, None
            player.stop(grace=0 if self._broken else 2)

    def _shake_hands(self, seed: int) -> None:
        hello = self._receive().output.hello
        self._package, self._protocol, version = hello.package, hello.protocol, hello.protocol.split(".")
        self._order = float_order(hello.package, self._config.image_order)
        if version[0] != PROTOCOL[0] or not "".join(version[1:2]).isdigit():
            problem = f"speaks protocol {hello.protocol or '?'} (package {hello.package or '?'}), and erl speaks 1.x"
            raise ErlError(
                self._report(f"{problem}. Use the package com.unity.ml-agents 1.0 or later, with protocol 1.")
            )
        if hello.package.startswith(("0.", "1.")):
            log.warning(
                "The scene has package %s. It trains, but loading policy.onnx needs com.unity.ml-agents 2.0 or later.",
                hello.package,
            )
        self._legacy = int(version[1]) < 3
        capabilities = dict.fromkeys(("base", "png_stacks", "mapping", "hybrid", "variable", "groups"), True)
        ours = {
            "seed": seed,
            "protocol": PROTOCOL,
            "package": _TRAINER_VERSION,
            "capabilities": capabilities,
            "areas": self._config.areas,
        }
        self._link.reply(messages.new("Message", header={"status": _OK}, input={"hello": ours}).SerializeToString())
        self._receive()

    def _exchange(self, message: Any) -> list[Record]:
        self._link.reply(message.SerializeToString())
        output, records, self._asking = self._receive().output, [], {}
        self._brains.update((brain.name, brain) for brain in output.hello.brains)
        self._stats.read(output.step.side_channel)
        for entry in output.step.behaviors:
            name, agents = entry.name, entry.agents.each
            if agents and name not in self.behaviors and name in self._brains:
                self.behaviors[name] = read_behavior(self._brains[name], agents[0], self._package, self._config.sensors)
            if behavior := self.behaviors.get(name):
                records += (own := [read_record(behavior, agent, self._order) for agent in agents])
                if asking := [record for record in own if not record.done]:
                    self._asking[name] = asking
        return records

    def _receive(self) -> Any:
        deadline = time.monotonic() + (self.timeout or math.inf)
        try:
            while (data := self._link.receive(0.1)) is None:
                self._check_alive(deadline)
            message = messages.new("Message", data)
        except Refused:
            time.sleep(0.2)
            if self._player is not None and (self._player.status or 0) < 0:  # killed halfway through a call
                self._check_alive(deadline)
            limit = f"{self._config.max_message_mb:g} MB"
            raise ErlError(
                self._report(f"sent a message over the limit of {limit}. Raise env_kwargs.max_message_mb.")
            ) from None
        except messages.DecodeError:
            raise ErlError(self._report("sent a message that is not of the ML-Agents protocol.")) from None
        if message.header.status != _OK:
            self.close()
            raise EnvClosed("Unity was stopped.")
        return message

    def _check_alive(self, deadline: float) -> None:
        if self._player is not None and (status := self._player.status) is not None:
            raise EnvCrashed(self._report(f"{describe_exit(status)}."))
        if time.monotonic() > deadline:
            advice = "Check that the scene has an agent whose Behavior Type is Default, or raise env_kwargs.timeout."
            raise EnvCrashed(self._report(f"did not answer for {self.timeout:g} seconds. {advice}"))

    def _report(self, problem: str) -> str:
        self._broken = True
        return f"the Unity player {problem}{self._player.log_tail()}" if self._player else f"the Unity Editor {problem}"
