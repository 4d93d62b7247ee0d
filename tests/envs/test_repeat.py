import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

import erl
from erl.cli.checks.env import check_env
from erl.collect.collector import Collector, Setup
from erl.config.layers import build_config
from erl.envs.source import EnvSource
from erl.play import Batch, Job
from tests.cli.inline import command_status
from tests.support import small, train
from tests.toys.awkward import Clock
from tests.toys.playing import episodes_of
from tests.toys.teams import Lists, Shifts


class Counter(gymnasium.Env):
    """Sees its step, is paid it, and never ends."""

    observation_space, action_space = Box(0, np.inf, (1,)), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.got = []
        return np.zeros(1, "f"), {}

    def step(self, action):
        self.got.append(float(action[0]))
        return np.float32([len(self.got)]), len(self.got), False, False, {}


def played(env, repeat, episodes=1):
    collector = Collector(Setup(EnvSource(env, action_repeat=repeat)))
    return collector, episodes_of(collector, Batch([Job((None,), seed) for seed in range(episodes)]))


def test_a_decision_earns_its_steps_rewards_and_stops_at_the_time_limit():
    env = Counter()
    collector, (episode,) = played(TimeLimit(env, 7), 3)
    assert episode.vector[:, 0].tolist() == [0, 3, 6, 7]
    assert episode.reward[:, 0].tolist() == [1 + 2 + 3, 4 + 5 + 6, 7]
    assert env.got == np.repeat(episode.action, 3)[:7].tolist()
    assert collector.facts().time_limit == 3 and episode.complete and not episode.terminated.any()


@pytest.mark.parametrize("mode", gymnasium.vector.AutoresetMode)
def test_each_copy_in_a_vector_env_counts_its_own_repeats(mode):
    _, episodes = played(lambda: gymnasium.vector.SyncVectorEnv([Clock] * 3, autoreset_mode=mode), 2, episodes=9)
    assert len(episodes) == 9
    for episode in episodes:
        length = int(3 + episode.vector[0, 1] % 5)
        assert episode.vector[:, 0].tolist() == [*range(0, length, 2), length]
        assert episode.reward.sum() == sum(range(length + 1))


def test_a_team_decides_again_when_an_agent_leaves_or_joins():
    _, (episode,) = played(Shifts, 2)
    assert episode.acting.tolist() == [[True, True, False]] * 2 + [[False, True, True]] * 2
    assert episode.terminated[1, 0]
    assert len(played(Lists, 2)[1][0]) == 3


def test_an_action_is_not_repeated_once_it_is_forbidden():
    class Alternating(Counter):
        action_space = Discrete(2)

        def step(self, action):
            assert not self.got or action != self.got[-1]
            return *super().step([action])[:4], {"action_mask": np.arange(2) != action}

    assert len(played(TimeLimit(Alternating(), 6), 3)[1][0]) == 6


def test_a_run_counts_decisions_and_its_policy_is_played_with_its_repeat():
    env = Counter()
    run = train(TimeLimit(env, 6), steps=20, action_repeat=3, set={"test.episodes": 0})
    assert run.summary["steps"] == 20 and len(env.got) == 6 and len(set(env.got)) == 2
    erl.evaluate(erl.load_policy(run.path), TimeLimit(env, 6), 1)
    assert env.got == [env.got[0]] * 3 + [env.got[3]] * 3 and env.got[0] != env.got[3]


def test_workers_play_and_check_all_repeat(capsys, monkeypatch):
    monkeypatch.setattr("erl.cli.checks.env._STEPS", 10)
    with erl.Trainer(**small("Pendulum-v1", steps=50, action_repeat=4, workers=1)) as trainer:
        assert trainer._run.rollouts.facts.time_limit == 50
        run = trainer.run()
    assert command_status("play", run.path, "--episodes", 1) == 0
    assert "in 50 steps" in capsys.readouterr().out
    assert dict(check_env(build_config(env="Pendulum-v1", action_repeat=4)).facts)["time limit"] == "50 steps"


def test_unity_points_to_its_decision_period():
    with pytest.raises(erl.ErlError, match="Decision Period"):
        EnvSource("unity:game", action_repeat=2).open()
