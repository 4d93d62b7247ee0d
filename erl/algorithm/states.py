"""The states that operators work on, read from the shared replay by id."""

import numpy as np
import torch
from torch import Tensor

from erl.algorithm.population import Ranges
from erl.nets.team import Percepts, TeamNetwork
from erl.replay import Replay

_RECENT, _ENCODED_AT_ONCE = 8000, 1024


class States:
    def __init__(self, replay: Replay, network: TeamNetwork) -> None:
        self.replay, self.network = replay, network

    @torch.no_grad()
    def __call__(self, memories: list[list[Ranges]], count: int, rng: np.random.Generator) -> Tensor:
        """[children, count, features + mask], with an equal part from each of a child's parents' memories."""
        ids = [
            np.concatenate([self._draw(ranges, -(-count // len(parents)), rng) for ranges in parents])[:count]
            for parents in memories
        ]
        rows = torch.from_numpy(np.concatenate(ids)).to(self.replay.device) % self.replay.size
        blueprint = self.network.blueprint
        pieces = rows.split(_ENCODED_AT_ONCE if blueprint.beyond_kernels else len(rows))
        features = torch.cat(
            [self.network.features(Percepts(*self.replay.window(piece, blueprint.window))) for piece in pieces]
        )
        return torch.cat([features, self.replay.columns["mask"][rows]], dim=1).unflatten(0, (len(memories), count))

    def _draw(self, ranges: Ranges, count: int, rng: np.random.Generator) -> np.ndarray:
        """Where the replay has dropped all of an actor's states, anyone's recent ones stand in."""
        oldest, newest = self.replay.oldest, self.replay.next_id
        held = [(max(start, oldest), stop) for start, stop in ranges if stop > oldest]
        ids = np.concatenate([np.arange(*span) for span in held or [(max(oldest, newest - _RECENT), newest)]])
        return rng.choice(ids, count, replace=len(ids) < count)
