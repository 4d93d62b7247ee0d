import numpy as np
import pytest

from erl.algorithm.champion import Champion, Contender
from erl.episode import Player


def player(skill):
    return Player(np.array([skill], np.float32), np.zeros(0, np.float32))


def contest(skill, seed_luck, own_luck, rng):
    """Whether a challenger takes the crown from a champion of skill 0, and in how many episodes."""
    champion, episodes = Champion(player(0), "test"), 0
    champion.holder.returns = list(rng.normal(0, np.hypot(seed_luck, own_luck), 10))
    champion.nominate(Contender(player(skill), "population", [], claim=1e9))
    while champion.waiting or champion.challenger:
        shared = rng.normal(0, seed_luck)
        for who, weights in champion.next_bout(None):
            champion.record(who, float(weights.genome[0] + shared + rng.normal(0, own_luck)))
            episodes += 1
        champion.judge()
    return champion.holder.source == "population", episodes


@pytest.mark.parametrize(("seed_luck", "own_luck"), [(1, 0), (0, 1)])
def test_luck_rarely_crowns_a_worse_actor(seed_luck, own_luck):
    rng = np.random.default_rng(0)
    assert np.mean([contest(-1, seed_luck, own_luck, rng)[0] for _ in range(500)]) < 0.02


def test_a_clearly_better_actor_wins_in_two_episodes():
    assert contest(10, 0.1, 0.1, np.random.default_rng(0)) == (True, 2)


def test_the_fitness_that_got_an_actor_nominated_never_counts():
    assert contest(-1, 0, 0, np.random.default_rng(0)) == (False, 1)


def test_a_lucky_champion_is_found_out():
    champion = Champion(player(0), "test")
    champion.holder.returns = [10.0, 10.0]
    for _ in range(100):
        for who, weights in champion.next_bout(Contender(player(5), "learner", [])):
            champion.record(who, float(weights.genome[0]))
        champion.judge()
    assert champion.holder.source == "learner"
