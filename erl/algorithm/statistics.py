"""What the warm-up teaches about an env's units and rewards, so that no setting depends on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from erl.episode import Episode, Normaliser
from erl.nets.blueprint import Blueprint


class WarmUpScales:
    """Fixes the observations' statistics as the warm-up ends, and the reward scale once there is any reward.

    Agents that share an actor share their statistics, so that its inputs mean one thing.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self._spec = blueprint.spec
        self._actor_of = blueprint.actor_of
        self._warming_up = True
        self._counts = [0] * len(blueprint.actors)
        # For each actor and feature: the mean, the sum of squared deviations, the least, the greatest, the zeros.
        self._moments = [np.tile([[0], [0], [np.inf], [-np.inf], [0]], agent.vector) for agent in blueprint.actors]
        self._rewards = 0
        self._reward_squares = 0.0

    def add(self, episodes: Sequence[Episode]) -> None:
        if self._warming_up:
            for episode in episodes:
                self._add_observations(episode)
        if self._warming_up or not self._reward_squares:
            for episode in episodes:
                self._rewards += int(episode.acting.sum())
                self._reward_squares += float(np.square(episode.reward[episode.acting]).sum())

    def end_warm_up(self) -> None:
        self._warming_up = False

    def _add_observations(self, episode: Episode) -> None:
        for agent, (actor, columns) in enumerate(zip(self._actor_of, self._spec.vector_columns, strict=True)):
            rows = episode.vector[:-1][episode.acting[:, agent], columns].astype(np.float64)
            if not len(rows):
                continue
            mean, squares, low, high, zeros = self._moments[actor]
            before = self._counts[actor]
            gap = rows.mean(axis=0) - mean
            part = len(rows) / (before + len(rows))
            self._moments[actor] = np.stack(
                [
                    mean + gap * part,
                    squares + rows.var(axis=0) * len(rows) + gap**2 * before * part,
                    np.minimum(low, rows.min(axis=0)),
                    np.maximum(high, rows.max(axis=0)),
                    zeros + (rows == 0).sum(axis=0),
                ]
            )
            self._counts[actor] += len(rows)

    def normaliser(self) -> Normaliser:
        """Standardises each feature. A rare one's spikes stay within 10, and a constant one keeps its own size.

        One that lies around zero is not shifted, which would cost a symmetric actor its symmetry.
        Features that are mostly zero, such as contact forces, share one feature's variance: many would drown the rest.
        """
        each = []
        for actor in self._actor_of:
            (mean, squares, low, high, zeros), count = self._moments[actor], max(1, self._counts[actor])
            spread, sparse = np.maximum(np.sqrt(squares / count), (high - low) / 10), zeros > count / 2
            spread = np.where(high > low, np.maximum(spread, 1e-37), np.maximum(np.abs(mean), 1))
            shift = np.where(np.abs(mean) < np.sqrt(squares / count), 0, mean)
            each.append([shift, 1 / np.where(sparse, spread * np.sqrt(max(1, sparse.sum())), spread)])
        return Normaliser(*np.concatenate(each, axis=1).astype(np.float32))

    def reward_scale(self) -> float:
        """One over the rewards' root mean square; 1 while every reward has been zero."""
        return float((self._rewards / self._reward_squares) ** 0.5) if self._reward_squares else 1.0

    def state_dict(self) -> dict[str, Any]:
        return {
            "warming_up": self._warming_up,
            "counts": self._counts,
            "moments": self._moments,
            "rewards": [self._rewards, self._reward_squares],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._warming_up = state["warming_up"]
        self._counts = state["counts"]
        self._moments = state["moments"]
        self._rewards, self._reward_squares = state["rewards"]
