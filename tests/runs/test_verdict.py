import numpy as np

from erl.runs import verdict
from tests.cli.inline import inline
from tests.support import SMALL_FLAGS


def rows_of(returns):
    return [{"steps": str(1000 * (k + 1)), "champion_return": str(value)} for k, value in enumerate(returns)]


def test_a_line_is_still_rising_and_a_plateau_is_flat_since_it_began():
    assert verdict.flat_since(rows_of(np.arange(100))) is None
    assert verdict.flat_since(rows_of(np.arange(100).clip(max=30))) == 40_000
    assert verdict.flat_since(rows_of(np.zeros(100))) == 10_000


def test_noise_below_the_champion_is_no_rise_and_a_learner_that_passes_it_is_one():
    plateau = rows_of(np.arange(100).clip(max=30))
    below = [row | {"exploration_return": str(10 + 5 * (k > 90))} for k, row in enumerate(plateau)]
    passing = [row | {"exploration_return": str(k / 2)} for k, row in enumerate(plateau)]
    assert (verdict.flat_since(below), verdict.flat_since(passing)) == (40_000, None)


def test_the_standard_error_is_that_of_the_mean():
    assert verdict.with_error([1, 3, 1, 3, None], 2) == "2 ± 0.577 (standard error, 4 fresh episodes)"


def test_what_evolution_did_is_counted_from_the_generations():
    guided = {"compared/critic_guided size=0.1": "2", "successes/critic_guided size=0.1": "1"}
    rows = [
        {"steps": "1", "injected": "elite", "reward_weight": "1.0", "compared/linear": "4", "successes/linear": "0"},
        {"steps": "2", "injected": "dropped", "reward_weight": "0.8"} | guided,
    ]
    assert verdict.evolution_words(rows) == [
        "Injection: the learner survived selection in 1 of 2 generations",
        "Critic-guided mutation: 1 of 2 children beat their parents; of the others, 0 of 4",
        "Novelty: it helped to choose parents in 1 of 2 generations, with up to 20% of the weight",
    ]


def test_a_run_shows_a_return_from_its_first_round_and_ends_by_saying_how_it_went():
    flags = [word.replace("critic_hidden", "value_hidden") for word in SMALL_FLAGS]
    out = inline("run", "--env", "CartPole-v1", "--steps", 1500, "--workers", 0, *flags).stdout
    assert "warm-up " in out and "(standard error, 3 fresh episodes)" in out
    assert 10 < float(out.partition("random play scores ")[2].partition(";")[0]) < 40
    assert "counts as solved at 475" in out and "Trend: " in out and "The saved policy was made by the " in out
    assert out.count("python -m erl") == 1
