from dataclasses import replace

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import erl
from erl.config.layers import build_config
from erl.envs.tasks import DelayedReward
from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, random_episode, small, stored_rows
from tests.toys.simple import Match

SPEC = blueprint_of().spec


def paid_last(length=200, terminates=False, earlier=0.0):
    episode = random_episode(SPEC, length, np.random.default_rng(0), terminates=terminates)
    episode.reward[:] = 0
    episode.reward[[0, -1], 0] = earlier, 50
    return episode


def stored(episode, **settings):
    replay = Replay(SPEC, ReplayConfig(**settings))
    replay.add([episode], [True])
    return replay.read(0, len(episode))["reward"]


def test_a_reward_at_the_time_limit_is_stored_in_equal_parts_and_the_episode_keeps_its_own():
    episode = paid_last()
    assert (stored(episode) == 0.25).all() and episode.reward[-1] == 50


@pytest.mark.parametrize(
    "episode", [paid_last(terminates=True), paid_last(50), paid_last(earlier=1), replace(paid_last(), complete=False)]
)
def test_a_reward_that_a_state_may_explain_stays_where_it_was_paid(episode):
    np.testing.assert_equal(stored(episode), episode.reward)


@pytest.mark.parametrize(("payment", "is_spread"), [(lambda length: 1.5 * length, True), (lambda _: 100, False)])
def test_a_payment_for_a_fall_is_spread_if_it_is_a_sum_and_never_if_it_is_a_prize(payment, is_spread):
    replay = Replay(SPEC, ReplayConfig())
    for length in range(10, 40):
        episode = paid_last(length, terminates=True)
        episode.reward[-1] = payment(length)
        ((first, _),) = replay.add([episode], [True])
    np.testing.assert_allclose(replay.read(first, first + length)["reward"], 1.5 if is_spread else episode.reward)


def test_td3_and_whoever_turns_it_off_keep_the_rewards_as_paid():
    assert stored(paid_last(), spread_late_rewards=False)[-1] == 50
    assert not build_config("erl").replay.spread_late_rewards


class Long(Match):
    def step(self, action):
        seen, reward, *_ = super().step(action)
        return seen, reward, False, False, {}


def test_a_run_stores_a_delayed_reward_with_every_step():
    with erl.Trainer(**small(lambda: DelayedReward(TimeLimit(Long(), 100)))) as trainer:
        trainer.round()
        rewards = stored_rows(trainer)["reward"][:100]
    assert np.ptp(rewards) == 0 and rewards[0] < 0
