"""Who meets whom in a game: random play, past champions, fixed opponents or the latest policy. And their ratings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from erl import seeds
from erl.config.schema import SelfPlayConfig
from erl.learners.config import LearnerConfig
from erl.nets.blueprint import Blueprint
from erl.play import FIXED, LATEST, RANDOM, Job, Match, Played, Player, Result, Segment
from erl.state import Saved, Stateful
from erl.training.source import Outcome
from erl.training.turns import turn_to_turn, with_later_rewards

_GROWTH, _FEWEST_STEPS = 0.1, 5000
"""A champion joins the pool each time that the run has grown by this part, and by so many steps."""
_ELO_STEP, _ELO_SCALE = 4.0, 400.0


class Veteran(NamedTuple):
    players: tuple[Player, ...]
    """For each trained side."""
    rating: float


class League(Stateful):
    """With one seat, it hands every job and segment back as it is."""

    rating: Saved[float]
    pool: Saved[dict[int, Veteran]]
    _next_at: Saved[int]

    def __init__(self, config: SelfPlayConfig, blueprint: Blueprint, learner: LearnerConfig) -> None:
        self.learner = learner
        self._config, self._blueprint = config, blueprint
        self.seats = list(blueprint.seats.values())
        self.trained_seats = range(len(self.seats) - len(blueprint.fixed))
        self.is_game = len(self.seats) > 1
        self.rating = 0.0
        """Elo. Random play and fixed opponents stand at 0."""
        self.pool = {}
        """By their numbers, from 1."""
        self._next_at = 0

    def seats_of(self, side: int) -> list[int]:
        return [seat for seat in self.trained_seats if self._blueprint.side_of_seat[seat] == side]

    def trial(self, side: int, player: Player, seed: int, seat: int | None = None, **settings: Any) -> Job:
        """An episode that measures `player`. Its seed decides the seat and the opponent, so all entrants meet alike."""
        if not self.is_game:
            return Job((player,), seed, **settings)
        rng = seeds.generator(seed, "match")
        seat = int(rng.choice(self.seats_of(side))) if seat is None else seat
        return self._seated(Job((), seed, **settings), seat, {side: player}, self._past_opponent(rng))

    def practice(self, job: Job, seed: int) -> Job:
        """The same for a job that explores, with a player for each side. It may meet itself."""
        if not self.is_game:
            return job
        rng = seeds.generator(seed, "match")
        seat = int(rng.choice(self.trained_seats))
        latest = self.learner.games_against_itself if self._config.latest == "auto" else self._config.latest
        meets_itself = len(self.trained_seats) > 1 and (not self.pool or rng.random() < latest)
        opponent = LATEST if meets_itself else self._past_opponent(rng)
        return self._seated(job, seat, dict(enumerate(job.players)), opponent)

    def _past_opponent(self, rng: np.random.Generator) -> int:
        if len(self.trained_seats) == 1:
            return FIXED
        is_random, place = rng.random() < 0.5, rng.integers(2**31)
        numbers = sorted(self.pool, key=lambda number: number % self._config.pool)  # a newcomer moves no other
        return RANDOM if is_random or not numbers else numbers[place % len(numbers)]

    def _seated(self, job: Job, seat: int, own: dict[int, Player | None], opponent: int) -> Job:
        others = own if opponent == LATEST else dict(enumerate(self.pool[opponent].players)) if opponent > 0 else {}
        players: list[Player | None] = [None] * len(self.seats)
        for place in self.trained_seats:
            players[place] = (own if place == seat else others).get(self._blueprint.side_of_seat[place])
        return replace(job, players=tuple(players), match=Match(self.seats[seat], opponent))

    def to_learn_from(self, job: Job, played: Played) -> Played:
        """With each agent's turns joined up. An opponent's steps show another policy, so most learners get none."""
        segment = played.segment if self._blueprint.spec.turn_based else with_later_rewards(played.segment)
        if job.match is not None:
            takes_all = self.learner.learns_from_any_player or job.match.opponent == LATEST
            segment = self._only(self._blueprint.trained_agents if takes_all else job.match.agents, segment)
        if self._blueprint.spec.turn_based:
            segment = turn_to_turn(segment, has_ended=any(result.complete for result in played.results))
        return played._replace(segment=segment)

    def _only(self, agents: Sequence[int], segment: Segment) -> Segment:
        widths = [agent.action for agent in self._blueprint.spec.agents]
        is_kept = np.zeros(len(widths), bool)
        is_kept[list(agents)] = True
        action = segment.action * is_kept.repeat(widths)
        return replace(segment, action=action, acting=segment.acting & is_kept, terminated=segment.terminated & is_kept)

    def scores(self, match: Match, game: Result) -> list[float]:
        """Against each other seat: 1 if the match's own earned more, 0.5 if as much, and else 0."""
        others = [game.return_of(seat) for seat in self.seats if seat != match.agents]
        return [float(np.sign(game.return_of(match.agents) - other) + 1) / 2 for other in others]

    def rate(self, outcomes: Iterable[Outcome]) -> None:
        """Game by game (Elo, 1978), and seat against seat. A past champion keeps the rating that it joined with."""
        for request, played, _ in outcomes:
            match = request.job.match
            if match is None or match.opponent == LATEST or (match.opponent > 0 and match.opponent not in self.pool):
                continue
            theirs = self.pool[match.opponent].rating if match.opponent > 0 else 0.0
            for game in played.results:
                if game.complete:
                    expected = 1 / (1 + 10 ** ((theirs - self.rating) / _ELO_SCALE))
                    self.rating += _ELO_STEP * (fmean(self.scores(match, game)) - expected)

    def is_open(self, steps: int) -> bool:
        """Whether a champion is due to join."""
        return len(self.trained_seats) > 1 and steps >= self._next_at

    def admit(self, champions: tuple[Player, ...], steps: int) -> None:
        number = max(self.pool, default=0) + 1
        self.pool[number] = Veteran(champions, self.rating)
        self.pool.pop(number - self._config.pool, None)
        self._next_at = steps + max(_FEWEST_STEPS, int(_GROWTH * steps))
