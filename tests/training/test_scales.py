from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box

from erl.storage import load_tree, save_tree
from erl.training.scales import Scales
from tests.support import blueprint_of, random_episode

BLUEPRINT = blueprint_of()


def episodes(count=50, steps=20, seed=0, terminates=True, blueprint=BLUEPRINT):
    rng = np.random.default_rng(seed)
    return [random_episode(blueprint.spec, steps, rng, terminates) for _ in range(count)]


def scales_of(*rounds, blueprint=BLUEPRINT):
    scales = Scales(blueprint)
    for played in rounds:
        scales.add(played)
    return scales


def figures(scales):
    return [*np.ravel(scales.normaliser()), scales.reward_scale()]


def paying(rewards, terminates=True):
    (episode,) = episodes(1, len(rewards), terminates=terminates)
    return replace(episode, reward=np.array(rewards, float)[:, None])


def test_features_are_standardised_and_only_those_off_centre_are_shifted():
    played = episodes()
    for episode in played:
        episode.vector[:] = episode.vector * [1e-6, 3, 0] + [0, 1e4, -70]
    seen = np.concatenate([episode.vector[:-1] for episode in played]).astype(float)
    shift, scale = scales_of(played[:1], played[1:]).normaliser()
    np.testing.assert_allclose(shift, [0, seen[:, 1].mean(), -70])
    np.testing.assert_allclose(1 / scale, [*seen.std(axis=0)[:2], 70], rtol=1e-5)


def test_mostly_zero_features_share_one_variance():
    played = episodes()
    for episode in played:
        episode.vector[:, 1:] = episode.vector[:, 1:] > 1
    seen = np.concatenate([episode.vector[:-1] for episode in played])
    np.testing.assert_allclose((seen * scales_of(played).normaliser().scale).var(axis=0), [1, 0.5, 0.5], rtol=1e-3)


@pytest.mark.parametrize("when", [0, 3, 199])
@pytest.mark.parametrize("size", [1e3, -1e9, 1e30])
def test_a_wild_observation_or_reward_sets_nothing(when, size):
    clean, wild = episodes(200), episodes(200)
    for episode in clean + wild:
        episode.vector[:, 0] += 500
    wild[when].vector[0] = wild[when].reward[0] = size
    expected, got = (figures(scales_of(*([episode] for episode in played))) for played in (clean, wild))
    np.testing.assert_allclose(got, expected, rtol=0.02)


def test_scales_follow_values_that_grow_a_millionfold():
    faint = [replace(episode, vector=episode.vector / 1e6, reward=episode.reward / 1e6) for episode in episodes()]
    grown = episodes(seed=1)
    scales, alone = scales_of(faint, grown), scales_of(grown)
    assert scales.reward_scale() == pytest.approx(2**0.5 * alone.reward_scale())
    np.testing.assert_allclose(scales.normaliser().scale, alone.normaliser().scale, rtol=0.5)


def test_one_reward_among_zeros_sets_the_scale():
    scales = scales_of([paying([0] * 97)])
    assert scales.reward_scale() == 1
    scales.add([paying([0, 0, 1e6])])
    assert scales.reward_scale() == pytest.approx(1e-5)


def test_agents_that_share_an_actor_share_their_scales():
    twins = blueprint_of(*[(Box(-9, 9, (1,)), Box(-1, 1, (1,)))] * 2)
    played = [replace(episode, vector=episode.vector * [1, 7]) for episode in episodes(blueprint=twins)]
    first, second = scales_of(played, blueprint=twins).normaliser().scale
    assert first == second == pytest.approx(1 / 5, rel=0.1)


@pytest.mark.parametrize("saved_after", [0, 2, 30])
def test_restored_scales_go_on_exactly(saved_after, tmp_path):
    before, after = episodes(saved_after), episodes(seed=1)
    save_tree(tmp_path / "scales", scales_of(before).state_dict())
    restored = Scales(BLUEPRINT)
    restored.load_state_dict(load_tree(tmp_path / "scales"))
    restored.add(after)
    assert figures(restored) == figures(scales_of(before, after))
