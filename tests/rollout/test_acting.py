import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from erl.envs.base import Row
from erl.episode import Job, Normaliser
from erl.nets.team import TeamNetwork
from erl.rollout.acting import CompiledActors
from erl.rollout.config import ExplorationConfig
from erl.rollout.noise import Noise
from erl.rollout.torch_acting import TorchActors
from tests.support import blueprint_of, random_episode

AGENTS = (Box(-1, 1, (3,)), Box(-1, 1, (2,))), (Box(-1, 1, (2,)), Tuple([Box(-1, 1, (1,)), Discrete(4)]))


@pytest.mark.parametrize("actor", [{}, {"history": 3, "layer_norm": True, "activation": "elu", "zero_biases": False}])
def test_compiled_acting_equals_pytorchs(actor):
    blueprint, rng = (
        blueprint_of(*AGENTS, AGENTS[0], sides={"x": ["a1"], "y": ["a0", "a2"]}, **actor),
        np.random.default_rng(0),
    )
    spec, network = blueprint.spec, TeamNetwork(blueprint, seed=0)
    players, episode = [network.player(0), network.player(1)], random_episode(spec, 20, rng)
    players = [p._replace(normaliser=Normaliser(*rng.uniform(0.5, 2, (2, spec.vector)).astype("f"))) for p in players]
    noise, results = rng.normal(0, 0.3, (20, spec.action)).astype("f"), []
    for actors in CompiledActors(blueprint), TorchActors(TeamNetwork(blueprint, seed=5)):
        act, actions = actors.start(players), np.zeros_like(noise)
        for t in range(20):
            assert act(t, Row(episode.vector[t], episode.pixels[t], episode.mask[t]), noise, actions)
            actors.flush()
        results.append(actions)
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize(
    ("process", "deviation", "correlation"), [("gaussian", 0.2, 0.5), ("ou", 0.2 / (1 - 0.85**2) ** 0.5, 0.85)]
)
def test_noise_has_its_closed_form_deviation_and_correlation(process, deviation, correlation):
    blueprint = blueprint_of()
    noise = Noise(blueprint, ExplorationConfig(process=process), Job((TeamNetwork(blueprint, 0).player(0),), 3, 0.2))
    x = np.concatenate([noise.block() for _ in range(300)])[:, 0]
    assert x.std() == pytest.approx(deviation, rel=0.03)
    assert np.corrcoef(x[:-1], x[1:])[0, 1] == pytest.approx(correlation, abs=0.02)


@pytest.mark.parametrize("actor", [{"memory": "lstm"}, {"sub_policies": 2}])
def test_many_slots_in_one_call_act_as_each_would_alone(actor):
    blueprint, rng = (
        blueprint_of((Tuple([Box(0, 255, (8, 8, 1), np.uint8), Box(-1, 1, (2,))]), Box(-1, 1, (2,))), **actor),
        np.random.default_rng(0),
    )
    players = [TeamNetwork(blueprint, seed).player(0) for seed in range(3)]
    players += [players[0]._replace(genome=players[1].genome), None]
    players[2] = players[0]._replace(normaliser=Normaliser(*rng.uniform(0.5, 2, (2, 2)).astype("f")))
    episodes, results = [random_episode(blueprint.spec, 6, rng) for _ in players], []
    noise = rng.normal(0, 0.1, (6, 2)).astype("f")
    for batched in False, True:
        actors, actions = TorchActors(TeamNetwork(blueprint, 9)), np.zeros((5, 6, 2), "f")
        acts = [actors.start([player]) for player in players]
        for t in range(6):
            for k, (act, episode) in enumerate(zip(acts, episodes, strict=True)):
                act(t, Row(episode.vector[t], episode.pixels[t], episode.mask[t]), noise, actions[k])
                if not batched or k == 4:
                    actors.flush()
        results.append(actions)
    np.testing.assert_allclose(*results, atol=1e-5)
    np.testing.assert_array_equal(results[1][4], noise)


@pytest.mark.parametrize(("actions", "dimensions", "squared_length"), [(2, 3, 2), (12, 3, 3), (12, 0, 12)])
def test_many_actions_share_the_noise_of_a_few(actions, dimensions, squared_length):
    blueprint = blueprint_of((Box(-1, 1, (1,)), Box(-1, 1, (actions,))))
    job = Job((TeamNetwork(blueprint, 0).player(0),), 3, 1.0)
    noise = Noise(blueprint, ExplorationConfig(dimensions=dimensions), job)
    assert np.square([noise.block() for _ in range(100)]).sum(axis=2).mean() == pytest.approx(squared_length, rel=0.04)
