"""Studies on other file systems, and on clusters."""

import shutil
from pathlib import Path

import gymnasium
import pytest

import erl
from erl.config.layers import build_config
from erl.config.study import load_study, plan_runs
from erl.play import Batch, Job
from erl.runs.opening.parts import open_rollouts
from erl.workers import InlinePool
from tests.support import SMALL, toy

LONG = "a name that is far longer than any folder's should be, on any system"
DEEPEST = "checkpoint/replay-000000000000-000000000441.safetensors.4194304.partial"


def folders(**study):
    return [plan.folder for plan in plan_runs(*load_study(None, {"num_seeds": 1} | study), {})]


def test_names_that_differ_only_in_case_get_folders_that_differ_otherwise():
    named = folders(envs=["Game-v0", "game-v0"], arms={"Fast": {}, "fast": {}})
    assert len({str(folder).lower() for folder in named}) == 4
    assert folders(envs="Game-v0", arms={"fast": {}}) == [Path("runs/Game-v0/default,fast/seed0")]


def test_a_study_leaves_room_within_windows_longest_path():
    (folder,) = folders(envs=LONG, arms={LONG: {}})
    assert len(str(folder / DEEPEST)) <= 165


def test_a_study_with_other_folder_names_is_found(inline_studies):
    study = {"envs": toy("simple.Match"), "arms": {"Fast": {}}, "num_seeds": 1, "steps": 100, "set": SMALL}
    erl.ablate(out="study", **study)
    (arm,) = Path("study").glob("runs/*/*")
    shutil.move(arm, former := Path("study/runs/an-earlier-name/default,Fast"))
    arm.parent.rmdir()
    erl.ablate(out="study", **study)
    assert list(Path("study").glob("runs/*/*")) == [former]


@pytest.mark.parametrize(
    ("camera", "device", "asked"), [("shallow", "cuda", "cuda"), ("shallow", "auto", "cpu"), ("deep", "auto", "auto")]
)
def test_a_study_asks_ray_for_gpus_if_it_can_use_them(camera, device, asked, monkeypatch):
    def pool(*_, device="cpu", **__):
        raise erl.ErlError(f"asked for {device}")

    monkeypatch.setattr("erl.workers.ray_pool.RayPool", pool)
    settings = SMALL | {"actor.camera": camera}
    with pytest.raises(erl.ErlError, match=f"asked for {asked}"):
        erl.ablate("erl/Catch-v0", out="study", ray="auto", device=device, steps=100, set=settings)


def test_a_runs_workers_on_ray_leave_alone_the_gpus_that_they_have_not_reserved(monkeypatch):
    monkeypatch.setattr("erl.workers.ray_pool.RayPool", lambda factory, *_: InlinePool(factory))
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    config = build_config(env=lambda: gymnasium.make_vec("erl/Catch-v0", 2))
    episodes = open_rollouts(config, None, None, ray="auto").submit(Batch([Job((None,), 0)], device="cuda:99"))()
    assert episodes[0].results[0].complete
