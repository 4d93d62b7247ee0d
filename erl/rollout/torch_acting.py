"""Acting through PyTorch, for the networks that the kernels can't run. All slots act in one batched call."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from erl.envs.base import Row
from erl.episode import Normaliser, Player
from erl.nets.architecture import Architecture
from erl.nets.heads import to_action
from erl.nets.team import TeamActors, TeamNetwork
from erl.rollout.actors import Act


@dataclass(eq=False)
class _Team:
    """The weights and the memory of one episode."""

    genome: Tensor
    encoding: Tensor
    normaliser: Normaliser
    perception_key: int
    """Equal for teams with the same encoders and scales."""
    playing: Tensor  # [action]: false for a random side's columns
    memory: Tensor


class TorchActors:
    def __init__(self, network: TeamNetwork) -> None:
        self.network, self._actors = network, TeamActors(network)
        self._loaded: _Team | None = None
        self._waiting: list[tuple[_Team, Row, np.ndarray, np.ndarray]] = []

    @cached_property
    def _architecture(self) -> Architecture:
        return Architecture(self._actors)

    def start(self, players: Sequence[Player | None]) -> Act:
        network, spec, self._loaded = self.network, self.network.spec, None
        playing = torch.ones(spec.action, dtype=torch.bool)
        for side, (player, agents) in enumerate(zip(players, network.blueprint.sides.values(), strict=True)):
            if player is not None:
                network.load(side, player)
            for agent in agents:
                playing[spec.action_columns[agent]] = player is not None
        normaliser = network.normaliser
        encoders = b"".join(player.encoder.tobytes() if player else b"-" for player in players)
        key = zlib.crc32(encoders + np.array(normaliser).tobytes())
        memory = network.genome.new_zeros(1, network.memory_size)
        team = _Team(
            network.genome.clone(), network.encoding.clone(), normaliser, key, playing.to(memory.device), memory
        )

        def step(t: int, row: Row, noise: np.ndarray, actions: np.ndarray) -> bool:
            if finite := bool(np.isfinite(row.vector).all()):
                actions[t % len(noise)] = np.nan  # until `flush`
                self._waiting.append((team, row, noise[t % len(noise)], actions[t % len(noise)]))
            return finite

        return step

    @torch.no_grad()
    def flush(self) -> None:
        if not self._waiting:
            return
        (teams, rows, noises, actions), self._waiting = zip(*self._waiting, strict=True), []
        network, spec = self.network, self.network.spec
        columns = *zip(*rows, strict=True), noises
        vector, pixels, mask, noise = (
            torch.from_numpy(np.array(column)).to(network.genome.device) for column in columns
        )
        if len(teams) == 1:
            if self._loaded is not teams[0]:
                self._loaded = teams[0]
                network.genome.copy_(teams[0].genome)
                self._see_as(teams[0])
            features, teams[0].memory = network.perceive(vector, pixels, teams[0].memory)
            raw = self._actors(features)
        else:
            features = self._perceive(teams, vector, pixels)
            raw = self._architecture.forward(torch.stack([team.genome for team in teams]), features[:, None])[:, 0]
        raw = raw.nan_to_num() * torch.stack([team.playing for team in teams])
        pairs = zip(spec.agents, spec.action_columns, strict=True)
        chosen = torch.cat([to_action(raw[:, own], agent, mask[:, own], noise[:, own]) for agent, own in pairs], dim=1)
        for action, value in zip(actions, chosen.cpu().numpy(), strict=True):
            np.copyto(action, value, where=np.isnan(action))  # the recorder may have filled some in

    def _see_as(self, team: _Team) -> None:
        self.network.encoding.copy_(team.encoding)
        self.network.normalise_with(team.normaliser)

    def _perceive(self, teams: Sequence[_Team], vector: Tensor, pixels: Tensor) -> Tensor:
        """One pass for each distinct encoder. A whole generation shares one."""
        features, self._loaded = vector.new_empty(len(teams), self.network.blueprint.feature_columns[-1].stop), None
        for key in {team.perception_key for team in teams}:
            own = [k for k, team in enumerate(teams) if team.perception_key == key]
            self._see_as(teams[own[0]])
            features[own], memory = self.network.perceive(
                vector[own], pixels[own], torch.cat([teams[k].memory for k in own])
            )
            for k, row in zip(own, memory.split(1), strict=True):
                teams[k].memory = row
        return features
