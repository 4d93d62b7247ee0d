import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, Tuple

from erl.collect.acting import CompiledActors, CompiledNetworks
from erl.collect.collector import actors_for
from erl.collect.config import ExplorationConfig
from erl.collect.noise import Noise, NoiseTables
from erl.collect.torch_acting import TorchActors
from erl.envs.arrays import Arrays, Tensors
from erl.envs.interface import Row, Tick
from erl.learners import SAC
from erl.nets.team import TeamNetwork
from erl.play import Job, Normaliser, Sampling
from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, learner_of, random_episode

AGENTS = (Box(-1, 1, (3,)), Box(-1, 1, (2,))), (Box(-1, 1, (2,)), Tuple([Box(-1, 1, (1,)), Discrete(4)]))


def alone(blueprint, players, segment, noise):
    """The actions [T, action] of one episode: through the kernel that `Solo` calls, or else in one slot."""
    actions = np.zeros_like(noise)
    if not (blueprint.beyond_kernels or blueprint.has_encoder):
        act = CompiledNetworks(blueprint).bind(players)
        for t in range(len(noise)):
            assert act(t, segment.vector[t], segment.mask[t] if blueprint.spec.mask else actions[t] < 9, noise, actions)
        return actions
    return in_one_slot(actors_for(blueprint, 9, "cpu", Arrays(), slots=1), players, segment, noise)


def in_one_slot(actors, players, segment, noise):
    actors.load([players])
    actors.assign(np.zeros(1, int))
    rows = (Row(*(getattr(segment, name)[t, None] for name in Row._fields)) for t in range(len(noise)))
    return np.concatenate([actors.act(tick_of(row, np.array([t == 0])), noise[t, None]) for t, row in enumerate(rows)])


def tick_of(row, begins):
    return Tick(*[None] * 5, begins | True, row, np.ones((len(begins), 3), bool), begins, begins)


def in_pytorch(blueprint, slots):
    return TorchActors(TeamNetwork(blueprint, seed=5), slots, Arrays())


def noise_of(blueprint, jobs, slots=1, **settings):
    return Noise(NoiseTables(blueprint, ExplorationConfig(**settings)), jobs, slots)


WITH_CAMERA = Tuple([Box(0, 255, (30, 9, 3), np.uint8), Box(-1, 1, (2,))]), Discrete(3)


@pytest.mark.parametrize(
    ("agent", "actor"),
    [
        (AGENTS[0], {}),
        (AGENTS[0], {"linear_path": False}),
        (AGENTS[0], {"history": 3, "layer_norm": True, "activation": "elu", "zero_biases": False}),
        (WITH_CAMERA, {"history": 2}),
        (WITH_CAMERA, {"memory": "gru"}),
    ],
)
def test_compiled_acting_equals_pytorchs(agent, actor):
    blueprint = blueprint_of(agent, AGENTS[1], agent, sides={"x": ["a1"], "y": ["a0", "a2"]}, **actor)
    rng = np.random.default_rng(0)
    spec, network = blueprint.spec, TeamNetwork(blueprint, seed=0)
    network.genome += torch.tensor(rng.normal(0, 0.1, len(network.genome)))  # a linear path starts at zero
    network.encoding += torch.tensor(rng.normal(0, 0.05, len(network.encoding)))
    players, episode = [network.player(0), network.player(1)], random_episode(spec, 20, rng)
    players = [p._replace(normaliser=Normaliser(*rng.uniform(0.5, 2, (2, spec.vector)).astype("f"))) for p in players]
    noise = rng.normal(0, 0.3, (20, spec.action)).astype("f")
    expected = in_one_slot(in_pytorch(blueprint, 1), players, episode, noise)
    np.testing.assert_allclose(alone(blueprint, players, episode, noise), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("process", "deviation", "correlation"), [("gaussian", 0.2, 0.5), ("ou", 0.2 / (1 - 0.85**2) ** 0.5, 0.85)]
)
def test_noise_has_its_closed_form_deviation_and_correlation(process, deviation, correlation):
    blueprint = blueprint_of()
    noise = noise_of(blueprint, [Job((TeamNetwork(blueprint, 0).player(0),), 3, 0.2)], process=process)
    x = np.concatenate([noise.block() for _ in range(300)])[:, 0]
    assert x.std() == pytest.approx(deviation, rel=0.03)
    assert np.corrcoef(x[:-1], x[1:])[0, 1] == pytest.approx(correlation, abs=0.02)


SEEING = ((Tuple([Box(0, 255, (8, 8, 1), np.uint8), Box(-1, 1, (2,))]), Box(-1, 1, (2,))),)


@pytest.mark.parametrize(
    ("agents", "actor", "arrays"),
    [
        (SEEING, {"memory": "lstm"}, Arrays()),
        (SEEING, {"memory": "gru", "history": 2}, Arrays()),
        (SEEING, {"sub_policies": 2}, Tensors("cpu")),
        (AGENTS, {"history": 3, "zero_biases": False}, Arrays()),
        (AGENTS, {}, Tensors("cpu")),
    ],
)
def test_many_slots_in_one_call_act_as_each_would_alone(agents, actor, arrays):
    blueprint, rng = blueprint_of(*agents, **actor), np.random.default_rng(0)
    spec = blueprint.spec
    players = [TeamNetwork(blueprint, seed).player(0) for seed in range(3)]
    players += [players[0]._replace(genome=players[1].genome), None]
    players[2] = players[0]._replace(normaliser=Normaliser(*rng.uniform(0.5, 2, (2, spec.vector)).astype("f")))
    team = rng.permutation(np.repeat(range(5), [35, 5, 2, 1, 1]))
    episodes = [random_episode(spec, 6, rng) for _ in team]
    noise = rng.normal(0, 0.1, (6, len(team), spec.action)).astype("f")
    expected = np.zeros_like(noise)
    for slot, episode in enumerate(episodes):
        for start, stop in (0, 3 + slot % 2), (3 + slot % 2, 6):
            own = np.ascontiguousarray(noise[start:stop, slot])
            expected[start:stop, slot] = alone(blueprint, [players[team[slot]]], episode.between(start, stop), own)

    actors = actors_for(blueprint, 9, "cpu", arrays, len(team))
    actors.load([[player] for player in players])
    actors.assign(arrays.put(team, "int64"))
    for t in range(6):
        parts = (np.stack([getattr(episode, name)[t] for episode in episodes]) for name in Row._fields)
        row = Row(*(arrays.put(part, part.dtype.name) for part in parts))
        begins = arrays.put([t in (0, 3 + slot % 2) for slot in range(len(team))], "bool")
        together = actors.act(tick_of(row, begins), arrays.put(noise[t], "float32"))
        np.testing.assert_allclose(arrays.get(together), expected[t], atol=1e-5)


def test_each_slot_gets_its_teams_noise():
    blueprint = blueprint_of((Box(-1, 1, (1,)), Tuple([Box(-1, 1, (1,)), Discrete(2)])))
    players = TeamNetwork(blueprint, 0).players()

    def draws(*jobs):
        noise = noise_of(blueprint, jobs, slots=100 * len(jobs))
        ticks = np.array([noise.draw(np.repeat(range(len(jobs)), 100)) for _ in range(200)])
        return np.split(ticks, len(jobs), axis=1)

    silent, noisy, random = draws(Job(players, 0), Job(players, 0, 0.2), Job((None,), 0))
    assert not silent.any()
    assert noisy[..., 0].std() == pytest.approx(0.2, rel=0.03)
    assert np.corrcoef(noisy[:-1, :, 0].ravel(), noisy[1:, :, 0].ravel())[0, 1] == pytest.approx(0.5, abs=0.02)
    assert np.abs(random[..., 0]).max() <= 1 and random[..., 0].var() == pytest.approx(1 / 3, rel=0.03)

    softmax, greedy = (Job(players, 0, sampling=Sampling(np.float32([1, s, s]), e)) for s, e in [(1, 0), (0, 0.3)])
    chances = [(own[..., 1] > own[..., 2] + 1).mean() for own in draws(softmax, greedy)]
    assert chances == pytest.approx([1 / (1 + np.e), 0.15], abs=0.015)


@pytest.mark.parametrize(("actions", "dimensions", "squared_length"), [(2, 3, 2), (12, 3, 3), (12, 0, 12)])
def test_many_actions_share_the_noise_of_a_few(actions, dimensions, squared_length):
    blueprint = blueprint_of((Box(-1, 1, (1,)), Box(-1, 1, (actions,))))
    job = Job((TeamNetwork(blueprint, 0).player(0),), 3, 1.0)
    noise = noise_of(blueprint, [job], dimensions=dimensions)
    assert np.square([noise.block() for _ in range(100)]).sum(axis=2).mean() == pytest.approx(squared_length, rel=0.04)


def sampling_sac(blueprint):
    """Its deviations differ from state to state."""
    learner = learner_of(blueprint, method=SAC, deviation_hidden=(40, 3))
    learner.nets.weights["deviation"].params.normal_(0, 0.2, generator=torch.Generator().manual_seed(0))
    return learner


@pytest.mark.parametrize("slots", [1, 3, 40])
@pytest.mark.parametrize("acting", [CompiledActors, in_pytorch])
def test_an_explorer_plays_the_action_that_sacs_target_samples(acting, slots):
    blueprint = blueprint_of(*AGENTS, AGENTS[0], sides={"x": ["a1"], "y": ["a0", "a2"]})
    learner, rng = sampling_sac(blueprint), np.random.default_rng(0)
    episode, noise = random_episode(blueprint.spec, 2 * slots - 1, rng), rng.normal(size=(2 * slots, 9)).astype("f")
    now = learner.schedules(Replay(blueprint.spec, ReplayConfig()), 0)
    with torch.no_grad():
        given = [torch.tensor(part) for part in (episode.vector, episode.mask, noise)]
        sampled = torch.cat([learner.sample(i, now, *given).action for i in learner.agents], dim=1).numpy()

    teams, team = (learner.explorers(), learner.network.players()), np.arange(2 * slots) % 2
    expected = np.array([alone(blueprint, players, episode, noise) for players in teams])
    np.testing.assert_allclose(expected[0], sampled, atol=1e-4)

    actors = acting(blueprint, 2 * slots)
    actors.load(teams)
    actors.assign(team)
    tick = tick_of(Row(episode.vector, episode.pixels, episode.mask), np.ones(2 * slots, bool))
    np.testing.assert_allclose(actors.act(tick, noise), expected[team, range(2 * slots)], atol=1e-4)


def test_an_explorers_noise_is_standard_and_independent_and_its_opponents_is_the_usual():
    blueprint = blueprint_of(AGENTS[1], AGENTS[0], sides={"x": ["a0"], "y": ["a1"]})
    learner = sampling_sac(blueprint)
    job = Job((learner.explorers()[0], learner.network.player(1)), 3, 0.2)
    single, slots = noise_of(blueprint, [job]), noise_of(blueprint, [job])
    in_one = np.concatenate([single.block() for _ in range(100)])
    for x in in_one, np.concatenate([slots.draw(np.zeros(1, int)) for _ in in_one]):
        assert x.std(axis=0) == pytest.approx([1, *[np.pi / 6**0.5] * 4, 0.2, 0.2], rel=0.05)  # Gumbel's in between
        assert np.corrcoef(x[:-1, 0], x[1:, 0])[0, 1] == pytest.approx(0, abs=0.03)
