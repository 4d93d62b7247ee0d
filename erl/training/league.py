"""Who meets whom in a game: random play, past champions, fixed opponents or the latest policy. And their ratings."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from erl import seeds
from erl.config.schema import SelfPlayConfig
from erl.envs.adapters.teams import turn_to_turn
from erl.nets.blueprint import Blueprint
from erl.play import FIXED, LATEST, RANDOM, Episode, Job, Match, Player

_GROWTH, _FEWEST_STEPS = 0.1, 5000
"""A champion joins the pool each time that the run has grown by this part, and by so many steps."""
_ELO_STEP, _ELO_SCALE = 4.0, 400.0


class Veteran(NamedTuple):
    players: tuple[Player, ...]
    """For each trained side."""
    rating: float


class League:
    """With one seat, it hands every job and episode back as it is."""

    def __init__(self, config: SelfPlayConfig, blueprint: Blueprint) -> None:
        self._config, self._blueprint = config, blueprint
        self.seats = list(blueprint.seats.values())
        self.trained_seats = range(len(self.seats) - len(blueprint.fixed))
        self.is_game = len(self.seats) > 1
        self.rating = 0.0
        """Elo. Random play and fixed opponents stand at 0."""
        self.pool: dict[int, Veteran] = {}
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
        meets_itself = len(self.trained_seats) > 1 and (not self.pool or rng.random() < self._config.latest)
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

    def to_learn_from(self, job: Job, episode: Episode, from_any_player: bool) -> Episode:
        """With each agent's turns joined up. An opponent's steps show another policy, so most learners get none."""
        if job.match is not None:
            takes_all = from_any_player or job.match.opponent == LATEST
            learners = self._blueprint.trained_agents if takes_all else job.match.agents
            episode = self._only(learners, episode)
        return turn_to_turn(episode) if self._blueprint.spec.turn_based else episode

    def _only(self, agents: Sequence[int], episode: Episode) -> Episode:
        widths = [agent.action for agent in self._blueprint.spec.agents]
        is_kept = np.isin(range(len(widths)), agents)
        action = episode.action * is_kept.repeat(widths)
        return replace(episode, action=action, acting=episode.acting & is_kept, terminated=episode.terminated & is_kept)

    def score(self, match: Match, episode: Episode) -> float:
        """1 if that seat earned more than every other, 0.5 if as much as the best of them, and else 0."""
        best_other = max(episode.return_of(seat) for seat in self.seats if seat != match.agents)
        return float(np.sign(episode.return_of(match.agents) - best_other) + 1) / 2

    def rate(self, job: Job, episode: Episode) -> None:
        """By one game (Elo, 1978). A past champion keeps the rating that it joined with."""
        match = job.match
        if match is None or not episode.complete or match.opponent not in (FIXED, RANDOM, *self.pool):
            return
        theirs = self.pool[match.opponent].rating if match.opponent in self.pool else 0.0
        expected = 1 / (1 + 10 ** ((theirs - self.rating) / _ELO_SCALE))
        self.rating += _ELO_STEP * (self.score(match, episode) - expected)

    def is_open(self, steps: int) -> bool:
        """Whether a champion is due to join."""
        return len(self.trained_seats) > 1 and steps >= self._next_at

    def admit(self, champions: tuple[Player, ...], steps: int) -> None:
        number = max(self.pool, default=0) + 1
        self.pool[number] = Veteran(champions, self.rating)
        self.pool.pop(number - self._config.pool, None)
        self._next_at = steps + max(_FEWEST_STEPS, int(_GROWTH * steps))

    def state_dict(self) -> dict[str, Any]:
        return {"rating": self.rating, "next_at": self._next_at, "pool": [[k, *own] for k, own in self.pool.items()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rating, self._next_at = state["rating"], state["next_at"]
        self.pool = {k: Veteran(tuple(map(Player.from_state, own)), rating) for k, own, rating in state["pool"]}
