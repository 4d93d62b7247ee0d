import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from erl.errors import ErlError
from erl.learners import SAC
from erl.learners.experience import Experience
from erl.learners.learner import RewardScale
from erl.learners.methods import METHODS
from erl.nets.team import TeamNetwork
from erl.play import Normaliser
from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, learner_of, random_episode, train

PLAIN = Box(-1, 1, (3,)), Box(-1, 1, (2,))
MIXED = Box(-1, 1, (4,)), Tuple([Discrete(3), Box(-1, 1, (1,)), MultiDiscrete([2, 4])])
DDPG = {
    "critics": 1,
    "actor_period": 1,
    "target_period": 1,
    "target_noise": 0,
    "n_step": 1,
    "normalise_gradient": False,
}
TEAM = [PLAIN, MIXED, PLAIN]
SHARED = {
    "default": {},
    "history": {"actor": {"history": 3}},
    "mixed actions": {"agents": [MIXED]},
    "team": {"agents": TEAM},
    "local critics": {"agents": TEAM, "learner": {"critic_view": "local"}, "actor": {"history": 2}},
    "prioritized": {"replay": {"prioritized": True}},
}
NORMED_ACTOR = {"layer_norm": True, "activation": "relu"}
CASES = {f"{method}, {name}": case | {"method": method} for method in ("td3", "sac") for name, case in SHARED.items()}
CASES |= {
    "ddpg": {"learner": DDPG | {"critic_layer_norm": False, "penalty": 0}},
    "td3, clipped huber, hard targets": {
        "learner": {"gradient_clip": 0.1, "huber": 0.5, "tau": 1, "target_period": 25}
    },
    "td3, two shards of a team's prioritized batch": {
        "agents": TEAM,
        "replay": {"prioritized": True},
        "learner": {"batch_size": 100, "normalise_gradient": False, "gradient_clip": 0.1},
    },
    "td3, normalised": {"actor": NORMED_ACTOR, "learner": {"critic_activation": "elu", "critic_layer_norm": True}},
    "sac, three unlike layers": {"method": "sac", "actor": NORMED_ACTOR, "learner": {"critic_hidden": (40, 9, 24)}},
    "sac, centred rewards": {"method": "sac", "centre": 0.7},
    "sac, a team's reward rates": {"method": "sac", "agents": TEAM, "centre": 0.7, "learner": {"rate_gain": 1}},
    "sac, one shard and no soap": {"method": "sac", "learner": {"shard_size": 0, "soap_inputs": 0, "recent_steps": 0}},
    "sac, four shards and recent steps": {"method": "sac", "learner": {"shard_size": 8, "recent_steps": 20}},
    "sac, a layer too wide for soap": {"method": "sac", "learner": {"critic_hidden": (40, 3), "soap_inputs": 30}},
    "sac, a team with a teacher": {"method": "sac", "agents": TEAM[:2], "is_taught": True},
    "sac, clipped": {"method": "sac", "learner": {"gradient_clip": 0.01}},
    "sac, one critic": {"method": "sac", "learner": {"critics": 1, "critic_hidden": 20, "actor_period": 1}},
    "sac, three blended critics": {
        "method": "sac",
        "learner": {"critics": 3, "pessimism": 0.5, "actor_pessimism": 0.2, "n_step": (1, 2, 5), "temperature": 0.3},
    },
}
both_methods = pytest.mark.parametrize("method", ["td3", "sac"])


def build(engine, method="td3", agents=(PLAIN,), actor=None, learner=None, replay=None, centre=0.0, is_taught=False):
    blueprint, rng = blueprint_of(*agents, **actor or {}), np.random.default_rng(0)
    memory, spec = Replay(blueprint.spec, ReplayConfig(capacity=300, **replay or {})), blueprint.spec
    episodes = [random_episode(spec, rng.integers(1, 20), rng, k % 3 > 0, len(agents) > 1) for k in range(50)]
    memory.add(episodes, [k % 2 == 0 for k in range(50)])
    settings = {"engine": engine, "critic_hidden": (24, 24), "batch_size": 32} | (learner or {})
    if method == "sac":
        settings = {"shard_size": 16} | settings
    built = learner_of(blueprint, seed=1, method=METHODS[method], **settings)
    built.rescale(
        Normaliser(*rng.uniform(0.5, 1, (2, spec.vector)).astype("f")),
        RewardScale(0.5, centre, is_continuing=bool(centre)),
    )
    if is_taught:
        built.restart(TeamNetwork(blueprint, seed=5).players(), attempt=0, rest_until=0)
        built.network.genome.mul_(0.9)
        built.rescale(Normaliser(*rng.uniform(0.5, 1, (2, spec.vector)).astype("f")), RewardScale(0.5))
    return built, memory


@pytest.mark.parametrize("case", CASES)
def test_the_engines_agree_after_many_updates(case):
    (reference, first), (compiled, second) = build("torch", **CASES[case]), build("numba", **CASES[case])
    if isinstance(reference, SAC):  # so that SOAP's bases are not the identity
        reference.train(first, 8, steps=1000)
        reference.nets.soap.refresh()
        compiled.load_state_dict(reference.state_dict())
        second.load_state_dict(first.state_dict())
    start = reference.state_dict()["weights"]
    updates = 20  # rounding soon tips a ReLU, a minimum or a prioritized draw
    losses = reference.train(first, updates, steps=1000), compiled.train(second, updates, steps=1000)
    expected, got = reference.state_dict()["weights"], compiled.state_dict()["weights"]
    for name, parts in start.items():
        for part, before in parts.items():
            gap, change = (np.linalg.norm(expected[name][part] - other) for other in (got[name][part], before))
            assert gap <= 0.02 * change, (name, part)
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)
    if first.priorities:
        torch.testing.assert_close(second.priorities.tree, first.priorities.tree, atol=1e-3, rtol=1e-3)


@both_methods
@pytest.mark.parametrize("engine", ["torch", "numba"])
def test_improving_genomes_raises_their_value_and_leaves_the_learner_alone(engine, method):
    learner, replay = build(engine, method, learner={"penalty": 0} if method == "td3" else {"temperature": 1e-6})
    learner.train(replay, 20, steps=0)
    before, genome = learner.state_dict()["weights"], learner.network.genome
    experience = Experience(replay, learner.network, 0.99, 0)
    states = experience.sample(200).states
    (improved,) = learner.improve(0, genome[None].clone(), experience, 30)
    np.testing.assert_equal(learner.state_dict()["weights"], before)
    value = learner.critic(0)(states, learner.network.actor(0)(states).tanh()).mean()
    genome.copy_(improved)
    assert learner.critic(0)(states, learner.network.actor(0)(states).tanh()).mean() > value


@both_methods
def test_numba_is_chosen_where_it_can_run_and_refused_where_not(method):
    assert build("auto", method)[0].engine.name == "numba"
    assert build("auto", method, actor={"memory": "lstm"})[0].engine.name == "torch"
    with pytest.raises(ErlError, match=r"actor\.memory"):
        build("numba", method, actor={"memory": "lstm"})


@both_methods
def test_all_that_decides_the_actions_rests_after_a_restart(method):
    learner, replay = build("torch", method, actor={"memory": "gru", "sequence_length": 2, "sub_policies": 2})
    (before,) = learner.network.players()
    learner.restart([before], attempt=1, rest_until=100)
    critics = learner.nets.weights["critic"].params.clone()
    learner.train(replay, 4, steps=99)
    np.testing.assert_equal([learner.network.player(0), learner.averaged.player(0)], [before, before])
    assert not torch.equal(learner.nets.weights["critic"].params, critics)
    learner.train(replay, 4, steps=100)
    assert all((now != then).mean() > 0.5 for now, then in zip(learner.averaged.player(0)[:2], before, strict=False))


@both_methods
def test_a_restart_forgets_a_divergence(method):
    (learner, replay), (untouched, _) = build("numba", method), build("numba", method)
    players = learner.network.players()
    learner.nets.weights["critic"].params[0] = np.nan
    learner.train(replay, 4, steps=0)
    assert learner.diverged
    for own in learner, untouched:
        own.restart(players, attempt=1, rest_until=0)
    assert not learner.diverged
    np.testing.assert_equal(learner.state_dict()["weights"], untouched.state_dict()["weights"])


@pytest.mark.parametrize(("rate", "size", "explodes"), [(1e-3, 1, False), (10, 1, True), (0, 1000, True)])
def test_values_far_beyond_any_return_are_a_divergence(rate, size, explodes):
    learner, replay = build("numba", learner={"critic_lr": rate, "gamma": 0.9})
    learner.nets.weights["critic"].restart(learner.nets.weights["critic"].params * size)
    for _ in range(5):
        learner.update(Experience(replay, learner.network, 0.9, 0), 2)
    assert learner.nets.weights["critic"].params.abs().max() <= 1000 and learner.diverged == explodes


def test_a_run_says_that_priorities_leave_no_part_of_a_batch_to_the_learner(caplog):
    with caplog.at_level("INFO", "erl"):
        train("Pendulum-v1", per=True, steps=10, set={"test.episodes": 0})
    assert "replay.own_fraction is not used" in caplog.text
