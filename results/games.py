"""The default at two of PettingZoo's games: `python results/games.py tictactoe|connect_four SEED...`.

Rows are added to games.csv. Each is 1,000 games against an opponent that breaks its ties at random.
"""

import csv
import functools
import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import erl

TIC_TAC_TOE, CONNECT_FOUR = "pettingzoo:classic.tictactoe_v3", "pettingzoo:classic.connect_four_v3"
GAMES, FIRST_SEED = 1000, 10**6
LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
Squares = frozenset[int]
Result = tuple[int, str, str, list[float]]
"""The policy's steps, its side, its opponent, and its returns."""


def has_line(squares: Squares) -> bool:
    return any(squares.issuperset(line) for line in LINES)


def board_of(observation: Any) -> tuple[Squares, Squares, list[int]]:
    """The mover's squares, the other's, and the free ones."""
    ours, theirs = (frozenset(np.flatnonzero(plane).tolist()) for plane in observation["observation"].reshape(9, 2).T)
    return ours, theirs, np.flatnonzero(observation["action_mask"]).tolist()


@functools.cache
def value(ours: Squares, theirs: Squares) -> int:
    """For the player who is to move, under perfect play."""
    if has_line(theirs):
        return -1
    return max((-value(theirs, ours | {move}) for move in set(range(9)) - ours - theirs), default=0)


def perfect(observation: Any) -> int:
    ours, theirs, free = board_of(observation)
    return random.choice([move for move in free if -value(theirs, ours | {move}) == value(ours, theirs)])


def win_or_block(observation: Any) -> int:
    ours, theirs, free = board_of(observation)
    wins, blocks = ([move for move in free if has_line(squares | {move})] for squares in (ours, theirs))
    return random.choice(wins or blocks or free)


def as_either_side(policy: erl.Policy, env: Any, steps: int, name: str, opponent: Any) -> Iterator[Result]:
    for side, other in policy.agents, policy.agents[::-1]:
        yield steps, side, name, erl.evaluate(policy, env, GAMES, FIRST_SEED, side=side, opponents={other: opponent})


def trained(env: str, steps: int, seed: int, kept_at: list[int]) -> dict[int, erl.Policy]:
    """The policy that the run would have saved at each of those steps, and at its end."""
    policies: dict[int, erl.Policy] = {}

    def keep(trainer: erl.Trainer) -> None:
        policies.update({due: trainer.policy for due in kept_at if due <= trainer.steps and due not in policies})

    with tempfile.TemporaryDirectory() as out:
        last = erl.train(env, steps=steps, seed=seed, out=out, workers=0, callback=keep).policy
    return policies | {steps: last}


def tictactoe(seed: int) -> Iterator[Result]:
    policies = trained(TIC_TAC_TOE, 150_000, seed, kept_at=[50_000, 100_000])
    yield from as_either_side(policies[150_000], TIC_TAC_TOE, 150_000, "perfect", perfect)
    yield from as_either_side(policies[150_000], TIC_TAC_TOE, 150_000, "random", "random")
    for steps, policy in policies.items():
        yield from as_either_side(policy, TIC_TAC_TOE, steps, "win or block", win_or_block)


def with_a_random_first_move() -> Any:
    from pettingzoo.classic import connect_four_v3
    from pettingzoo.utils import BaseWrapper

    class Opening(BaseWrapper):
        def reset(self, seed: int | None = None, options: Any = None) -> None:
            super().reset(seed)
            super().step(random.randrange(7))

    return Opening(connect_four_v3.env())


def connect_four(seed: int) -> Iterator[Result]:
    early, last = trained(CONNECT_FOUR, 500_000, seed, kept_at=[100_000]).values()
    yield from as_either_side(last, CONNECT_FOUR, 500_000, "random", "random")
    yield from as_either_side(last, with_a_random_first_move, 500_000, "itself at 100,000 steps", early)


if __name__ == "__main__":
    game, *seeds = sys.argv[1:]
    games: dict[str, Callable[[int], Iterator[Result]]] = {"tictactoe": tictactoe, "connect_four": connect_four}
    for seed in map(int, seeds):
        for steps, side, opponent, returns in games[game](seed):
            with Path(__file__).with_suffix(".csv").open("a", newline="") as file:
                table = csv.writer(file, lineterminator="\n")
                if not file.tell():
                    table.writerow(["game", "seed", "steps", "side", "opponent", "wins", "draws", "losses"])
                table.writerow([game, seed, steps, side, opponent, *map(returns.count, (1, 0, -1))])
