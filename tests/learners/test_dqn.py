import gymnasium
import numpy as np
import pytest
import stable_baselines3
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from stable_baselines3.common.logger import Logger

from erl.collect.config import ExplorationConfig
from erl.collect.noise import Noise, NoiseTables
from erl.errors import ErlError
from erl.learners import DQN
from erl.learners.experience import Experience
from erl.learners.learner import RewardScale
from erl.nets import flat
from erl.nets.heads import to_action
from erl.nets.team import TeamNetwork
from erl.nets.weights import gradients
from erl.play import Job, Sampling, Segment
from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, learner_of, random_episode, train

BRANCHES = Box(-1, 1, (4,)), MultiDiscrete([3, 2, 4])
TEAM = BRANCHES, (Box(-1, 1, (3,)), Discrete(5)), BRANCHES


def test_the_loss_and_its_gradient_equal_stable_baselines3s(monkeypatch):
    options = {"learning_rate": 0.0, "max_grad_norm": 1e9, "gamma": 0.9, "seed": 0, "device": "cpu"}
    model = stable_baselines3.DQN("MlpPolicy", gymnasium.make("CartPole-v1"), learning_starts=999, **options).learn(200)
    for parameter in model.q_net_target.parameters():
        parameter.data *= 4  # so that errors lie on both sides of the Huber loss's bend
    batch = model.replay_buffer.sample(64)
    monkeypatch.setattr(model.replay_buffer, "sample", lambda *_, **__: batch)
    model.set_logger(log := Logger(None, []))
    model.train(1)

    blueprint = blueprint_of((Box(-9, 9, (4,)), Discrete(2)), hidden=(64, 64), layer_norm=False, linear_path=False)
    learner = learner_of(blueprint, method=DQN, engine="torch", double=False, dueling=False, n_step=1, gamma=0.9)
    learner.network.genome.copy_(flat.bind(model.q_net, "cpu"))
    learner.nets.target_team.genome.copy_(flat.bind(model.q_net_target, "cpu"))
    replay = Replay(blueprint.spec, ReplayConfig())
    for seen, action, later, done, reward in zip(*(column.numpy() for column in batch[:5]), strict=True):
        rows = np.stack([seen, later]), np.zeros((2, 0), np.uint8), np.ones((2, 2), bool), np.eye(2, dtype="f")[action]
        replay.add([Segment(*rows, reward[None], np.ones((1, 1), bool), done[None] > 0)], [True])
    loss, _ = learner.loss(replay, learner.schedules(replay, 0), torch.arange(0, 128, 2), torch.ones(64))
    assert loss.item() == pytest.approx(log.name_to_value["train/loss"], rel=1e-5) and batch.dones.any()
    theirs = torch.cat([parameter.grad.flatten() for parameter in model.q_net.parameters()])
    torch.testing.assert_close(gradients(loss, actor=learner.network.actors)["actor"], theirs)


def trained(engine, agents=(BRANCHES,), actor=None, replay=None, centre=0.0, is_taught=False, **options):
    blueprint, rng = blueprint_of(*agents, **actor or {}), np.random.default_rng(0)
    memory = Replay(blueprint.spec, ReplayConfig(capacity=300, **replay or {}))
    episodes = [random_episode(blueprint.spec, rng.integers(1, 20), rng, k % 3 > 0, len(agents) > 1) for k in range(50)]
    memory.add(episodes, [k % 2 == 0 for k in range(50)])
    learner = learner_of(blueprint, seed=1, method=DQN, engine=engine, batch_size=32, **options)
    learner.rescale(learner.network.normaliser, RewardScale(10, centre))
    if is_taught:
        learner.restart(TeamNetwork(blueprint, seed=5).players(), attempt=0, rest_until=0)
        learner.network.genome.mul_(0.5)
    start = learner.state_dict()["weights"]
    metrics = learner.update(Experience(memory, learner.network, 0.99, 0), 20)
    return start, learner.state_dict()["weights"], metrics


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"double": False, "actor": {"history": 2}},
        {"dueling": False, "n_step": 1, "tau": 1, "target_period": 7, "gradient_clip": 0.1},
        {"replay": {"prioritized": True}},
        {"centre": 0.7},
        {"agents": TEAM, "actor": {"history": 2}},
        {"agents": TEAM, "is_taught": True},
    ],
    ids=lambda case: ", ".join(case),
)
def test_the_engines_agree(case):
    (start, expected, metrics), (_, got, compiled) = trained("torch", **case), trained("numba", **case)
    for name in "actor", "value":
        for part in "params", "target":
            gap, change = (np.linalg.norm(expected[name][part] - other[name][part]) for other in (got, start))
            assert gap <= 0.02 * change, (name, part)
    assert compiled["critic_loss"] == pytest.approx(metrics["critic_loss"], rel=1e-2)


def test_a_random_choice_is_an_allowed_one_and_comes_as_often_as_epsilon():
    blueprint = blueprint_of((Box(-1, 1), Discrete(4)))
    job = Job(TeamNetwork(blueprint, 0).players(), 0, sampling=Sampling(np.zeros(4, "f"), 0.3))
    noise = Noise(NoiseTables(blueprint, ExplorationConfig()), [job])
    draws = torch.from_numpy(np.concatenate([noise.block() for _ in range(100)]))
    q, mask = torch.tensor([[5e4, 9e4, -3e4, 0]]), torch.tensor([[True, False, True, True]])
    shares = to_action(q.expand_as(draws), blueprint.spec.agents[0], mask, draws).mean(dim=0)
    assert shares.tolist() == pytest.approx([0.8, 0, 0.1, 0.1], abs=0.015)


def test_continuous_actions_are_refused_with_the_learners_that_serve_them():
    with pytest.raises(ErlError, match=r"continuous actions.*sac, td3, ppo"):
        train("Pendulum-v1", config="dqn")


def test_values_keep_their_meaning_when_a_first_ending_stops_the_centring():
    learner = learner_of(blueprint_of(BRANCHES), method=DQN, gamma=0.9)
    features, normaliser = torch.randn(5, 4), learner.network.normaliser
    learner.rescale(normaliser, RewardScale(2, centre=-3))
    centred = learner.nets.value(features) / learner.reward_scale
    learner.rescale(normaliser, RewardScale(2, centre=0))
    for value in learner.nets.value, learner.nets.target_value:
        torch.testing.assert_close(value(features) / learner.reward_scale, centred - 3 / (1 - 0.9))
