"""What play shows about a game: who opposes whom, and whether anything is hidden. Both tests are exact."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from erl import seeds
from erl.collect.rollouts import Rollouts
from erl.config.schema import Config
from erl.learners.klent import KLENTConfig
from erl.play import Batch, Job, Played, Result, Segment, results_of
from erl.specs import EnvSpec
from erl.state import Saved, Stateful
from erl.training.curriculum import Curriculum

log = logging.getLogger(__name__)
_ROUNDING = 1e-5
"""Of an episode's returns, which may be sums of float32."""
_GAMES, _STEPS = 30, 5000
_MOVES = 2000


class Interests(Stateful):
    """Agents oppose each other if their returns vary while the sum stays the same. Those with equal ones are a side.

    The sum may count each agent, or each side once. An episode can only rule something out, so the sides change at
    most a few times in a run.
    """

    is_open: Saved[bool] = False
    """False where the user, the env or a trained start has said what the sides are."""
    _groups: Saved[list[list[int]]]
    """Of the agents whose returns have always been equal."""
    _first: Saved[np.ndarray | None] = None
    """[N]: the returns of the lesson's first episode. Another lesson may have another sum."""
    _lesson: Saved[int] = 0
    _returns_vary: Saved[bool] = False
    _sum_varies: Saved[list[bool]]
    """Over the agents, and over the sides."""

    def __init__(self) -> None:
        self._groups, self._sum_varies = [], [False, False]

    def add(self, results: Iterable[Result], lesson: int) -> None:
        earned = np.array([result.earned for result in results if result.complete])  # [episodes, N]
        if not (self.is_open and len(earned)):
            return
        if self._first is None or lesson != self._lesson:
            self._first, self._lesson = earned[0], lesson
        rounding = _ROUNDING * (np.abs(earned).sum(axis=1) + np.abs(self._first).sum())
        groups = self._groups or [list(range(earned.shape[1]))]
        self._groups = sorted(part for group in groups for part in _equals(group, earned, rounding))

        change = earned - self._first
        self._returns_vary |= bool((np.abs(change) > rounding[:, None]).any())
        for k, counted in enumerate((change, change[:, [group[0] for group in self._groups]])):
            self._sum_varies[k] |= bool((np.abs(counted.sum(axis=1)) > rounding).any())

    def sided(self, spec: EnvSpec) -> EnvSpec:
        """With each agent on the side that the returns so far show."""
        if not self.is_open:
            return spec
        sides = self._groups if self._returns_vary and not all(self._sum_varies) else []
        names = {i: "+".join(spec.agents[k].name for k in side) for side in sides for i in side}
        return replace(spec, agents=tuple(replace(own, side=names.get(i, "")) for i, own in enumerate(spec.agents)))


def _equals(agents: list[int], earned: np.ndarray, rounding: np.ndarray) -> list[list[int]]:
    """Split them into those whose returns [episodes, N] are equal in every episode."""
    groups: dict[int, list[int]] = {}
    for i in agents:
        alike = (k for k in groups if (np.abs(earned[:, i] - earned[:, k]) <= rounding).all())
        groups.setdefault(next(alike, i), []).append(i)
    return list(groups.values())


def sides_in_words(spec: EnvSpec) -> str:
    sides = list(dict.fromkeys(agent.side for agent in spec.agents))
    if len(sides) == 1:
        return "The sum of the agents' returns varies, so they are one team"
    return f"The agents' returns vary while their sum stays the same, so the sides are {' and '.join(sides)}"


def with_sides(spec: EnvSpec, config: Config, rollouts: Rollouts, interests: Interests) -> EnvSpec:
    """As `interests` has them after some random games, unless the user or the env names them."""
    interests.is_open = len(spec.agents) > 1 and not (spec.unity or config.sides or config.opponents)
    if not interests.is_open:
        return spec
    games = results_of(_random_games(config, rollouts, _GAMES, _STEPS))
    interests.add(games, lesson=0)
    sided, earned = interests.sided(spec), np.array([game.earned for game in games if game.complete], ndmin=2)
    if sided != spec:
        log.info("%s.", sides_in_words(sided))
    elif 0 < earned.sum(axis=1).std() < 0.1 * sum(returns.std() for returns in earned.T):
        log.warning(
            "The agents' rewards nearly cancel, and erl trains them as one team. If they oppose each other, name the "
            "sides, for example: --set 'sides={red: [red_*], blue: [blue_*]}'"
        )
    return sided


def with_mixing(config: Config, rollouts: Rollouts) -> Config:
    """With a value for `learner.mixed: auto`, and for what follows from it."""
    if "mixed" in config.learner.on_auto():
        config = config.with_choices(mixed=_hides_anything(config, rollouts))
    if isinstance(config.learner, KLENTConfig):
        config = config.with_choices(**config.learner.for_game(config.blueprint(rollouts.facts.spec)))
    return config


def _hides_anything(config: Config, rollouts: Rollouts) -> bool:
    """Agents that act at once hide their moves from each other."""
    if not rollouts.facts.spec.turn_based:
        return True
    return has_surprises([game.segment for game in _random_games(config, rollouts, _MOVES, _MOVES)])


def has_surprises(games: Sequence[Segment]) -> bool:
    """Whether the same move, after the same observation, ever had another outcome: by chance, or by what is hidden."""
    outcomes: dict[int, int] = {}
    for game in games:
        seen = [vector.tobytes() + pixels.tobytes() for vector, pixels in zip(game.vector, game.pixels, strict=True)]
        for t in range(len(game)):
            move = hash((seen[t], game.action[t].tobytes()))
            is_ending = t == len(game) - 1
            if is_ending and not game.terminated[t].any():
                continue  # a move limit may come at any position
            outcome = hash((seen[t + 1], *game.reward[t].tolist()))
            if outcomes.setdefault(move, outcome) != outcome:
                return True
    return False


def _random_games(config: Config, rollouts: Rollouts, count: int, steps: int) -> list[Played]:
    """In the first lesson. They are neither counted nor stored."""
    seats, values = len(config.blueprint(rollouts.facts.spec).seats), Curriculum(config.curriculum).values
    if values:
        rollouts.check_values(values)
    jobs = [Job((None,) * seats, seeds.episode_seed(config.seed, "sides", k)) for k in range(count)]
    return rollouts.play(Batch(jobs, limit=steps, env_values=values))
