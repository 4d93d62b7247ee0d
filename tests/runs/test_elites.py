import runpy
import shutil
import signal
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import erl
from tests.cli.inline import inline
from tests.support import ROOT, SMALL, SMALL_FLAGS, start, table, train, wait_for
from tests.toys.simple import Match

MAZE = {"env": "erl/Maze-v0", "config": "map-elites", "steps": 6000}
OPTIONS = {"evolution.options": {"bounds": [[-1, 1], [-1, 1]], "cells": 400, "floor": -2, "sigma": 0.1}}


@pytest.fixture(scope="module", params=["warm-up", "running"])
def run(request, tmp_path_factory):
    settings = OPTIONS | {"rollout.scales": request.param, "learner.updates_per_step": 0.05}
    return train(**MAZE, set=settings, out=tmp_path_factory.mktemp("elites") / "run")


def stored(folder):
    return safetensors.numpy.load_file(Path(folder, "archive.safetensors"))


def test_an_elite_ends_where_the_archive_says_and_the_figures_are_of_those_ends(run):
    env, archive, best = gymnasium.make("erl/Maze-v0"), stored(run.path), {}
    for behavior in archive["behaviors"]:
        policy, total, done = erl.load_policy(run.path, behavior=behavior), 0, False
        seen, _ = env.reset()
        while not done:
            seen, reward, terminated, truncated, _ = env.step(policy.act(seen))
            total, done = total + reward, terminated or truncated
        np.testing.assert_allclose(seen, behavior, atol=0.02)
        cell = tuple(((seen + 1) * 10).astype(int).clip(max=19))
        best[cell] = max(best.get(cell, 0), total + 2)
    assert len(best) > 5 and run.summary["coverage"] == pytest.approx(len(best) / 400, abs=1.1 / 400)
    assert run.summary["qd_score"] == pytest.approx(sum(best.values()), rel=0.1)
    assert float(table(run.path)[-1]["test_qd_score"]) == pytest.approx(run.summary["qd_score"])
    assert np.nanmax(run.metrics["coverage"]) > 0 and (run.path / "archive.png").read_bytes().startswith(b"\x89PNG")


def test_play_export_and_report_know_the_elites(run):
    archive = stored(run.path)
    worst = archive["fitness"].argmin()
    x, y = archive["behaviors"][worst]
    played = inline("play", run.path, "--behavior", f"{x:.6f}", f"{y:.6f}", "--episodes", 1)
    assert float(played.stdout.split()[3]) == pytest.approx(archive["fitness"][worst], abs=0.02)

    assert inline("export", run.path, f"--behavior={x},{y}", "--out", "elite.onnx").returncode == 0
    seen, session = np.array([[0.1, -0.3]], np.float32), onnxruntime.InferenceSession("elite.onnx")
    np.testing.assert_allclose(session.run(None, {"obs_0": seen})[0][0], run.elite([x, y]).act(seen[0]), atol=1e-5)

    assert erl.report(run.path, out="report").rows[0]["qd_score"] == run.summary["qd_score"]
    assert "Repertoires" in Path("report/report.md").read_text()


def test_a_wrong_behaviour_or_archive_is_explained(run):
    def refusal(*words):
        result = inline(*words)
        assert result.returncode == 2
        return result.stderr

    shutil.copytree(run.path, "run")
    assert "This archive's have 2" in refusal("play", "run", "--behavior", 1)
    assert "finite" in refusal("play", "run", "--behavior", "nan,1")
    assert "--out" in refusal("export", "run", "--behavior", 0, 0)
    file = Path("run/archive.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    assert "damaged" in refusal("play", "run", "--behavior", 0, 0)
    file.unlink()
    assert "map-elites" in refusal("play", "run", "--behavior", 0, 0)


def test_a_killed_run_resumes_to_the_same_archive():
    words = "run", "--env", "erl/Maze-v0", "--config", "map-elites", "--steps", 8000, "--workers", 0, *SMALL_FLAGS
    process = start(*words, "--out", "killed", "--checkpoint-seconds", 0)
    wait_for(lambda: Path("killed/generations.csv").exists() and len(table("killed", "generations")) > 3)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert (
        inline("run", "--resume", "killed", "--workers", 0).returncode
        == inline(*words, "--out", "whole").returncode
        == 0
    )
    np.testing.assert_equal(stored("killed"), stored("whole"))


@pytest.mark.parametrize(("later", "message"), [([0.0, 1.0], "sizes"), (None, "never set")])
def test_a_descriptor_that_goes_wrong_is_named_and_the_run_is_kept(later, message):
    class Fickle(Match):
        steps = 0

        def step(self, action):
            Fickle.steps += 1
            behavior = action[:1] if Fickle.steps < 1000 else later
            return *super().step(action)[:4], {} if behavior is None else {"behavior": behavior}

    with pytest.raises(erl.ErlError, match=message):
        train(Fickle, config="map-elites", out="run", set={"novelty.descriptor": "info"})
    assert erl.load_policy("run", behavior=0).act(np.zeros(2)).shape == (2,)
    Fickle.steps = -10_000
    assert erl.train(Fickle, resume="run", workers=0).summary["status"] == "finished"


def test_the_example_measures_each_foot(monkeypatch, capsys):
    train = erl.train
    monkeypatch.setattr(erl, "train", lambda env, **rest: train(env, set=SMALL, workers=0, **rest))
    monkeypatch.setattr(sys, "argv", ["", "4000"])
    behaviors = stored(runpy.run_path(str(ROOT / "examples/foot_contact.py"), run_name="__main__")["run"].path)[
        "behaviors"
    ]
    assert 0 <= behaviors.min() < behaviors.max() <= 1 and (behaviors[:, 0] != behaviors[:, 1]).any()
