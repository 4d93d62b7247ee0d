"""The replay memory as a learner sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from erl import seeds
from erl.errors import ErlError
from erl.nets.team import Observations, TeamNetwork, normalise
from erl.replay import Replay
from erl.settings import Positive, checked

_FLOATS_AT_ONCE = 2**24
"""Of observations, when many rows are encoded. Images would not all fit."""


def observations_at(team: TeamNetwork, replay: Replay, rows: Tensor) -> Observations:
    return team.scaled(Observations(*replay.window(rows, team.blueprint.window)))


class RowRuns(NamedTuple):
    """The runs of rows over which a memory is rebuilt for a batch of S sequences."""

    starts: Tensor  # [S]
    length: int


def features_at(team: TeamNetwork, replay: Replay, rows: Tensor, context: RowRuns | None = None) -> Tensor:
    """[B, features]: the stored observations, scaled and encoded. Without a `context`, each row has its own."""
    if team.blueprint.window == 1 and not team.blueprint.has_encoder:
        return normalise(replay.columns["vector"][rows], team.shift, team.scale)
    starts, length = context or (None, team.blueprint.window)
    return team.features(Observations(*replay.window(rows, length, starts)))


@torch.no_grad()
def features_in_parts(team: TeamNetwork, replay: Replay, rows: Tensor) -> Tensor:
    at_once = max(1, _FLOATS_AT_ONCE // (team.blueprint.window * (team.spec.vector + team.spec.pixels)))
    return torch.cat([features_at(team, replay, part) for part in rows.split(at_once)])


def actions_at(replay: Replay, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The actions, and their masks: both [B, action]. A continuous value is always allowed."""
    action, mask = replay.columns["action"][rows], replay.columns["mask"][rows]
    return action, mask if mask.shape[1] else torch.ones_like(action, dtype=torch.bool)


@dataclass
class Sample:
    """B steps. A team is one agent here: its features and actions lie side by side, and its rewards are summed."""

    states: Tensor  # [B, n]: normalised and encoded, as the actor takes them
    actions: Tensor  # [B, m]: in [-1, 1], then one-hot choices
    rewards: Tensor  # [B]: in the env's own units, and discounted over up to n steps
    discounts: Tensor  # [B]: 0 after a termination, else gamma to the power of those steps
    next_states: Tensor  # [B, n]
    masks: Tensor  # [B, m] bool
    next_masks: Tensor  # [B, m] bool
    weights: Tensor  # [B]: importance weights, which are 1 without priorities
    ids: Tensor  # [B] int64
    ends: Tensor  # [B] bool: the stored episode, or stretch of one, has no later step
    observations: Observations
    next_observations: Observations
    """What the encoder makes `states` and `next_states` of."""

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.states, self.actions, self.rewards, self.discounts, self.next_states))


class Experience:
    def __init__(self, memory: Replay, network: TeamNetwork, gamma: float, seed: int) -> None:
        self.memory = memory
        """The rows themselves."""
        self.gamma = gamma
        self.steps = 0
        """How many steps count for the learner so far, for schedules."""
        self.draws = 0
        """How many samples have been drawn. With the seed, it fixes the next."""
        self.has_updated_priorities = False
        self._network = network
        self._seed = seed

    def __len__(self) -> int:
        """How many steps are stored."""
        return len(self.memory)

    def sample(self, size: int, n_step: int = 1) -> Sample:
        """`size` steps with replacement, uniformly or by priority. Returns stop early where an episode does."""
        if not len(self):
            raise ErlError("the replay memory is still empty. Play a round before you sample from it.")
        if type(n_step) is not int or n_step < 1:  # `checked` is too slow to ask at every update
            n_step = checked(n_step, Positive, "n_step")
        self.draws += 1
        uniform = torch.from_numpy(seeds.generator(self._seed, "sample", self.draws).random(size))
        rows, weights = self.memory.draw(uniform.to(self.memory.device), 0, self.memory.config.beta.at(self.steps))
        return self._gather(rows, weights, n_step)

    def read(self, ids: np.ndarray) -> Sample:
        """The steps with those ids, in their order."""
        rows = torch.from_numpy(ids).to(self.memory.device) % self.memory.size
        return self._gather(rows, torch.ones(len(rows), device=rows.device), n_step=1)

    def update_priorities(self, ids: Tensor, errors: Tensor) -> None:
        """From the TD errors [B] of the steps with those ids [B]. Without `--per` it does nothing."""
        memory = self.memory
        ids, errors = (torch.as_tensor(given).detach().to(memory.device).reshape(-1) for given in (ids, errors))
        if len(ids) != len(errors):
            raise ErlError(
                f"update_priorities got {len(ids)} ids and {len(errors)} errors. Give one error for each id."
            )
        self.has_updated_priorities = True
        if (is_stored := (ids >= memory.oldest) & (ids < memory.next_id)).any():
            memory.prioritize(ids[is_stored] % memory.size, errors[is_stored].float())

    @torch.no_grad()
    def _gather(self, rows: Tensor, weights: Tensor, n_step: int) -> Sample:
        memory, network = self.memory, self._network
        steps = memory.transitions(rows, n_step, self.gamma)
        observations, next_observations = (observations_at(network, memory, at) for at in (rows, steps.next_rows))
        return Sample(
            states=network.encode(observations),
            actions=steps.action,
            rewards=steps.reward.sum(dim=1),
            discounts=steps.discount.amax(dim=1),
            next_states=network.encode(next_observations),
            masks=actions_at(memory, rows)[1],
            next_masks=actions_at(memory, steps.next_rows)[1],
            weights=weights,
            ids=memory.oldest + (rows - memory.oldest_row) % memory.size,
            ends=~memory.columns["remaining"][steps.next_rows].any(dim=1),
            observations=observations,
            next_observations=next_observations,
        )
