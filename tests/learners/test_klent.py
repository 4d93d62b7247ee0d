"""Regularised self-play, against closed forms and games whose right play is known."""

import runpy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy.optimize import minimize
from scipy.special import softmax

import erl
from erl.learners import KLENT
from erl.learners.experience import Experience
from erl.learners.klent import improved_policy
from erl.replay import Replay, ReplayConfig
from tests.support import ROOT, blueprint_of, learner_of, random_episode, table, train
from tests.toys.turns import Turns

BLUEPRINT = blueprint_of((Box(-1, 1, (3,)), Discrete(4)))
KUHN = runpy.run_path(str(ROOT / "results/kuhn.py"))


def test_the_improved_policy_maximises_the_regularised_value_of_the_allowed_moves():
    logits, q = np.random.default_rng(0).normal(size=(2, 4))

    def cost(free):
        policy = softmax(free)
        return -policy @ (q[1:] - 0.3 * np.log(policy) - 0.7 * np.log(policy / softmax(logits[1:])))

    rows = torch.tensor(logits)[None], torch.tensor(q)[None], torch.arange(4)[None] > 0
    (policy,) = improved_policy(*rows, BLUEPRINT.spec.agents[0], alpha=0.3, beta=0.7)
    np.testing.assert_allclose(policy, [0, *softmax(minimize(cost, np.zeros(3)).x)], atol=1e-4)


@pytest.mark.parametrize("terminates", [True, False])
def test_q_is_fitted_to_lambda_returns(terminates):
    learner, replay = (
        learner_of(BLUEPRINT, method=KLENT, gamma=0.9, lr=0, alpha=0.3, trace_decay=0.8),
        Replay(BLUEPRINT.spec, ReplayConfig()),
    )
    replay.add([game := random_episode(BLUEPRINT.spec, 5, np.random.default_rng(0), terminates)], [True])
    learner.update(Experience(replay, learner.network, 0.9, 0), 1)
    value = learner._improved(replay, torch.arange(6), alpha=0.3, beta=0.1)[1][:, 0]
    later = 0 if terminates else value[5]
    for t in reversed(range(5)):
        expected = learner.reward_scale * game.reward[t, 0] + 0.9 * later
        assert learner._recent.returns[t, 0] == pytest.approx(expected, abs=1e-5)
        later = 0.2 * value[t] + 0.8 * expected


class Twice(Turns):
    """`a` moves twice, and wins only by two 2s. Then `b` can halve its loss or double its win, with a 1."""

    def move(self, mover, action):
        self.total += action * (mover == "a")
        self.agent_selection = "a" if self.moves == 1 else "b"
        if mover == "b":
            won = (2 if self.total == 4 else -1) - (action == 1)
            self.end(won, -won)


def test_a_player_may_move_twice_and_its_q_guides_the_population():
    run = train(Twice, steps=4000, set={"learner.lr": 5e-3, "learner.recent_steps": 1000, "evolution.step_share": 0.2})
    assert erl.evaluate(run.policy, Twice, 1) == [1] and not run.policy.is_stochastic
    assert any("critic_guided" in column for column in table(run.path, "generations")[0])


def test_the_exploitability_of_kuhns_equilibrium_is_zero_and_that_of_random_play_is_known():
    bets = {"": (0, 0, 0), "p": (1 / 3, 0, 1), "b": (0, 1 / 3, 1), "pb": (0, 1 / 3, 1)}
    assert KUHN["exploitability"](lambda card, moves: bets[moves][card]) == pytest.approx(0, abs=1e-12)
    assert KUHN["exploitability"](lambda card, moves: 0.5) == pytest.approx(11 / 24)


def test_where_cards_are_hidden_the_saved_policy_is_the_learners_and_draws_its_moves():
    run = train(f"{ROOT}/results/kuhn.py:KuhnPoker", steps=8000, set={"learner.lr": 5e-3})
    assert run.config.learner.mixed and run.summary["champion_source"] == "learner"
    policy = erl.load_policy(run.path)
    assert policy.is_stochastic
    assert KUHN["exploitability"](KUHN["strategy_of"](policy, draws=300)) < 0.25
