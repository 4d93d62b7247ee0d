import itertools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple

from erl.episode import Normaliser
from erl.errors import ErlError
from erl.learners.experience import Experience
from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, learner_of, random_episode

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
CASES = {
    "default": {},
    "ddpg": {"learner": DDPG | {"critic_layer_norm": False, "penalty": 0}},
    "clipped huber, hard targets": {"learner": {"gradient_clip": 0.1, "huber": 0.5, "tau": 1, "target_period": 25}},
    "normalised actor": {
        "actor": {"layer_norm": True, "activation": "relu"},
        "learner": {"critic_activation": "elu", "critic_layer_norm": True},
    },
    "history": {"actor": {"history": 3}},
    "mixed actions": {"agents": [MIXED]},
    "team": {"agents": [PLAIN, MIXED, PLAIN]},
    "local critics": {"agents": [PLAIN, MIXED, PLAIN], "learner": {"critic_view": "local"}, "actor": {"history": 2}},
    "prioritized": {"replay": {"prioritized": True}},
}


def build(engine, agents=(PLAIN,), actor=None, learner=None, replay=None):
    blueprint, rng = blueprint_of(*agents, **actor or {}), np.random.default_rng(0)
    memory, spec = Replay(blueprint.spec, ReplayConfig(capacity=300, **replay or {})), blueprint.spec
    episodes = [random_episode(spec, rng.integers(1, 20), rng, k % 3 > 0, len(agents) > 1) for k in range(50)]
    memory.add(episodes, [k % 2 == 0 for k in range(50)])
    built = learner_of(blueprint, seed=1, engine=engine, critic_hidden=(24, 24), batch_size=32, **learner or {})
    built.rescale(Normaliser(*rng.uniform(0.5, 1, (2, spec.vector)).astype("f")), reward_scale=0.5)
    return built, memory


@pytest.mark.parametrize("case", CASES)
def test_the_engines_agree_after_many_updates(case):
    (reference, first), (compiled, second) = build("torch", **CASES[case]), build("numba", **CASES[case])
    start = {name: weights.params.clone() for name, weights in reference.nets.weights.items()}
    updates = 30 if case == "prioritized" else 100  # rounding soon tips a prioritized draw to another row
    losses = reference.train(first, updates, steps=1000), compiled.train(second, updates, steps=1000)
    for name, part in itertools.product(["actor", "critic"], ["params", "target"]):
        expected, got = (getattr(learner.nets.weights[name], part) for learner in (reference, compiled))
        assert (got - expected).norm() < 0.02 * (expected - start[name]).norm()
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)
    if first.priorities:
        torch.testing.assert_close(second.priorities.tree, first.priorities.tree, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("engine", ["torch", "numba"])
def test_improving_genomes_raises_their_value_and_leaves_the_learner_alone(engine):
    learner, replay = build(engine, learner={"penalty": 0})
    learner.train(replay, 20, steps=0)
    before, states, genome = learner.state_dict()["weights"], torch.randn(200, 3), learner.nets.team.genome
    (improved,) = learner.improve(0, genome[None].clone(), Experience(replay, learner.network, 0.99, 0), 100)
    np.testing.assert_equal(learner.state_dict()["weights"], before)
    value = learner.value(0, states, learner.nets.team.actor(0)(states).tanh()).mean()
    genome.copy_(improved)
    assert learner.value(0, states, learner.nets.team.actor(0)(states).tanh()).mean() > value


def test_numba_is_chosen_where_it_can_run_and_refused_where_not():
    assert build("auto")[0].engine.name == "numba"
    assert build("auto", actor={"memory": "gru"})[0].engine.name == "torch"
    with pytest.raises(ErlError, match=r"actor\.memory"):
        build("numba", actor={"memory": "gru"})
