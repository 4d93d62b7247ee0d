import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

import erl
from erl.config.layers import build_config
from erl.envs.tasks import DelayedReward
from erl.play import Played, Result
from erl.replay import Replay, ReplayConfig
from erl.replay.late_rewards import LateRewards
from tests.support import assert_same_run, blueprint_of, random_episode, small, stored_rows, train
from tests.toys.simple import Match

SPEC = blueprint_of().spec


def paid_last(length=200, terminates=False, earlier=0.0, complete=True):
    segment = random_episode(SPEC, length, np.random.default_rng(0), terminates=terminates)
    segment.reward[:] = 0
    segment.reward[[0, -1], 0] = earlier, 50
    return Played(0, length, segment, (Result.of(segment, complete=complete),))


def stored(*episodes, are_sums=False, capacity=10_000):
    """The rewards of the steps that the replay still holds."""
    replay = Replay(SPEC, ReplayConfig(capacity=capacity))
    late_rewards = LateRewards(replay, is_wanted=True, are_sums=are_sums)
    for episode in episodes:
        late_rewards.follow([episode], replay.add([episode.segment], [True]))
    rows = replay.read(replay.oldest, replay.next_id)
    return rows["reward"][rows["remaining"] > 0]


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize(("length", "part"), [(40, 1.25), (200, 0.25)])
def test_while_episodes_have_one_length_the_last_reward_is_stored_in_equal_parts(terminates, length, part):
    episode = paid_last(length, terminates)
    assert (stored(episode, episode) == part).all() and episode.segment.reward[-1] == 50


@pytest.mark.parametrize("episode", [paid_last(30), paid_last(earlier=1), paid_last(complete=False)])
def test_a_reward_that_a_state_may_explain_stays_where_it_was_paid(episode):
    np.testing.assert_equal(stored(episode), episode.segment.reward[:, 0])


@pytest.mark.parametrize("capacity", [10_000, 700])
@pytest.mark.parametrize("other", [paid_last(150, terminates=True), paid_last(earlier=1)])
def test_the_first_other_episode_puts_all_rewards_back(other, capacity):
    episodes = [paid_last()] * 3 + [other, paid_last()]
    held = stored(*episodes, capacity=capacity)
    np.testing.assert_equal(held, np.concatenate([own.segment.reward[:, 0] for own in episodes])[-len(held) :])


def test_rewards_that_are_said_to_be_sums_are_spread_at_any_length():
    episodes = paid_last(10, terminates=True), paid_last(25, terminates=True)
    assert stored(*episodes, are_sums=True).tolist() == [5] * 10 + [2] * 25


class Fare(Match):
    """Pays its length on arrival. That is 100 steps, but one trip in six is shorter."""

    def reset(self, **options):
        seen = super().reset(**options)
        self.length = 60 if self.np_random.random() < 1 / 6 else 100
        return seen

    def step(self, action):
        seen, _, arrives, *rest = super().step(action)
        return seen, float(arrives * self.length), arrives, *rest


class Long(Match):
    def step(self, action):
        seen, reward, *_ = super().step(action)
        return seen, reward, False, False, {}


@pytest.mark.parametrize(
    ("env", "setting", "is_spread"),
    [
        (Fare, True, False),
        (Fare, "always", True),
        (lambda: DelayedReward(Fare()), True, True),
        (lambda: gymnasium.Wrapper(DelayedReward(TimeLimit(Long(), 100))), False, False),
    ],
)
def test_a_run_spreads_a_prize_only_if_it_is_told_to(env, setting, is_spread):
    settings = {"replay.spread_late_rewards": setting, "learner.updates_per_step": 0.01}
    with erl.Trainer(**small(env, steps=3000, pop_size=0, set=settings)) as trainer:
        trainer.run()
        rows = stored_rows(trainer)
    assert (rows["reward"][rows["remaining"] > 0] != 0).mean() == pytest.approx(float(is_spread), abs=0.05)


def test_a_run_resumes_exactly_before_and_after_rewards_are_put_back(caplog):
    caplog.set_level("INFO", "erl")
    options = {"pop_size": 0, "set": {"learner.updates_per_step": 0.05}, "checkpoint_seconds": 0}
    train(Fare, steps=2400, out="whole", **options)
    assert "put back" in caplog.text
    for steps in 250, 900, 1700, 2400:
        train(Fare, steps=steps, out="parts", resume=True, **options)
    assert_same_run("whole", "parts")


def test_the_erl_paper_keeps_its_rewards_as_paid():
    assert not build_config("erl").replay.spread_late_rewards
