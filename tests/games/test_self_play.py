import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

import erl
from erl.config.schema import SelfPlayConfig
from erl.envs.codec.team import Codec
from erl.learners.config import LearnerConfig
from erl.play import LATEST, RANDOM, Job, Match, Played, Result, Segment
from erl.training.league import League
from erl.training.source import Outcome, Request
from erl.training.turns import turn_to_turn, with_later_rewards
from tests.cli.inline import command_status
from tests.support import ROOT, assert_same_run, blueprint_of, small, stored_rows, toy, train
from tests.toys.games import Nim, perfect_nim

NIM = toy("games.Nim")


@pytest.fixture(scope="module")
def nim(tmp_path_factory):
    return erl.train(NIM, steps=20_000, workers=0, out=tmp_path_factory.mktemp("nim"))


def test_the_default_finds_the_sides_and_a_perfect_policy_for_each(nim):
    blueprint = nim.policy.network.blueprint
    assert blueprint.seats == blueprint.sides == {"x": (0,), "o": (1,)}
    assert nim.config.learner.method == "klent" and not nim.policy.is_stochastic
    for side in "xo":
        assert [nim.policy.act({side: n})[side] for n in (2, 4, 5)] == [perfect_nim(n) for n in (2, 4, 5)]
    assert nim.summary["rating"] == nim.metrics["rating"][-1] > 50
    assert nim.summary["games"].keys() == {"random", "pool"}
    assert nim.summary["games"]["random"]["wins"] > 2 * nim.summary["games"]["random"]["losses"]


def test_a_policy_that_has_met_only_itself_is_not_said_to_equal_random_play(capsys):
    assert command_status("run", "--env", NIM, "--steps", 2000, "--workers", 0, "--out", "run") == 0
    assert erl.load_run("run").summary["rating"] == 0 and "Rating" not in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["function", "name", "policy", "run"])
def test_against_perfect_play_the_stones_decide(nim, kind):
    opponent = {"function": perfect_nim, "name": toy("games.perfect_nim"), "policy": nim.policy, "run": nim.path}[kind]
    stones = [np.random.default_rng(seed).integers(4, 9) for seed in range(20)]
    expected = [1 if count % 3 else -1 for count in stones]
    assert erl.evaluate(nim.policy, NIM, 20, opponents={"o": opponent}) == expected
    assert erl.evaluate(nim.policy, NIM, 20, opponents={"x": opponent}) == [-own for own in expected]


def test_a_step_runs_to_the_agents_next_turn_with_the_rewards_in_between():
    acting = np.array([[1, 0], [0, 1], [1, 0], [1, 0], [0, 1]], bool)
    reward = np.array([[1, 10], [2, 20], [4, 40], [8, 80], [16, 160]], float)
    terminated = np.zeros_like(acting)
    terminated[-1] = True, False
    rows, nothing = np.arange(6.0)[:, None], np.zeros((6, 0))
    game = Segment(rows, nothing, nothing, rows[:5] + 1, reward, acting, terminated)
    joined = turn_to_turn(game, has_ended=False)
    assert joined.vector[:, 0].tolist() == [0, 2, 3, 3, 1, 4]
    assert joined.acting.tolist() == [[1, 0], [1, 0], [1, 0], [0, 0], [0, 1]]
    assert joined.reward.tolist() == [[3, 0], [4, 0], [24, 0], [0, 0], [0, 140]]
    assert np.argwhere(joined.terminated).tolist() == [[2, 0]]
    at_move_limit = turn_to_turn(game, has_ended=True)
    assert at_move_limit.reward.sum(axis=0).tolist() == [31, 300] and at_move_limit.terminated.sum() == 2


def league_of(**settings):
    spaces = Discrete(3), Discrete(2)
    blueprint = blueprint_of(spaces, spaces, sides={"x": ["a0"], "o": ["a1"]}).shared()
    return League(SelfPlayConfig(**settings), blueprint, LearnerConfig())


def test_the_pool_is_bounded_and_everyone_meets_it_and_random_play_in_either_seat():
    league = league_of(pool=3)
    for number in range(1, 6):
        league.admit((f"champion {number}",), steps=0)
    trials = [league.trial(0, "entrant", seed) for seed in range(600)]
    practice = Counter(league.practice(Job(("learner",), seed), seed).match.opponent for seed in range(600))
    assert Counter(job.match.opponent for job in trials) == pytest.approx({RANDOM: 300, 3: 100, 4: 100, 5: 100}, abs=35)
    assert practice == pytest.approx({LATEST: 300, RANDOM: 150, 3: 50, 4: 50, 5: 50}, abs=35)
    assert {job.players for job in trials if job.match.opponent == 4} == {
        ("entrant", "champion 4"),
        ("champion 4", "entrant"),
    }


def test_winning_three_games_in_four_against_random_play_is_191_elo():
    league, request = league_of(), Request(Job((), 0, match=Match((0,), RANDOM)), "trial")
    for game in range(4000):
        result = Result(0, 1, np.array([1.0, -1.0]) * (1 if game % 4 else -1))
        league.rate([Outcome(request, Played(0, 1, None, (result,)))])
    assert league.rating == pytest.approx(400 * np.log10(3), abs=5)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (NIM, {}),
        (NIM, {"config": "ppo", "self_play": {"share": True}}),
        (NIM, {"actor": {"memory": "gru", "sequence_length": 2, "memory_size": 4}}),
        (toy("teams.Lists"), {"env_kwargs": {"zero_sum": True}}),
    ],
)
def test_a_game_resumes_exactly_with_its_pool(env, options, monkeypatch):
    monkeypatch.setattr("erl.training.league._FEWEST_STEPS", 300)
    train(env, steps=1600, out="whole", **options)
    train(env, steps=1000, out="parts", **options)
    train(env, steps=1600, out="parts", resume=True, **options)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize("config", ["impala", "ga"])
def test_other_methods_play_games(config):
    assert train(NIM, config=config, set={"test.episodes": 20}).summary["games"]["random"]["wins"] > 0


def test_a_fixed_side_is_never_learned_from_and_is_asked_for_later():
    with erl.Trainer(**small(NIM, opponents={"x": toy("games.take_one")}, out="run", workers=1)) as trainer:
        run = trainer.run()
        assert not stored_rows(trainer)["remaining"][:, 0].any()
    assert run.policy.trained_agents == ["o"]
    assert list(run.summary["games"]) == ["opponents"]
    assert erl.evaluate("run") == erl.evaluate(erl.load_policy("run"), NIM, opponents={"x": lambda stones: 0})
    with pytest.raises(erl.ErlError, match="never learned to play x"):
        erl.evaluate(erl.load_policy("run"), NIM)


def test_a_policy_of_self_play_can_go_on_against_a_script(nim):
    options = {"init_from": nim.path, "opponents": {"x": perfect_nim}, "steps": 300, "workers": 0}
    assert erl.train(NIM, **options).policy.act({"o": 5}) == {"o": 1}


def test_play_takes_an_opponent(nim, capsys):
    assert command_status("play", nim.path, "--opponent", "o=random", "--episodes", 1) == 0
    assert "Mean return: x" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opponents": {"0": "random"}}, "0 is not a side"),
        ({"opponents": {"x": "random", "o": "random"}}, "nobody is left"),
        ({"opponents": {"o": "nowhere"}}, "no policy at"),
        ({"opponents": {"o": 3}}, "should be a function"),
        ({"opponents": {"o": lambda stones: 2}}, "gave 2"),
        ({"action_repeat": 2}, "turn-based"),
    ],
)
def test_what_cannot_be_played_is_refused(options, message):
    with pytest.raises(erl.ErlError, match=message):
        train(NIM, **options)


def test_an_opponent_sees_the_observation_that_the_env_gave():
    parts = {"image": Box(0, 255, (6, 7, 3), np.uint8), "pair": Tuple([Discrete(4, start=2), MultiDiscrete([2, 3])])}
    space = Dict(parts | {"numbers": Box(-1, 1, (2, 2)), "grey": Box(0, 255, (5, 6), np.uint8)}, seed=0)
    codec = Codec(blueprint_of((space, Discrete(2))).spec)
    for observation in (space.sample() for _ in range(10)):
        row, _ = codec.encode([observation], [{}])
        np.testing.assert_equal(codec.observations[0].decode(row.vector, row.pixels), observation)


class OneMoveEach(Nim):
    def step(self, action):
        mover = self.agent_selection
        if self.truncations[mover]:
            return self._was_dead_step(action)
        self.agent_selection = "o"
        if mover == "o":
            self.rewards, self.truncations = {"x": -action, "o": action}, dict.fromkeys(self.agents, True)


def test_a_game_that_is_cut_after_one_move_each_is_learned_from():
    with erl.Trainer(**small(OneMoveEach)) as trainer:
        run = trainer.run()
    assert len(trainer.replay) > 500 and run.policy.act({"o": 5}) == {"o": 1}


def test_a_stored_game_continues_with_its_dqn_and_its_one_policy():
    folder = shutil.copytree(ROOT / "tests/fixtures/format-3-game", "run")
    with erl.Trainer(resume=folder, workers=0, trust=True) as trainer:
        learner = trainer.config.learner
        assert (learner.method, learner.n_step, learner.epsilon.end) == ("dqn", 1, 0.25)
        assert trainer.policy.network.blueprint.sides == {"x": (0, 1)}


@pytest.mark.parametrize("options", [{"per": True}, {"learner": {"n_step": 2}}])
def test_a_game_that_asks_for_what_only_dqn_has_gets_dqn(options):
    assert erl.train(NIM, steps=10, workers=0, test={"episodes": 1}, **options).config.learner.method == "dqn"


def test_what_a_fallen_agent_is_paid_later_goes_to_its_last_step_of_that_episode():
    acting = np.array([[1, 1], [1, 0], [1, 0], [0, 0], [1, 0], [1, 1]], bool)
    reward = np.array([[1, 10], [2, 20], [4, 40], [0, 0], [8, 80], [16, 160]], float)
    segment = with_later_rewards(Segment(*[np.zeros((7, 0))] * 3, np.zeros((6, 0)), reward, acting, ~acting))
    assert segment.reward.T.tolist() == [[1, 2, 4, 0, 8, 16], [70, 0, 0, 0, 0, 160]]


def test_a_game_is_learned_in_many_slots():
    policy = train(NIM, steps=8000, num_envs=8).policy
    assert [policy.act({"o": stones})["o"] for stones in (2, 4, 5)] == [1, 0, 1]


class Recall(Nim):
    """Each player sees a digit at its first turn, as a number or as a picture. It wins by naming that at its second."""

    def reset(self, seed=None, options=None):
        super().reset(seed)
        self.digits, self.moves, self.score = np.random.default_rng(seed).integers(2, size=2), 0, 0

    def observe(self, agent):
        return self.digits[self.moves] if self.moves < 2 else 2

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        if self.moves >= 2:
            self.score += (action == self.digits[self.moves - 2]) * (-1) ** self.moves
        self.moves += 1
        self.agent_selection = "xo"[self.moves % 2]
        if self.moves == 4:
            self.rewards, self.terminations = {"x": self.score, "o": -self.score}, dict.fromkeys("xo", True)


class RecallPictures(Recall):
    def observation_space(self, agent):
        return Box(0, 255, (6, 6, 1), np.uint8)

    def observe(self, agent):
        return np.uint8(255 * (np.arange(36) % 3 == super().observe(agent))).reshape(6, 6, 1)


@pytest.mark.parametrize(
    ("game", "actor"), [(RecallPictures, {"history": 2}), (Recall, {"memory": "gru", "sequence_length": 2})]
)
def test_an_agent_remembers_its_own_turns_and_no_others(game, actor):
    settings = {"evolution.pop_size": 0, "learner.mixed": False, "learner.lr": 5e-3, "learner.recent_steps": 500}
    policy, env = train(game, steps=2500, actor=actor, set=settings).policy, game()
    for seed in range(6):
        env.reset(seed)
        policy.reset()
        memory, moves = None, []
        for agent in "xoxo":
            seen = {agent: env.observe(agent)}
            moves.append(policy.act(seen)[agent])
            of_module, memory = policy.module.step({agent: torch.tensor(seen[agent])[None]}, memory)
            assert of_module[agent] == moves[-1]
            env.step(moves[-1])
        assert moves[2:] == env.digits.tolist()
    assert erl.evaluate(policy, game, 10) == [0] * 10
