"""The examples that use the callback, against the real libraries, offline."""

import json
import runpy
import sys
from pathlib import Path

import pytest

import erl
from tests.support import ROOT, SMALL, toy

pytestmark = pytest.mark.integration


@pytest.fixture
def example(monkeypatch):
    """Runs one with small networks, and returns its variables."""
    switches = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_MODE": "offline",
        "WANDB_CONSOLE": "off",
        **{f"WANDB_{kind}_DIR": str(Path.cwd()) for kind in ("CACHE", "CONFIG", "DATA")},
    }
    for name, value in switches.items():
        monkeypatch.setenv(name, value)
    train = erl.train
    monkeypatch.setattr(erl, "train", lambda env, set=(), **rest: train(env, set=SMALL | dict(set), workers=0, **rest))

    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, toy("simple.Match"), *map(str, words)])
        return runpy.run_path(str(ROOT / f"examples/{name}.py"))

    return run


def test_optuna_prunes_a_trial_that_falls_behind(example):
    trials = example("with_optuna", 2000, 6)["study"].trials
    states = [trial.state.name for trial in trials]
    runs = [erl.load_run(folder).summary for folder in sorted(Path("runs").iterdir())]
    assert {"COMPLETE", "PRUNED"} == set(states)
    for trial, state, summary in zip(trials, states, runs, strict=True):
        assert summary["steps"] < 2000 if state == "PRUNED" else trial.value == summary["test_return"]


def test_wandb_gets_every_round(example):
    variables = example("with_wandb", 700)
    sys.modules["wandb"].teardown()
    (log,) = Path("wandb").glob("offline-run-*/*.wandb")
    run, logged = variables["run"], log.read_bytes()
    for name in "critic_loss", "champion_return":
        assert json.dumps(run.metrics[name][-1]).encode() in logged
    assert json.dumps(run.summary["test_return"]).encode() in logged and b"warmup_steps" in logged


def test_mlflow_gets_every_round(example, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
    variables = example("with_mlflow", 700)
    mlflow, run = variables["mlflow"], variables["run"]
    logged, client = mlflow.last_active_run(), mlflow.MlflowClient()
    history = client.get_metric_history(logged.info.run_id, "updates")
    assert [(point.step, point.value) for point in history] == [
        *zip(run.metrics["steps"], run.metrics["updates"], strict=True)
    ]
    assert logged.data.metrics["test_return"] == run.summary["test_return"]
    assert {file.path for file in client.list_artifacts(logged.info.run_id)} == {"config.yaml", "policy.safetensors"}
