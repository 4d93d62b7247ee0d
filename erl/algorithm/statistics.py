"""What the warm-up teaches about an env's units and rewards, so that no setting depends on them."""

from typing import Any

import numpy as np

from erl.episode import Episode, Normaliser
from erl.nets.blueprint import Blueprint


class Statistics:
    """Agents that share an actor share their statistics, so that its inputs mean one thing."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._spec, self._actor_of = blueprint.spec, blueprint.actor_of
        self._counts = [0] * len(blueprint.actors)
        # For each actor and feature: the mean, the sum of squared deviations, the least, the greatest, the zeros.
        self._moments = [np.tile([[0], [0], [np.inf], [-np.inf], [0]], agent.vector) for agent in blueprint.actors]
        self._rewards, self._reward_squares = 0, 0.0
        self._terminations = self._unpaid = 0

    def add(self, episode: Episode) -> None:
        for agent, (actor, columns) in enumerate(zip(self._actor_of, self._spec.vector_columns, strict=True)):
            rows = episode.vector[:-1][episode.acting[:, agent], columns].astype(np.float64)
            if len(rows):
                (mean, squares, low, high, zeros), before = self._moments[actor], self._counts[actor]
                gap, part = rows.mean(axis=0) - mean, len(rows) / (before + len(rows))
                squares = squares + rows.var(axis=0) * len(rows) + gap**2 * before * part
                extremes = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
                self._moments[actor] = np.stack(
                    [mean + gap * part, squares, *extremes, zeros + (rows == 0).sum(axis=0)]
                )
                self._counts[actor] += len(rows)
        self._terminations += int(episode.terminated.sum())
        self._unpaid += int((episode.reward[episode.acting] == 0).sum())
        self.add_rewards(episode)

    def add_rewards(self, episode: Episode) -> None:
        self._rewards += int(episode.acting.sum())
        self._reward_squares += float(np.square(episode.reward[episode.acting]).sum())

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

    def reward_scale(self) -> float | None:
        """One over the rewards' root mean square. None while every reward has been zero."""
        return float((self._rewards / self._reward_squares) ** 0.5) if self._reward_squares else None

    def outcomes_come_late(self) -> bool:
        """Whether there is news to carry back many steps: a termination, a rare reward, or another agent's answer."""
        return self._terminations > 0 or self._unpaid > sum(self._counts) / 2 or len(self._actor_of) > 1

    def state_dict(self) -> dict[str, Any]:
        state = {"counts": self._counts, "moments": self._moments, "rewards": [self._rewards, self._reward_squares]}
        return state | {"outcomes": [self._terminations, self._unpaid]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._counts, self._moments = state["counts"], state["moments"]
        self._rewards, self._reward_squares = state["rewards"]
        self._terminations, self._unpaid = state.get("outcomes", (0, 0))
