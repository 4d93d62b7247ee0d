"""A learner in training: how many updates are due, what becomes of it when it diverges, and what it offers others."""

import logging
import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from erl.algorithm import ranges
from erl.algorithm.champion import Contender
from erl.config.schema import Config
from erl.episode import Episode, Player
from erl.errors import ErlError
from erl.learners.experience import Experience
from erl.learners.learner import BURST, Learner
from erl.nets.rescaling import in_scales
from erl.replay import Replay

log = logging.getLogger(__name__)
_MOST_RESTARTS = 3
_RECENT_STEPS, _FEWEST_RECENT, _MOST_RECENT = 2000, 3, 100  # steps; episodes
_ADVICE = "Lower its learning rates, such as learner.critic_lr and learner.actor_lr, or set learner.gradient_clip."


class Learning:
    def __init__(self, learner: Learner, replay: Replay, config: Config) -> None:
        self.learner = learner
        self.updates = 0
        self.restarts = 0
        self.figures: dict[str, float] = {"critic_loss": math.nan}
        """Those of the latest update."""
        self.memory = ranges.NONE
        """Ids in the replay of the learner's latest states."""
        self._recent: list[list[float]] = []  # the steps and the return of its latest exploring episodes
        self._config = config
        self._experience = Experience(replay, learner.network, config.learner.gamma, config.seed)

    @property
    def given_up(self) -> bool:
        return self.restarts > _MOST_RESTARTS

    def begin(self) -> None:
        """The warm-up has ended."""
        self.learner.begin(self._experience)

    def update(self, steps: int) -> bool:
        """Make one burst of the updates that are due after `steps` steps. Returns whether there were any."""
        due = int(steps * self._config.learner.updates_per_step) - self.updates
        if due <= 0 or self.given_up:
            return False
        count = min(due, BURST)
        self._experience.steps = steps
        self.figures |= self.learner.update(self._experience, count)
        self.updates += count
        return True

    def observe(self, episodes: Sequence[Episode]) -> None:
        """The learner's exploring episodes of a round."""
        self.learner.observe(episodes)
        self._recent += [[episode.steps, float(episode.reward.sum())] for episode in episodes if episode.complete]
        del self._recent[:-_MOST_RECENT]
        while len(self._recent) > _FEWEST_RECENT and sum(steps for steps, _ in self._recent[1:]) >= _RECENT_STEPS:
            del self._recent[0]

    def remember(self, ids: Sequence[tuple[int, int]]) -> None:
        self.memory = ranges.extended(self.memory, ids, self._config.evolution.memory)

    def contender(self, side: int, steps: int) -> Contender:
        """It claims the returns of its recent exploring episodes, unless those were against itself."""
        has_claim = len(self._recent) >= _FEWEST_RECENT and len(self.learner.blueprint.sides) == 1
        claims = [result for _, result in self._recent] if has_claim else []
        return Contender(self.learner.averaged.player(side), "learner", [f"the learner at step {steps}"], claims=claims)

    def improve(self, side: int, genomes: Tensor, since: int, steps: int) -> Tensor:
        """Genomes [P, D] after as many gradient steps as the learner's actor took from step `since` to `steps`."""
        self._experience.steps = steps
        updates = (steps - since) * self._config.learner.updates_per_step
        return self.learner.improve(side, genomes, self._experience, updates)

    def start_from(self, players: Sequence[Player], steps: int) -> None:
        """Take a trained actor at step `steps`. It rests for a warm-up's length, while its new critic learns."""
        network = self.learner.network
        players = [in_scales(player, network.blueprint, k, network.normaliser) for k, player in enumerate(players)]
        self._recent = []
        self.learner.restart(players, self.restarts, rest_until=steps + self._config.exploration.warmup_steps)

    def mend(self, champions: Sequence[Player], steps: int) -> None:
        """A diverged learner never plays and is never injected: it starts again from the champions."""
        if self.given_up or not self.learner.diverged:
            return
        self.restarts += 1
        self.start_from(champions, steps)
        if self.given_up and not self._config.evolution.pop_size:
            raise ErlError(f"the learner diverged {self.restarts} times by step {steps:,}. {_ADVICE}")
        outcome = "Evolution goes on without it" if self.given_up else "It starts again from the champion"
        log.warning("The learner diverged at step %s. %s. %s", f"{steps:,}", outcome, _ADVICE)

    def state_dict(self) -> dict[str, Any]:
        return {
            "learner": self.learner.state_dict(),
            "updates": self.updates,
            "restarts": self.restarts,
            "figures": list(self.figures.items()),
            "memory": self.memory,
            "recent": self._recent,
            "draws": self._experience.draws,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.updates = state["updates"]
        self.restarts = state["restarts"]
        self.figures = dict(state["figures"])
        self.memory = state["memory"]
        self._recent = state["recent"]
        self._experience.draws = state["draws"]
