import numpy as np
import pytest

from erl.algorithm.champion import Champion, Contender
from erl.episode import Normaliser, Player


def player(skill):
    return Player(np.array([skill], np.float32), np.zeros(0, np.float32), Normaliser.identity(0))


def contest(skill, seed_luck, own_luck, rng):
    """Whether a challenger takes the crown from a champion of skill 0, and in how many episodes."""
    champion, episodes = Champion(player(0), "test"), 0
    champion.holder.returns = list(rng.normal(0, np.hypot(seed_luck, own_luck), 10))
    champion.nominate(Contender(player(skill), "population", [], claims=[1e9]))
    while champion.waiting or champion.challenger:
        shared = rng.normal(0, seed_luck)
        for who, contender in champion.next_bout(None):
            champion.record(who, float(contender.player.genome[0] + shared + rng.normal(0, own_luck)))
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
        for who, contender in champion.next_bout(Contender(player(5), "learner", [])):
            champion.record(who, float(contender.player.genome[0]))
        champion.judge()
    assert champion.holder.source == "learner"


def holding(*returns):
    champion = Champion(player(0), "test")
    champion.holder.returns = list(returns)
    return champion


def claiming(*claims, skill=1, source="learner"):
    return Contender(player(skill), source, [], claims=list(claims))


def test_a_learner_that_is_clearly_ahead_is_saved_without_a_trial():
    champion = holding(-1200, -900, -1100)
    best = champion.best(claiming(-120, -250, -5))
    assert (best.source, best.mean) == ("learner", -125)
    assert champion.best(claiming(-1500, -500, -1000)) is champion.holder


def test_a_challenger_that_is_clearly_ahead_is_saved_before_its_trial_ends():
    champion = holding(0, 1, -1)
    ((who, _),) = champion.next_bout(claiming())
    champion.record(who, 50)
    assert not champion.judge() and champion.best(None).mean == 50


def test_a_nominee_is_saved_only_with_a_lead_that_luck_cannot_give():
    for claim, source in (2, "start"), (90, "island"):
        champion = holding(0, 1, -1)
        champion.nominate(claiming(claim, source="island"))
        assert champion.best(None).source == source


def test_before_any_trial_the_highest_claim_is_saved():
    champion = holding()
    assert champion.best_trained(claiming(1, 2, 3)).source == "learner"
    champion.nominate(claiming(90, source="island"))
    assert champion.best_trained(claiming(1, 2, 3)).source == "island"
    assert champion.best_trained(claiming()).source == champion.best_trained(claiming(99)).source == "learner"


def test_a_learner_that_only_does_well_with_noise_is_not_believed_again():
    champion = holding(0, 0, 0)
    for who, _ in champion.next_bout(claiming(50, 50, 50)):
        champion.record(who, -1)
    champion.judge()
    assert champion.best(claiming(60, 60, 60)) is champion.holder


def test_a_learner_that_claims_more_than_the_nominee_never_waits_for_it():
    champion = holding(-1000, -1000)
    champion.trials = 1
    champion.nominate(claiming(-900, source="island"))
    assert champion.next_bout(claiming(-125, -125, -125, skill=2))[0][1].source == "learner"
