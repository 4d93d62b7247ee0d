import ctypes.util
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import erl
from tests.cli.inline import inline
from tests.support import ROOT, cli, table, toy, train
from tests.toys.simple import Match


@pytest.fixture(autouse=True)
def _no_display(monkeypatch):
    for name in "DISPLAY", "WAYLAND_DISPLAY", "MUJOCO_GL":
        monkeypatch.delenv(name, raising=False)


def test_tensorboard_gets_the_metrics_across_a_resume():
    train(Match, steps=500, out="run", tensorboard=True)
    train(Match, steps=800, out="run", resume=True, tensorboard=True)
    events = EventAccumulator("run/tensorboard").Reload().Scalars("updates")
    assert [(event.step, event.value) for event in events] == [
        (int(row["steps"]), float(row["updates"])) for row in table("run")
    ]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(erl.ErlError, match=r'pip install "\.\[tensorboard\]"'):
        train(Match, tensorboard=True)


def test_an_episode_is_recorded_as_mp4():
    assert cli("play", ROOT / "tests/fixtures/format-1", "--video", "out.mp4").returncode == 0
    facts, *frames = imageio_ffmpeg.read_frames("out.mp4")
    assert (facts["size"], facts["fps"], len(frames)) == ((500, 500), 30, 21) and frames[0] != frames[-1]


def test_mujoco_is_recorded_as_a_gif_with_no_display_or_the_package_is_named():
    run = train("InvertedPendulum-v5", steps=400)
    result = cli("play", run.path, "--video", "out.gif")
    if not ctypes.util.find_library("OSMesa") and result.returncode:
        assert result.returncode == 2 and "libosmesa6" in result.stderr
    else:
        frames = [np.array(frame.convert("L")) for frame in ImageSequence.Iterator(Image.open("out.gif"))]
        assert len(frames) > 1 and frames[0].std() > 5 and result.stderr == ""


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="needs libosmesa6")
def test_the_camera_follows_a_body_that_runs_off():
    Path("far.py").write_text(
        "import gymnasium\n"
        "def make(render_mode=None):\n"
        "    env = gymnasium.make('HalfCheetah-v5', max_episode_steps=2, render_mode=render_mode)\n"
        "    env.unwrapped.init_qpos[0] = 20\n"
        "    return env\n"
    )
    assert cli("play", train("far.py:make", steps=20).path, "--video", "out.gif").returncode == 0
    red, green, _ = np.array(Image.open("out.gif").convert("RGB"), int).T
    assert (red > green + 20).mean() > 0.005  # the floor is grey-green, and the cheetah tan


def test_an_env_that_cannot_draw_is_explained():
    result = inline("play", train(toy("simple.Match"), steps=100).path, "--video", "out.gif")
    assert result.returncode == 2 and "must take render_mode" in result.stderr


def test_a_video_shows_its_progress_and_stops_at_its_limit():
    result = inline("play", ROOT / "tests/fixtures/format-1", "--video", "out.mp4", "--episodes", 99, "--seconds", 1)
    assert result.returncode == 0 and "30/30 steps" in result.stdout and "stopped at --seconds" in result.stdout
    assert imageio_ffmpeg.count_frames_and_secs("out.mp4")[0] == 30
    assert "Add --video" in inline("play", ROOT / "tests/fixtures/format-1", "--seconds", 1).stderr
