"""The states that operators work on, read from the shared replay by id."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from erl.learners.experience import features_at
from erl.nets.team import TeamNetwork
from erl.replay import Replay, ranges
from erl.replay.ranges import Ranges

_RECENT, _ENCODED_AT_ONCE = 8000, 1024


class States:
    def __init__(self, replay: Replay, network: TeamNetwork) -> None:
        self.network = network
        """Whose encoder and scales turn stored rows into features."""
        self._replay = replay

    @torch.no_grad()
    def draw(self, families: Sequence[Sequence[Ranges]], count: int, rng: np.random.Generator) -> Tensor:
        """[children, count, features + mask]. A child's family is its parents' memories; each gives an equal part."""
        ids = np.concatenate([self._draw_ids(family or [ranges.NONE], count, rng) for family in families])
        rows = torch.from_numpy(ids).to(self._replay.device) % self._replay.size
        blueprint = self.network.blueprint
        pieces = rows.split(_ENCODED_AT_ONCE if blueprint.beyond_kernels else len(rows))
        features = torch.cat([features_at(self.network, self._replay, piece) for piece in pieces])
        states = torch.cat([features, self._replay.columns["mask"][rows]], dim=1)
        return states.unflatten(0, (len(families), count))

    def _draw_ids(self, family: Sequence[Ranges], count: int, rng: np.random.Generator) -> np.ndarray:
        each = -(-count // len(family))
        parts = []
        for memory in family:
            ids = self._still_stored(memory)
            parts.append(rng.choice(ids, each, replace=len(ids) < each))
        return np.concatenate(parts)[:count]

    def _still_stored(self, memory: Ranges) -> np.ndarray:
        """Where the replay holds none of an actor's states, the latest that it has stand in."""
        oldest, newest = self._replay.oldest, self._replay.next_id
        ids = ranges.ids(memory)
        ids = ids[ids >= oldest]
        return ids if len(ids) else np.arange(max(oldest, newest - _RECENT), newest)
