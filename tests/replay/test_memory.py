import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

from erl.replay import Replay, ReplayConfig
from tests.support import blueprint_of, random_episode

SPEC = blueprint_of().spec


def every_row(replay, own=0):
    uniform = (torch.arange(len(replay), dtype=torch.float64) + 0.5) / len(replay)
    return replay.draw(uniform, own, 0.0)[0]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12), st.integers(2, 120), st.integers(1, 5))
def test_the_newest_steps_come_back_with_their_n_step_returns(lengths, capacity, n):
    rng, replay, expected = np.random.default_rng(0), Replay(SPEC, ReplayConfig(capacity=capacity)), []
    for k, length in enumerate(lengths):
        episode = random_episode(SPEC, length, rng, terminates=k % 2 == 0)
        replay.add([episode], [False])
        for t in range(length):
            ahead = min(n, length - t)
            reward = sum(0.9**i * episode.reward[t + i, 0] for i in range(ahead))
            discount = 0 if t + ahead == length and k % 2 == 0 else 0.9**ahead
            expected.append([*episode.vector[t], *episode.action[t], reward, discount, *episode.vector[t + ahead]])
        expected.append(None)
    rows, vectors = every_row(replay), replay.columns["vector"]
    batch = replay.transitions(rows, n, 0.9)
    got = torch.cat([vectors[rows], batch.action, batch.reward, batch.discount, vectors[batch.next_rows]], dim=1)
    np.testing.assert_allclose(got, [row for row in expected[-capacity:] if row], atol=1e-5)


def test_growing_keeps_every_row_and_takes_only_the_room_it_needs():
    rng, replay = np.random.default_rng(0), Replay(SPEC, ReplayConfig(capacity=10**12))
    episodes = [random_episode(SPEC, 3000, rng) for _ in range(7)]
    for episode in episodes:
        replay.add([episode], [True])
    assert replay.size < 100_000
    np.testing.assert_array_equal(
        replay.columns["action"][every_row(replay)], np.concatenate([e.action for e in episodes])
    )


def test_part_of_a_batch_comes_from_the_learners_own_episodes():
    rng, replay = np.random.default_rng(0), Replay(SPEC, ReplayConfig(capacity=500))
    replay.add([random_episode(SPEC, 20, rng) for _ in range(60)], [k % 10 == 0 for k in range(60)])
    own = replay.columns["own"][every_row(replay, own=100)]
    assert own[:100].all() and own[100:].float().mean() < 0.2


def test_a_window_never_reaches_into_the_episode_before():
    rng, replay = np.random.default_rng(0), Replay(SPEC, ReplayConfig())
    _, second = episodes = [random_episode(SPEC, 5, rng) for _ in range(2)]
    replay.add(episodes, [False, False])
    window = replay.window(torch.tensor([7, 10]), 4)
    assert window.place.tolist() == [1, 3]
    np.testing.assert_array_equal(window.vector[0, :2], second.vector[:2])
    np.testing.assert_array_equal(window.vector[1], second.vector[1:5])


def test_an_agent_that_leaves_early_ends_its_own_return_only():
    spec = blueprint_of(*[(Box(-1, 1, (1,)), Box(-1, 1, (1,)))] * 2).spec
    episode, replay = random_episode(spec, 6, np.random.default_rng(0), terminates=False), Replay(spec, ReplayConfig())
    episode.acting[2:, 1], episode.terminated[1, 1], episode.reward[:] = False, True, 1
    replay.add([episode], [False])
    batch = replay.transitions(torch.tensor([0, 2]), 3, 0.5)
    assert batch.reward[0].tolist() == pytest.approx([1.5, 1.5])
    assert batch.discount.tolist() == [[0.25, 0], [0.125, 0]]
    assert batch.acting.tolist() == [[True, True], [True, False]]


@pytest.mark.parametrize("steps", [1, 4, 7, 32])
def test_a_sequence_holds_its_drawn_step_and_stays_within_what_is_stored_of_its_episode(steps):
    rng, replay = np.random.default_rng(steps), Replay(SPEC, ReplayConfig(capacity=200))
    replay.add([random_episode(SPEC, rng.integers(1, 40), rng) for _ in range(30)], [False] * 30)
    drawn = every_row(replay)
    rows = replay.sequences(drawn, steps).view(steps, -1)
    assert (rows == drawn).any(dim=0).all()
    ids, age, left = (rows - replay.oldest_row) % replay.size, *(replay.columns[n][rows] for n in ("age", "remaining"))
    assert (left > 0).all() and (ids - age == (ids - age)[0]).all()
    stored = torch.minimum(age, ids)[0] + left[0, :, 0]
    assert [len(own.unique()) for own in rows.T] == stored.clamp(max=steps).tolist()


def test_pixels_are_never_copied_while_they_fit_their_reserved_block():
    spec = blueprint_of((Box(0, 255, (6, 6, 1), np.uint8), Box(-1, 1, (1,)))).spec
    replay, episode = Replay(spec, ReplayConfig()), random_episode(spec, 999, np.random.default_rng(0))
    replay.reserve_column("pixels", 10_000)
    block = replay.columns["pixels"]
    for _ in range(10):
        replay.add([episode], [True])
    assert replay.columns["pixels"] is block
    replay.add([episode], [True])
    np.testing.assert_equal(replay.read(9000, 11_000)["pixels"], np.tile(episode.pixels, (2, 1)))
