"""Who opposes whom."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import erl
from erl.play import Result
from erl.runs.opening.games import Interests
from tests.support import assert_same_run, blueprint_of, train
from tests.toys.turns import Lottery, Tug

DUEL = [[1, -1], [-1, 1]]


def sides_of(run):
    return list(run.policy.network.blueprint.seats)


@pytest.mark.parametrize(
    ("prizes", "sides"),
    [
        (DUEL, ["a", "b"]),
        ([[1, 0], [0.5, 0.5], [0, 1]], ["a", "b"]),
        ([[2, -1, -1], [-1, 2, -1], [-1, -1, 2]], ["a", "b", "c"]),
        ([[1, -1, 1, -1], [-1, 1, -1, 1]], ["a+c", "b+d"]),
        ([[1, -1, -1], [-1, 1, 1]], ["a", "b+c"]),
        ([*DUEL, [1, 1], [-1, -1]], ["all"]),
        ([[1, 1], [0, 0]], ["all"]),
        ([[1, -1]], ["all"]),
    ],
)
def test_agents_oppose_each_other_if_their_returns_vary_while_the_sum_does_not(prizes, sides, caplog):
    run = train(Lottery, env_kwargs={"prizes": prizes}, steps=20, set={"exploration.warmup_steps": 10})
    assert sides_of(run) == sides and "starts again" not in caplog.text


def test_rewards_that_nearly_cancel_are_a_team_with_a_warning(caplog):
    assert sides_of(train(Lottery, env_kwargs={"prizes": [[1, -1], [-1, 1.01]]}, steps=20)) == ["all"]
    assert "nearly cancel" in caplog.text


def test_the_sides_are_those_of_the_first_lesson():
    lessons = [{"set": {"prizes": DUEL}, "until_steps": 100}, {"set": {"prizes": [[3, 2], [2, 3]]}}]
    run = train(Lottery, env_kwargs={"prizes": [[0, 0]]}, curriculum=lessons, steps=500)
    assert sides_of(run) == ["a", "b"] and not (run.path / "earlier-policy.safetensors").exists()


@pytest.mark.parametrize(
    ("first", "later", "sides"), [([[0, 0]], DUEL, ["a", "b"]), (DUEL, [*DUEL, [1, 1]], ["all"])], ids=["game", "team"]
)
def test_a_run_whose_sides_prove_wrong_starts_its_learners_again_and_resumes_exactly(first, later, sides, caplog):
    lessons = [{"set": {"prizes": first}, "until_steps": 450}, {"set": {"prizes": later}}]
    options = {"env_kwargs": {"prizes": first}, "curriculum": lessons, "resume": True}
    whole = train(Lottery, steps=1500, out="whole", **options)
    assert sides_of(whole) == sides and caplog.text.count("learning starts again") == 1
    assert (whole.summary["steps"], whole.summary["lesson"]) == (1500, 1) and whole.summary["updates"] > 0
    assert list(erl.load_policy(whole.path / "earlier-policy.safetensors").network.blueprint.seats) != sides
    for steps in 400, 850, 1500:
        train(Lottery, steps=steps, out="parts", **options)
    assert_same_run("whole", "parts")


@given(st.lists(st.integers(0, 2), min_size=2, max_size=6), st.floats(-100, 100), st.integers(0, 99))
def test_any_teams_of_a_constant_sum_game_are_found_from_float32_returns(teams, total, seed):
    interests, rng, count = Interests(), np.random.default_rng(seed), len(set(teams))
    interests.is_open = True
    for _ in range(5):
        of_teams = dict(zip(set(teams), np.float32((rng.dirichlet([1] * count) - 1 / count) * 50 + total), strict=True))
        interests.add([Result(0, 1, np.float64([of_teams[team] for team in teams]))], lesson=0)
    spaces = Tug().observation_space("a"), Tug().action_space("a")
    sides = [agent.side for agent in interests.sided(blueprint_of(*[spaces] * len(teams)).spec).agents]
    assert list(map(sides.index, sides)) == list(map(teams.index, teams))


def test_each_seat_wins_where_the_board_does_not_show_whose_turn_it_is():
    policy = train(Tug, steps=3000, set={"learner.lr": 5e-3}).policy
    for side, other in "ab", "ba":
        assert np.mean(erl.evaluate(policy, Tug, 200, side=side, opponents={other: "random"})) > 1.6


def test_a_lottery_of_three_has_a_rating_of_zero():
    prizes = [[2, -1, -1], [-1, 2, -1], [-1, -1, 2]]
    run = train(Lottery, env_kwargs={"prizes": prizes}, steps=3000, config="ga")
    assert abs(np.nanmean(run.metrics["rating"])) < 40
