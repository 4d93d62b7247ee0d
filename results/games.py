"""The default at three games: `python results/games.py tictactoe|connect_four|kuhn SEED...`.

Rows are added to games.csv. A share of games is of 1,000, against an opponent that breaks its ties at random.
"""

import csv
import functools
import random
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from kuhn import KuhnPoker, exploitability, strategy_of

import erl

TIC_TAC_TOE, CONNECT_FOUR = "pettingzoo:classic.tictactoe_v3", "pettingzoo:classic.connect_four_v3"
GAMES, FIRST_SEED = 1000, 10**6
Squares = frozenset[int]
Figure = tuple[str, str, float]
"""The policy's side, what was measured, and its value."""


@functools.cache
def lines(rows: int, columns: int, length: int) -> list[Squares]:
    return [
        frozenset((row + k * down) * columns + column + k * right for k in range(length))
        for row, column in np.ndindex(rows, columns)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + (length - 1) * down < rows and 0 <= column + (length - 1) * right < columns
    ]


def lost_positions(policy: erl.Policy, side: str) -> int:
    """How many ends of tic-tac-toe an opponent can win in, by trying every one of its moves."""
    losses, everywhere = set[tuple[Squares, Squares]](), frozenset(range(9))

    def our_turn(ours: Squares, theirs: Squares) -> None:
        if any(line <= theirs for line in lines(3, 3, 3)):
            losses.add((ours, theirs))
        elif ours | theirs != everywhere:
            board = np.array([[square in ours, square in theirs] for square in range(9)], np.int8)
            seen = {"observation": board.reshape(3, 3, 2), "action_mask": 1 - board.sum(axis=1, dtype=np.int8)}
            their_turn(ours | {int(policy.act({side: seen})[side])}, theirs)

    def their_turn(ours: Squares, theirs: Squares) -> None:
        for move in () if any(line <= ours for line in lines(3, 3, 3)) else everywhere - ours - theirs:
            our_turn(ours, theirs | {move})

    assert not policy.is_stochastic
    (our_turn if side == policy.agents[0] else their_turn)(frozenset(), frozenset())
    return len(losses)


def win_or_block(observation: Any) -> int:
    """At Connect Four."""
    board, free = observation["observation"], np.flatnonzero(observation["action_mask"]).tolist()
    lands_on = {move: 7 * (5 - int(board[:, move].sum())) + move for move in free}
    for plane in board.transpose(2, 0, 1):
        squares = frozenset(np.flatnonzero(plane).tolist())
        gaps = [gap for line in lines(6, 7, 4) if len(gap := line - squares) == 1]
        if moves := [move for move in free if {lands_on[move]} in gaps]:
            return random.choice(moves)
    return random.choice(free)


def against(policy: erl.Policy, env: str, name: str, opponent: Any) -> Iterator[Figure]:
    for side, other in policy.agents, policy.agents[::-1]:
        returns = erl.evaluate(policy, env, GAMES, FIRST_SEED, side=side, opponents={other: opponent})
        yield side, f"won against {name}", returns.count(1) / GAMES
        yield side, f"lost against {name}", returns.count(-1) / GAMES


def tictactoe(policy: erl.Policy) -> Iterator[Figure]:
    yield from ((side, "lost positions", lost_positions(policy, side)) for side in policy.agents)
    yield from against(policy, TIC_TAC_TOE, "random play", "random")


def connect_four(policy: erl.Policy) -> Iterator[Figure]:
    yield from against(policy, CONNECT_FOUR, "random play", "random")
    yield from against(policy, CONNECT_FOUR, "win or block", win_or_block)


def kuhn(policy: erl.Policy) -> Iterator[Figure]:
    yield "both", "exploitability", round(exploitability(strategy_of(policy)), 4)


TASKS = {tictactoe: (TIC_TAC_TOE, 300_000), connect_four: (CONNECT_FOUR, 500_000), kuhn: (KuhnPoker, 300_000)}

if __name__ == "__main__":
    game, *seeds = sys.argv[1:]
    measure = {own.__name__: own for own in TASKS}[game]
    env, steps = TASKS[measure]
    for seed in map(int, seeds):
        began = time.process_time()
        with tempfile.TemporaryDirectory() as out:
            policy = erl.train(env, steps=steps, seed=seed, out=out, workers=0).policy
        figures = [("both", "CPU seconds", round(time.process_time() - began)), *measure(policy)]
        with Path(__file__).with_suffix(".csv").open("a", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            if not file.tell():
                table.writerow(["game", "seed", "steps", "side", "measure", "value"])
            table.writerows([game, seed, steps, *figure] for figure in figures)
