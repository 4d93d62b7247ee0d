"""Which episodes each round plays. It depends on the config and on earlier results, never on timing."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from erl import seeds
from erl.algorithm.side import Side
from erl.config.schema import Config
from erl.episode import Job, Player
from erl.nets.team import TeamNetwork

_TRIAL_SHARE, _LEAST_TRIAL_SHARE = 0.15, 0.02
_MOST_JOBS = 128
_TRIAL_LOAN, _MOST_SAVED = 4, 10  # episodes; each moves the gap between two accounts by about twice its length
EXPLORE, WARM_UP = "explore", "warm-up"


class Assignment(NamedTuple):
    job: Job
    source: str
    """warm-up, explore, trial, population or island."""
    side: int = 0
    who: int | str = 0
    """A population's member, or a trial's challenger or holder."""

    @property
    def account(self) -> str:
        return self.source if self.source in (EXPLORE, WARM_UP) else f"{self.source} {self.side}"


class Schedule:
    """Every source of episodes earns credit at its share of all steps, and the richest plays next."""

    def __init__(self, config: Config, sides: Sequence[Side], actor: TeamNetwork | None, slots: int) -> None:
        self.config, self.sides, self.actor, self.slots = config, sides, actor, slots
        self._credit: dict[str, float] = {}
        self._lengths: dict[str, float] = {}
        self._seeds = 0

    def length(self, account: str) -> float:
        """How long the account's next episode is likely to be."""
        return self._lengths.get(account, self._lengths.get("any", self.config.rollout.round_steps))

    def warm_up(self, steps_left: int, players: tuple[Player | None, ...]) -> list[Assignment]:
        """The jobs of a round of the warm-up, and one more for spare slots."""
        count = math.ceil(min(steps_left, self.config.rollout.round_steps * 5) / self.length(WARM_UP))
        count = min(count, _MOST_JOBS) if WARM_UP in self._lengths else 1
        return [Assignment(self._noisy(players, 0), WARM_UP) for _ in range(max(count, self.slots) + 1)]

    def plan(self, steps: int) -> list[Assignment]:
        shares, round_ = self._shares(steps), list[Assignment]()
        credit, planned = {account: self._credit.get(account, 0.0) for account in shares}, 0.0
        # With no learner waiting for data, a round is a whole generation.
        budget, most = (self.config.rollout.round_steps, _MOST_JOBS) if self.actor else (math.inf, math.inf)
        while credit and (
            len(round_) < self.slots or (planned + self.length("any") / 2 <= budget and len(round_) < most)
        ):
            account = max(credit, key=lambda name: credit[name] + self._haste(name))
            overdrawn = round_ and credit[account] < 0 and self._is_rationed(account)
            bout = [] if overdrawn else self._take(account, steps)
            if not bout and not account.startswith("trial") and self.actor and len(round_) >= self.slots:
                break  # a population that is owed steps must breed first
            if not bout:
                del credit[account]
            cost = len(bout) * self.length(account)
            credit = {name: value + cost * (shares[name] - (name == account)) for name, value in credit.items()}
            round_, planned = round_ + bout, planned + cost
        return round_

    def spare(self, steps: int) -> Job:
        """For slots that have no job: the learner, or without one the champion."""
        return self._noisy(self._explorers(), steps)

    def charge(self, spent: Sequence[tuple[str, int, bool]], steps: int) -> None:
        """Book a round's episodes: each one's account, its steps, and whether it ran to its end."""
        shares = self._shares(steps)
        credit = {account: self._credit.get(account, 0.0) for account in shares}
        for account, length, whole in spent:
            for name in (account, "any") if whole else ():
                self._lengths[name] = max(1.0, 0.7 * self._lengths.get(name, length) + 0.3 * length)
            if account in credit:
                credit = {name: value + length * (shares[name] - (name == account)) for name, value in credit.items()}
        # Only differences matter, and trials that have nothing to do may not save up without end.
        level = credit.get(EXPLORE, max(value for name, value in credit.items() if not name.startswith("trial")))
        most = {name: 3 * self.length(name) if name.startswith("trial") else math.inf for name in credit}
        self._credit = {name: min(value - level, most[name]) for name, value in credit.items()}

    def _shares(self, steps: int) -> dict[str, float]:
        shares: dict[str, float] = {}
        for side in self.sides:
            own = side.shares(steps)
            own["trial"] = min(
                _TRIAL_SHARE, max(_LEAST_TRIAL_SHARE, (1 - sum(own.values())) / (2 if self.actor else 1))
            )
            if side.config.trial_share != "auto":
                own["trial"] = max(_LEAST_TRIAL_SHARE, side.config.trial_share)
            shares |= {f"{source} {side.index}": share / len(self.sides) for source, share in own.items()}
        shares = {EXPLORE: max(0.0, 1 - sum(shares.values())) if self.actor else 0.0} | shares
        return {account: share / sum(shares.values()) for account, share in shares.items() if share > 1e-9}

    def _haste(self, account: str) -> float:
        """Credit to lend or hold back, so that work on a snapshot of the learner is done before it goes stale.

        A trial that has begun may borrow, and the population saves up for a generation before it breeds one.
        """
        if account == EXPLORE or self.actor is None:
            return 0.0
        source, side = self._split(account)
        if source == "trial":
            return 2 * _TRIAL_LOAN * self.length("any") * (side.champion.challenger is not None)
        saving = source == "population" and side.config.step_share == "auto" and side.populations[source].resting
        return -2 * min(side.config.pop_size, _MOST_SAVED) * self.length("any") * saving

    def _is_rationed(self, account: str) -> bool:
        """With no learner, a round holds all the trials that are due, unless they were given a share."""
        return self.actor is None and account.startswith("trial") and self.config.evolution.trial_share != "auto"

    def _split(self, account: str) -> tuple[str, Side]:
        source, side = account.split()
        return source, self.sides[int(side)]

    def _take(self, account: str, steps: int) -> list[Assignment]:
        if account == EXPLORE:
            return [Assignment(self._noisy(self._explorers(), steps), EXPLORE)]
        source, side = self._split(account)
        if source == "trial":
            bout, seed = side.champion.next_bout(side.learner_actor(steps)), self._next_seed()
            return [
                Assignment(Job(self._against_champions(side, player), seed), source, side.index, who)
                for who, player in bout
            ]
        if (population := side.populations[source]).resting:
            side.begin(population, steps, self.length(account))
        if (turn := population.next_episode()) is None:
            return []
        member, player, seed = turn
        return [Assignment(Job(self._against_champions(side, player), seed), source, side.index, member)]

    def _explorers(self) -> tuple[Player, ...]:
        return tuple(
            self.actor.player(side.index) if self.actor else side.champion.holder.player for side in self.sides
        )

    def _against_champions(self, side: Side, player: Player) -> tuple[Player, ...]:
        return tuple(player if other is side else other.champion.holder.player for other in self.sides)

    def _noisy(self, players: tuple[Player | None, ...], steps: int) -> Job:
        exploration, seed = self.config.exploration, self._next_seed()
        low, high = exploration.sigma
        return Job(players, seed, (low + (high - low) * seed / 2**31) * exploration.scale.at(steps))

    def _next_seed(self) -> int:
        self._seeds += 1
        return seeds.episode_seed(self.config.seed, "episode", self._seeds)

    def state_dict(self) -> dict[str, Any]:
        return {"credit": self._credit, "lengths": self._lengths, "seeds": self._seeds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._credit, self._lengths, self._seeds = state["credit"], state["lengths"], state["seeds"]
