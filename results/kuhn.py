"""Kuhn poker (Kuhn, 1950), and the exact exploitability of a policy for it.

Each player puts in one chip and gets one of three cards. In turn they pass or bet one more. A bet must be called, or
the pot is lost. Good play has to bluff at random.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from pettingzoo import AECEnv

PLAYERS, CARDS = ("first", "second"), range(3)
TURNS = ["", "p", "b", "pb"]
"""The passes and bets so far, wherever someone has to move."""
Strategy = Callable[[int, str], float]
"""From a card and the moves so far to the probability of a bet or a call."""


def payoff(cards: tuple[int, int], moves: str) -> int:
    """Of the first player, once the game is over."""
    showdown = 1 if cards[0] > cards[1] else -1
    return {"pp": showdown, "bb": 2 * showdown, "pbb": 2 * showdown, "bp": 1, "pbp": -1}[moves]


class KuhnPoker(AECEnv):
    def __init__(self) -> None:
        self.metadata, self.possible_agents = {}, list(PLAYERS)

    def observation_space(self, agent: str) -> MultiDiscrete:
        return MultiDiscrete([len(CARDS), len(TURNS)])

    def action_space(self, agent: str) -> Discrete:
        return Discrete(2)

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        first, second, _ = np.random.default_rng(seed).permutation(CARDS)
        self.cards, self.moves, self.agents, self.agent_selection = (first, second), "", list(PLAYERS), PLAYERS[0]
        self.rewards, self._cumulative_rewards = dict.fromkeys(PLAYERS, 0), dict.fromkeys(PLAYERS, 0)
        self.terminations, self.truncations = dict.fromkeys(PLAYERS, False), dict.fromkeys(PLAYERS, False)
        self.infos = {player: {} for player in PLAYERS}

    def observe(self, agent: str) -> np.ndarray:
        return np.array([self.cards[PLAYERS.index(agent)], TURNS.index(self.moves) if self.moves in TURNS else 0])

    def step(self, action: Any) -> None:
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.moves += "pb"[action]
        self.agent_selection = PLAYERS[len(self.moves) % 2]
        if self.moves not in TURNS:
            won = payoff(self.cards, self.moves)
            self.rewards, self.terminations = {"first": won, "second": -won}, dict.fromkeys(PLAYERS, True)
            self._accumulate_rewards()


def exploitability(strategy: Strategy) -> float:
    """The chips that a best response wins in a game, as a mean over the two seats. An equilibrium has 0."""

    def best(seat: int, card: int, moves: str, chances: dict[int, float]) -> float:
        """`chances` are those of each card of the other player's, together with its moves so far."""
        if moves not in TURNS:
            deals = ((chance, (other, card) if seat else (card, other)) for other, chance in chances.items())
            return (-1) ** seat * sum(chance * payoff(cards, moves) for chance, cards in deals)
        if len(moves) % 2 == seat:
            return max(best(seat, card, moves + move, chances) for move in "pb")
        bets = {other: chance * strategy(other, moves) for other, chance in chances.items()}
        passes = {other: chance - bets[other] for other, chance in chances.items()}
        return best(seat, card, moves + "b", bets) + best(seat, card, moves + "p", passes)

    deals = [(card, {other: 1 / 6 for other in CARDS if other != card}) for card in CARDS]
    return sum(best(seat, card, "", chances) for seat in (0, 1) for card, chances in deals) / 2


def strategy_of(policy: Any, draws: int = 20_000) -> Strategy:
    """As `policy.act` plays it."""

    def bets(card: int, moves: str) -> float:
        player, seen = PLAYERS[len(moves) % 2], np.array([card, TURNS.index(moves)])
        return float(np.mean([policy.act({player: seen})[player] for _ in range(draws)]))

    table = {(card, moves): bets(card, moves) for card in CARDS for moves in TURNS}
    return lambda card, moves: table[card, moves]
