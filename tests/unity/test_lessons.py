"""A curriculum, `critic_only` and an early package, against the stand-in player."""

import onnx
import pytest

import erl
from tests.support import train
from tests.unity.launcher import build
from tests.unity.playing import opened


def test_a_lesson_reaches_the_scene_as_an_environment_parameter():
    lessons = [{"set": {"bonus": 0}, "until_steps": 400}, {"set": {"bonus": 100}}]
    run = train(f"unity:{build()}", steps=900, curriculum=lessons)
    assert run.metrics["episode_return"][0] < 50 < run.summary["test_return"]


def test_a_lesson_for_unity_must_be_numbers():
    with pytest.raises(erl.ErlError, match="a lesson for Unity"):
        train(f"unity:{build()}", curriculum=[{"set": {"bonus": "high"}}])


def test_the_model_declares_a_sensor_that_is_for_the_critic_and_never_reads_it():
    run = train(f"unity:{build('--sensors', '1')}", steps=500, critic_only=["obs_0"])
    graph = onnx.load(run.path / "policy.onnx").graph
    read = {name for node in graph.node for name in node.input}
    assert [tensor.name for tensor in graph.input][:2] == ["obs_0", "obs_1"]
    assert "obs_1" in read and "obs_0" not in read


def test_only_the_editor_limits_the_time_scale():
    assert train(f"unity:{build()}", steps=50, env_kwargs={"time_scale": 500}).summary["steps"] == 50
    with pytest.raises(erl.ErlError, match="Editor takes at most 100"):
        train("unity:editor", env_kwargs={"time_scale": 500, "timeout": 1})


@pytest.mark.parametrize(("package", "warns"), [("1.0.8", True), ("2.3.0", False)])
def test_a_package_that_cannot_load_the_model_is_named_at_the_start(package, warns, caplog):
    with opened("--package", package):
        assert ("needs com.unity.ml-agents 2.0" in caplog.text) == warns
