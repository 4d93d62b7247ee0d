import json
import random

import numpy as np
import pytest
import torch

import erl
from tests.support import assert_same_run, cli, small, table, toy, train
from tests.toys.simple import Counted, Match, Silent


@pytest.mark.slow
def test_pendulum_is_learned_with_the_defaults():
    assert erl.train("Pendulum-v1", steps=40_000, workers=0).summary["test_return"] > -250


def test_one_seed_gives_the_same_weights_with_any_number_of_workers():
    runs = [train("Hopper-v5", steps=3000, workers=workers, set={"evolution.step_share": 0.5}) for workers in (0, 1, 2)]
    assert runs[0].summary["generation"] > 2 and runs[0].summary["updates"] > 300
    assert_same_run(runs[0].path, runs[1].path)
    assert_same_run(runs[0].path, runs[2].path)


def test_every_step_is_counted_and_tests_are_not():
    Counted.steps = 0
    run = train(Counted, steps=1234)
    assert Counted.steps == 1234 + run.summary["final_evaluation_steps"] + 3 * 10
    run = train(Counted, steps=1234, set={"test.every": 500})
    rows = table(run.path)
    assert run.summary["steps"] == int(rows[-1]["steps"]) == 1234
    assert [int(row["steps"]) for row in rows if row["test_return"]] == [500, 1000, 1234]


def test_testing_changes_nothing():
    often, never = (train(Match, steps=800, set={"test.every": every}) for every in (100, 0))
    assert often.summary["test_returns"] == never.summary["test_returns"]


@pytest.mark.figures
def test_the_folder_holds_the_run_and_its_config_repeats_it():
    run = train(toy("simple.Match"), steps=700, out="first")
    names = {"config.yaml", "metrics.csv", "summary.json", "policy.safetensors", "curve.png", "checkpoint"}
    assert names <= {path.name for path in run.path.iterdir()}
    assert run.summary == json.loads((run.path / "summary.json").read_text())
    assert run.summary["test_return"] == pytest.approx(np.mean(run.summary["test_returns"]))
    assert_same_run(run.path, erl.train(config="first/config.yaml", workers=0).path)


def test_a_run_is_replaced_only_with_overwrite_and_other_files_stay(tmp_path):
    before = (train(Match, steps=100, out="run").path / "policy.safetensors").read_bytes()
    (tmp_path / "run/notes.txt").write_text("mine")
    with pytest.raises(erl.ErlError, match="--overwrite"):
        train(Match, out="run", seed=1)
    with pytest.raises(erl.ErlError, match="no env"):
        train("Nothing-v0", out="run", overwrite=True)
    assert (tmp_path / "run/policy.safetensors").read_bytes() == before
    assert train(Match, steps=100, out="run", seed=1, overwrite=True).summary["seed"] == 1
    assert (tmp_path / "run/notes.txt").read_text() == "mine"


def test_a_callback_can_stop_the_run():
    run = train(Match, steps=10**6, callback=lambda trainer: trainer.steps > 800 and trainer.stop())
    assert run.summary["status"] == "stopped" and 800 < run.summary["steps"] < 1200
    assert len(run.summary["test_returns"]) == 3


def test_rounds_by_hand_equal_train():
    with erl.Trainer(**small(Match, steps=800)) as trainer:
        while not trainer.done:
            assert trainer.round()["steps"] == trainer.steps
    assert_same_run(trainer.path, train(Match, steps=800).path)


@pytest.mark.integration
def test_the_run_that_compiles_equals_one_that_loads_its_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    flags = "--env", "HalfCheetah-v5", "--steps", 3000, "--workers", 0, "--set", "exploration.warmup_steps=1000"
    said = [cli("run", *flags, "--set", "test.episodes=0", "--out", out).stderr for out in "ab"]
    assert ["Compiling" in text for text in said] == [True, False]
    assert_same_run("a", "b")


def test_a_target_or_a_time_limit_ends_the_run():
    reached = train(Match, steps=10**6, target_return=-2).summary
    assert reached["status"] == "target_reached" and reached["champion_return"] >= -2
    assert train(Match, steps=10**9, minutes=0.005).summary["status"] == "time_limit"


@pytest.mark.parametrize("share", [0.0, 0.3, 0.9])
def test_a_fixed_share_of_steps_goes_to_the_population(share):
    metrics = train(Match, steps=4300, set={"evolution.step_share": share, "learner.updates_per_step": 0.05}).metrics
    assert metrics["population_steps"][-1] / (4300 - metrics["trial_steps"][-1]) == pytest.approx(share, abs=0.06)


def test_trials_keep_to_a_fixed_share_without_a_learner():
    run = train(Silent, steps=4300, set={"learner.enabled": False, "evolution.trial_share": 0.05})
    assert float(table(run.path)[-1]["trial_steps"]) / 4000 == pytest.approx(0.05, abs=0.02)


def test_a_run_prints_nothing_and_leaves_global_random_state_alone(capfd):
    def states():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002

    before = states()
    train(Match, steps=800)
    np.testing.assert_equal(states(), before)
    assert capfd.readouterr() == ("", "")
