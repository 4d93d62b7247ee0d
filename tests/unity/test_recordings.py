import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import erl
from erl.envs.unity.config import UnityConfig
from erl.envs.unity.demos import demo_episodes, read_demo
from erl.replay.demos import read_demos
from erl.specs import EnvSpec
from tests.support import small, stored_rows
from tests.toys.awkward import Spaces
from tests.unity.wire import floats, message, varint


def test_every_recording_decodes_to_what_is_expected(data):
    expected = json.loads((data / "unity/expected.json").read_text())["demos"]
    assert expected.keys() == {path.name for path in data.glob("unity/demos/*.demo")}
    for name, facts in expected.items():
        demo = read_demo(data / "unity/demos" / name)
        behavior, records = demo.behavior, demo.records
        shapes = [
            [shape[2], *shape[:2]] if "HWC" in name and len(shape) == 3 else shape
            for shape in facts["observation_shapes"]
        ]
        assert (behavior.name, list(map(list, behavior.shapes))) == (facts["behavior_name"], shapes)
        assert (behavior.continuous, list(behavior.branches)) == (facts["continuous_size"], facts["discrete_branches"])
        assert (len(records), sum(r.done for r in records)) == (facts["steps"], facts["episodes"])
        assert sum(r.interrupted for r in records) == facts["max_step_records"]
        assert (
            sum(r.allowed is not None and not r.allowed.all() for r in records)
            == facts["records_with_forbidden_action"]
        )
        assert sum(r.reward for r in records) == pytest.approx(facts["reward_sum"])
        sums = [seen.sum(dtype=float) / (255 if seen.dtype == np.uint8 else 1) for seen in records[0].observations]
        assert sums == pytest.approx(facts["first_observation_sums"], rel=1e-6)


def test_an_action_is_stored_with_the_observation_that_it_answered(data):
    """In Basic the observation is the position, one-hot, and actions 1 and 2 move left and right."""
    path = data / "unity/demos/ExpertBasic.demo"
    episodes = demo_episodes(path, EnvSpec((read_demo(path).behavior.agent("agent"),)))
    assert sum(episode.terminated.sum() for episode in episodes) == 10
    for episode in episodes:
        moves, kept = np.diff(episode.vector.argmax(axis=1)), ~episode.terminated[:, 0]
        np.testing.assert_array_equal(moves[kept], (episode.action @ [0, -1, 1])[kept])


@pytest.mark.parametrize("name", ["Expert3DBall", "3DBallMaxStep"])
def test_actions_line_up_in_early_and_late_recordings(data, name):
    """The first action turns the platform, whose angle is the first observation."""
    path = data / f"unity/demos/{name}.demo"
    episode = demo_episodes(path, EnvSpec((read_demo(path).behavior.agent("agent"),)))[0]
    assert np.corrcoef(np.diff(episode.vector[:, 0]), episode.action[:, 0])[0, 1] > 0.95


def test_recordings_fill_the_replay_and_are_not_counted(data):
    path, env = data / "unity/demos/3DBallMaxStep.demo", Spaces(Box(-1, 1, (8,)))
    with erl.Trainer(**small(env, demos=path, steps=500)) as trainer:
        rows = stored_rows(trainer)
        assert trainer.steps == 0 and len(rows["age"]) == 2144 and not rows["terminal"].any()
        assert trainer.run().summary["steps"] == 500
    with pytest.raises(erl.ErlError, match="is not the env's"):
        erl.Trainer(**small(Spaces(action_space=Discrete(2)), demos=path))
    Path("short.demo").write_bytes(path.read_bytes()[:5000])
    with pytest.raises(erl.ErlError, match="cut short"):
        erl.Trainer(**small(env, demos="short.demo"))


def test_a_recording_of_raw_images_is_read_in_the_order_that_is_set(caplog):
    red = np.zeros((3, 6, 8), np.uint8)
    red[0] = 255
    image = message((1, red.shape), (6, [1, 2, 2]), (4, message((1, floats(red.ravel() / 255)))))
    header, brain = message((1, 1), (3, 1)), message((7, "Look"), (9, message((1, 1))))
    record = message((1, message((13, image))), (2, message((6, floats([0])))))
    header, brain, record = (varint(len(part)) + part for part in (header, brain, record))
    (path := Path("look.demo")).write_bytes(header.ljust(33, b"\0") + brain + record)
    np.testing.assert_array_equal(read_demo(path, UnityConfig(image_order="chw")).records[0].observations[0], red)
    spec = EnvSpec((read_demo(path, UnityConfig(image_order="chw")).behavior.agent("agent"),))
    read_demos(str(path), spec, {"image_order": "chw"})
    assert not caplog.text
    read_demo(path)
    assert "env_kwargs.image_order=chw" in caplog.text
