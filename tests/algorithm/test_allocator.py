"""The rule for the steps, on sources whose returns are a known function of their own steps, and then in real runs."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import erl
from erl import seeds
from erl.algorithm.allocator import Claims, GainAllocator
from erl.algorithm.source import Contestant, Score
from erl.runs.curve import step_shares
from tests.support import last_state, small, table, train
from tests.toys.simple import Match

CHUNK = 2000  # steps between two looks at the shares


class Simulated(Contestant):
    plan = record = conclude = state_dict = load_state_dict = nominee = None

    def __init__(self, key, curve=None, patience=40_000, builds_on=None):
        self.key, self.curve, self.patience, self.builds_on = key, curve, patience, builds_on


def spacing(age):
    return min(max(age / 3, 5000), 40_000)


def simulate(learner, island, steps=300_000, noise=0.0, unit=1.0, offset=0.0, seed=0):
    """The last shares, and those of all steps. The population's best is the learner's, with new luck each time."""
    spent, rng = Counter(), np.random.default_rng(seed)
    first = Simulated("learner", learner, patience=50_000)
    others = [Simulated("island", island), Simulated("population", lambda _: learner(spent["learner"]), 5000, first)]
    first.is_learner, others[0].promise, others[1].promise = True, 0.5, 0.4
    trials = Simulated("trials")
    allocator = GainAllocator([], [Claims(first, others, trials)], None, spent)
    allocator.observe([Score(trials, 0, [offset])])  # as the warm-up does
    checked = Counter()
    for _ in range(steps // CHUNK):
        shares = allocator.shares()
        assert sum(shares.values()) == pytest.approx(1) and min(shares.values()) > 0
        for source, share in shares.items():
            spent[source.key] += share * CHUNK
        due = {
            source
            for source in (first, *others)
            if spent[source.key] - checked[source.key] >= spacing(checked[source.key])
        }
        for source in first, *others:
            if source in due or any(own.builds_on is source for own in due):
                checked[source.key] = spent[source.key]
                result = source.curve(spent[source.key]) + noise * rng.normal()
                allocator.observe([Score(source, 0, [offset + unit * result])])
    overall = {f"all {key}": own / steps for key, own in spent.items()}
    return {source.key: share for source, share in shares.items()} | overall, allocator.effort(first)


def climb(top, steps, delay=0):
    return lambda age: top * (1 - np.exp(-max(age - delay, 0) / steps))


def level(value):
    return lambda age: value


def test_an_island_that_stands_still_falls_to_a_few_percent_however_high_it_stands():
    rng, islands = np.random.default_rng(0), []
    for seed in range(100):
        top, steps, height = rng.uniform([500, 200_000, 0], [8000, 600_000, 1])
        shares, effort = simulate(climb(top, steps), level(height * top), 800_000, noise=0.005 * top, seed=seed)
        assert shares["all island"] < 0.15 and shares["all population"] < 0.12 and effort == 1
        islands.append(shares["island"])
    assert np.median(islands) < 0.05 and max(islands) < 0.2  # a lucky checkup passes for a gain, for a while


@settings(max_examples=60)
@given(st.floats(100, 8000), st.floats(200_000, 600_000), st.integers(0, 99))
def test_an_island_that_climbs_takes_most_steps_from_a_learner_that_does_not(top, steps, seed):
    shares, _ = simulate(level(0.1 * top), climb(top, steps), noise=0.002 * top, seed=seed)
    assert shares["island"] > 0.5


def test_a_dead_learner_is_retried_ever_more_rarely_and_stops_costing_updates():
    (short, _), (long, effort) = (simulate(level(50), lambda age: age / 1000, steps) for steps in (300_000, 2_000_000))
    assert long["learner"] < short["learner"] < 0.1 and effort < 0.2


def test_an_island_that_climbs_far_below_a_learner_takes_few_steps():
    shares, effort = simulate(climb(4000, 30_000), climb(400, 10_000), steps=200_000)
    assert shares["all island"] < 0.08 and effort == 1


def test_a_learner_that_starts_late_gets_its_steps_back():
    shares, effort = simulate(climb(5000, 200_000, delay=60_000), climb(1000, 10_000), steps=300_000)
    assert shares["learner"] > 0.65 and effort == 1


def shares_after(*checkups):
    """Each checkup is a source's key, its steps until then, and its return."""
    learner = Simulated("learner", patience=50_000)
    learner.is_learner = True
    sources = {own.key: own for own in (learner, Simulated("island"), Simulated("population", None, 5000, learner))}
    spent = Counter()
    allocator = GainAllocator([], [Claims(learner, [*sources.values()][1:], Simulated("trials"))], None, spent)
    for key, spent[key], result in checkups:
        allocator.observe([Score(sources[key], 0, [result])])
    return {source.key: share for source, share in allocator.shares().items()}


def test_an_island_that_gains_first_does_not_starve_a_learner_that_has_hardly_played():
    shares = shares_after(("learner", 0, 0), ("island", 0, 0), ("island", 10_000, 200))
    assert shares["learner"] > 0.35


def test_one_good_generation_does_not_take_the_steps_of_the_learner_that_it_was_bred_from():
    shares = shares_after(("learner", 0, 0), ("learner", 50_000, 1000), ("population", 6000, 1400))
    assert shares["learner"] > 3 * shares["population"]


@pytest.mark.parametrize(("unit", "offset"), [(1e-3, 0), (1e4, 0), (1, -1e6)])
def test_the_units_and_the_zero_of_the_returns_change_nothing(unit, offset):
    curves = climb(1000, 100_000), climb(600, 40_000)
    assert simulate(*curves, unit=unit, offset=offset)[0] == pytest.approx(simulate(*curves)[0], rel=1e-3)


def steps_of(run, after=0):
    rows = [row for row in table(run.path) if int(row["steps"]) >= after]
    names = "steps", "population_steps", "island_steps", "trial_steps", "checkup_steps"
    total, *parts = (int(rows[-1][name]) - int(rows[0][name]) for name in names)
    shares = dict(zip(["evolution", "island", "trials", "checkups"], np.array(parts) / total, strict=True))
    return shares | {"learner": 1 - shares["evolution"] - shares["trials"] - shares["checkups"]}


def test_a_learner_is_not_judged_by_its_noise():
    run = train(Match, steps=4000, set={"exploration.sigma": 0.8, "learner.gamma": 0})
    record = last_state(run.path)["loop"]["allocator"]["gains"][0]["explore"]["record"]
    assert np.nanmax(run.metrics["exploration_return"]) < -1.5 and np.mean(record) > -0.5


def test_an_untrained_actors_checkup_does_not_fill_the_learners_half_of_a_batch():
    with erl.Trainer(**small(Match, steps=4000)) as trainer:
        loop = trainer._loop
        while not loop.schedule.spent["explore"]:
            trainer.round()
        rows = loop.replay.read(0, loop.replay.next_id, names=["own", "remaining"])
        own, steps = (rows["own"] & (rows["remaining"][:, 0] > 0)).sum(), loop.steps_by_source
        assert steps["checkup"] > 0
        assert steps["explore"] <= own <= steps["explore"] + steps["trial"]


def test_the_islands_gains_are_measured_from_doing_nothing():
    with erl.Trainer(**small(Match, steps=4000)) as trainer:
        gains = trainer._loop.allocator._gains[0]["island 0"]
        while not gains.record:
            trainer.round()
    env = Match()
    env.reset(seed=seeds.episode_seed(0, "checkup", 0))
    assert gains.record[0] == pytest.approx(sum(env.step(np.zeros(2))[1] for _ in range(10)))


@pytest.mark.parametrize("island", [True, False])
def test_a_learner_that_makes_no_updates_gets_no_steps(island):
    run = train(Match, steps=3000, set={"learner.updates_per_step": 0, "evolution.island": island})
    assert steps_of(run, after=500)["learner"] == pytest.approx(0)


def test_a_learner_that_was_given_up_gets_no_steps():
    run = train(Match, config="td3-ssne", steps=5000, set={"learner.critic_lr": 1e7, "evolution.island": False})
    assert steps_of(run, after=3500)["learner"] == pytest.approx(0)


@pytest.mark.parametrize(("evolution", "trials"), [(0.3, 0.05), (0.8, 0.1)])
def test_fixed_shares_are_kept(evolution, trials):
    fixed = {"evolution.step_share": evolution, "evolution.trial_share": trials, "learner.updates_per_step": 0.01}
    shares = steps_of(train(Match, steps=8000, set=fixed), after=500)
    assert shares["evolution"] == pytest.approx(evolution, abs=0.04) and shares["checkups"] == 0
    assert shares["island"] == pytest.approx(evolution / 2, abs=0.04) and shares["trials"] <= trials + 0.02


def test_the_curve_shows_where_the_steps_went():
    run = train(Match, steps=3000, set={"evolution.step_share": 0.5})
    edges, shares = step_shares(table(run.path))
    np.testing.assert_allclose(shares.sum(axis=0), 1)
    assert shares[2].sum() * edges[1] == pytest.approx(int(table(run.path)[-1]["island_steps"]))
