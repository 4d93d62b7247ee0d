"""A learner in training: how many updates are due, what becomes of it when it diverges, and what it offers others."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from erl.algorithm import ranges
from erl.algorithm.champion import Contender
from erl.algorithm.source import Outcome
from erl.config.schema import Config
from erl.episode import Player
from erl.errors import ErlError
from erl.learners.experience import Experience
from erl.learners.learner import BURST, Learner, Played
from erl.nets.rescaling import in_scales
from erl.replay import Replay

log = logging.getLogger(__name__)
_MOST_RESTARTS = 3
_IMAGE_BURST = 2  # updates on images are slow, and a stop must not wait for many
_TRIALS_TO_YIELD = 3  # episodes
_RECENT_STEPS, _FEWEST_RECENT, _MOST_RECENT = 2000, 3, 100  # steps; episodes
_ADVICE = "Lower its learning rates, such as learner.critic_lr and learner.actor_lr, or set learner.gradient_clip."


class Learning:
    def __init__(self, learner: Learner, replay: Replay, config: Config) -> None:
        self.learner = learner
        self.updates = 0
        self.restarts = 0
        self.idle_steps = 0.0
        """Steps for which no updates are made, since the learner was not gaining."""
        self.figures: dict[str, float] = {"critic_loss": math.nan}
        """Those of the latest update."""
        self.memory = ranges.NONE
        """Ids in the replay of the learner's latest states."""
        self._recent: list[list[float]] = []  # the steps and the return of its latest exploring episodes
        self._tried: list[float] = []  # its latest returns in trials
        self._config = config
        self._experience = Experience(replay, learner.network, config.learner.gamma, config.seed)

    @property
    def given_up(self) -> bool:
        return self.restarts > _MOST_RESTARTS

    @property
    def can_improve(self) -> bool:
        return self._config.learner.updates_per_step > 0 and not self.given_up

    @property
    def returns_tie(self) -> bool:
        """Whether half of its recent exploring episodes or more have one and the same return."""
        returns = [result for _, result in self._recent]
        return len(returns) >= _FEWEST_RECENT and 2 * max(map(returns.count, returns)) >= len(returns)

    def begin(self) -> None:
        """The warm-up has ended."""
        self.learner.begin(self._experience)

    def update(self, steps: int) -> bool:
        """Make one burst of the updates that are due after `steps` steps. Returns whether there were any."""
        due = self.learner.due(int((steps - self.idle_steps) * self._config.learner.updates_per_step) - self.updates)
        if due <= 0 or self.given_up:
            return False
        count = min(due, _IMAGE_BURST if self.learner.blueprint.spec.pixels else BURST)
        self._experience.steps = steps
        self.figures |= self.learner.update(self._experience, count)
        self.updates += count
        return True

    def observe(self, outcomes: Sequence[Outcome], steps: int) -> None:
        """Show the learner those of a round's episodes that were sampled in its own way."""
        played = [
            Played(request.job, (first + start, first + stop))
            for request, episode, (first, _), _ in outcomes
            if request.job.sampling is not None
            for start, stop in episode.pieces()
        ]
        if played and self.can_improve:
            self._experience.steps = steps
            lesson = self.learner.observe(played, self._experience)
            self.updates += lesson.updates
            self.figures |= lesson.figures

    def note_trials(self, returns: Sequence[float]) -> None:
        self._tried = [*self._tried, *returns][-_TRIALS_TO_YIELD:]

    def note_returns(self, episodes: Sequence[tuple[int, float]]) -> None:
        """The steps and the return of each of its exploring episodes that has just ended."""
        self._recent += map(list, episodes)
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

    def improver(self, side: int, since: int, now: int) -> Callable[..., Tensor]:
        """Takes gradient steps on genomes [P, D]: by default as many as the actor took from step `since` to `now`."""
        usual = round((now - since) * self._config.learner.updates_per_step / self.learner.actor_period)

        def improve(genomes: Tensor, steps: int = usual) -> Tensor:
            self._experience.steps = now
            return self.learner.improve(side, genomes, self._experience, steps)

        return improve

    def start_from(self, players: Sequence[Player], steps: int) -> None:
        """Take a trained actor at step `steps`. It rests for a warm-up's length, while its new critic learns."""
        network = self.learner.network
        players = [in_scales(player, network.blueprint, k, network.normaliser) for k, player in enumerate(players)]
        self._recent = []
        self._tried = []
        self.learner.restart(players, self.restarts, rest_until=steps + self._config.exploration.warmup_steps)

    def follow(self, champions: Sequence[Contender], steps: int) -> None:
        """A learner that others' episodes don't teach takes over a champion whose every trial beats its latest."""
        champion, *opponents = champions
        if self.learner.learns_from_all or opponents or champion.source == "learner":
            return
        if len(self._tried) == _TRIALS_TO_YIELD and max(self._tried) < min(champion.returns, default=-math.inf):
            self.start_from([champion.player], steps)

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
            "idle_steps": self.idle_steps,
            "figures": list(self.figures.items()),
            "memory": self.memory,
            "recent": self._recent,
            "tried": self._tried,
            "draws": self._experience.draws,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.updates = state["updates"]
        self.restarts = state["restarts"]
        self.idle_steps = state["idle_steps"]
        self.figures = dict(state["figures"])
        self.memory = state["memory"]
        self._recent = state["recent"]
        self._tried = state["tried"]
        self._experience.draws = state["draws"]
