import errno
import json
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import erl
from erl.storage import load_tree, save_tree
from tests.cli.inline import command_status
from tests.support import SMALL_FLAGS, assert_same_run, small, start, stop_at, table, toy, train, wait_for
from tests.toys.simple import Counted, Match

EVERYTHING = {
    "per": True,
    "novelty": True,
    "set": {"replay.capacity": 900, "evolution.step_share": 0.6, "test.every": 450},
}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(Match, steps=1100, out=tmp_path_factory.mktemp("unbroken")).path


@pytest.mark.parametrize(
    "options",
    [
        {},
        EVERYTHING,
        {"config": "ga"},
        {"config": "cem-rl"},
        {"config": "pderl", "set": {"evolution.crossovers": []}},
        {"set": {"learner.engine": "torch", "learner.updates_per_step": 0.05}},
    ],
    ids=["default", "everything", "ga", "cem-rl", "pderl", "torch"],
)
def test_a_run_that_is_stopped_and_extended_equals_an_unbroken_one(options):
    whole = train(Match, steps=1700, **options)
    for steps, stop in (1205, 50), (1205, 700), (1205, 10**6), (1700, 10**6):
        pieces = train(Match, steps=steps, out="pieces", resume=True, callback=stop_at(stop), **options)
    assert_same_run(whole.path, pieces.path)
    assert pieces.summary | {"seconds": 0} == whole.summary | {"seconds": 0}


def test_a_run_killed_at_random_moments_equals_an_unbroken_one():
    flags = ["run", "--env", toy("simple.Match"), "--steps", 4000, "--per", "--novelty", "--workers", 0, *SMALL_FLAGS]
    flags += ["--set", "replay.capacity=1000", "--set", "test.every=500", "--checkpoint-seconds", 0]
    assert command_status(*flags, "--out", "whole") == 0
    rng, log = random.Random(0), Path("killed/metrics.csv")
    for rows in 0, 4, 12:  # the first is in the start-up, before any checkpoint
        process = start(*flags, "--resume", "--out", "killed")
        process.stdout.readline()
        wait_for(lambda rows=rows: len(table(log.parent)) >= rows)
        time.sleep(rng.uniform(0, 0.04))
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
    assert command_status("run", "--resume", "killed", "--workers", 0) == 0
    assert_same_run("whole", "killed")
    assert not list(Path("killed").rglob("*.partial"))


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 1), (signal.SIGTERM, 0)])
def test_a_signal_saves_the_run_and_exits_with_its_status(number, workers):
    flags = ["run", "--env", toy("simple.Match"), "--steps", "1M", "--workers", workers, "--out", "run", *SMALL_FLAGS]
    process = start(*flags, start_new_session=True)
    wait_for(lambda: Path("run/metrics.csv").exists() and len(table("run")) > 5)
    with pytest.raises(erl.ErlError, match="in use"):
        erl.train(resume="run")
    os.killpg(process.pid, number)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 128 + number and "--resume run" in err and "Traceback" not in err
    summary = json.loads(Path("run/summary.json").read_text())
    assert summary["status"] == "interrupted" and summary["steps"] == int(table("run")[-1]["steps"])
    assert erl.load_policy("run").act(np.zeros(2)).shape == (2,)
    steps = summary["steps"] + 500
    assert_same_run(erl.train(resume="run", steps=steps, workers=0).path, train(toy("simple.Match"), steps=steps).path)


def test_a_finished_run_resumes_at_once_and_changes_nothing():
    first = train(Counted, steps=500, out="run")
    Counted.steps, files = 0, {path: path.read_bytes() for path in first.path.rglob("*.*")}
    assert train(Counted, steps=500, out="run", resume=True).summary == first.summary
    assert Counted.steps == 0 and files == {path: path.read_bytes() for path in first.path.rglob("*.*")}


def test_a_changed_config_is_refused_by_name():
    train(Match, out="run", steps=400)
    with pytest.raises(erl.ErlError, match=r"seed was 0 and is now 3; learner.critics was 1 and is now 3"):
        train(Match, out="run", resume=True, seed=3, set={"learner.critics": 3})
    with pytest.raises(erl.ErlError, match="no run to resume"):
        erl.train(resume="elsewhere")


@pytest.mark.parametrize("pattern", ["state-*", "replay-*"])
@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]]
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(pattern, damage, caplog, unbroken):
    with erl.Trainer(**small(Match, steps=1100, out="run", checkpoint_seconds=0)) as trainer:
        while trainer.steps < 900:
            trainer.round()
    newest = max(Path("run/checkpoint").glob(pattern))
    newest.write_bytes(damage(newest.read_bytes()))
    assert_same_run(train(Match, steps=1100, out="run", resume=True).path, unbroken)
    assert newest.name in caplog.text and "the one before" in caplog.text


def test_wholly_damaged_or_newer_checkpoints_are_refused_and_left_alone():
    train(Match, out="run", checkpoint_seconds=0, callback=stop_at(700))
    older, newest = sorted(Path("run/checkpoint").glob("state-*"))
    save_tree(newest, load_tree(newest) | {"format": 99})
    with pytest.raises(erl.ErlError, match="Upgrade erl"):
        train(Match, out="run", resume=True)
    for path in older, newest:
        path.write_bytes(b"")
    with pytest.raises(erl.ErlError, match="--init-from"):
        train(Match, out="run", resume=True)
    assert older.exists() and erl.load_policy("run")


def test_a_full_disk_is_named_and_leaves_the_last_good_checkpoint(monkeypatch, unbroken):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(erl.ErlError, match="No space left"):
        train(
            Match,
            out="run",
            checkpoint_seconds=0,
            callback=lambda t: t.steps > 700 and patch.setattr(os, "fsync", no_space),
        )
    assert not list(Path("run").rglob("*.partial"))
    with erl.Trainer(**small(Match, steps=1100, out="run", resume=True)) as trainer:
        assert trainer.steps > 700
        assert_same_run(trainer.run().path, unbroken)


def test_each_row_of_replay_is_written_once_and_old_ones_are_dropped():
    written = {}

    def look(trainer):
        written.update(
            {(path.name, path.stat().st_mtime_ns): None for path in trainer.path.glob("checkpoint/replay-*")}
        )

    run = train(Match, steps=2000, checkpoint_seconds=0, callback=look, set={"replay.capacity": 500})
    spans = sorted([int(part) for part in name.split(".")[0].split("-")[1:]] for name, _ in written)
    assert [start for start, _ in spans] == [0, *(stop for _, stop in spans[:-1])]
    assert len(list(run.path.glob("checkpoint/replay-*"))) < len(spans) / 2


def test_a_checkpoint_resumes_on_the_other_engine():
    train(Match, out="run", steps=600)
    assert train(Match, steps=800, out="run", resume=True, set={"learner.engine": "torch"}).summary["engine"] == "torch"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return train(Match, steps=3000, set={"learner.gamma": 0}, out=tmp_path_factory.mktemp("first"))


@pytest.mark.parametrize("config", ["default", "ga"])
def test_a_new_run_starts_from_a_saved_policy(config, first):
    observation = np.array([0.3, -0.6])
    no_island = {"evolution.island": False, "evolution.step_share": 0.5}  # an island starts from random weights
    with erl.Trainer(**small(Match, config=config, init_from=first.path, seed=1, steps=700, set=no_island)) as trainer:
        np.testing.assert_array_equal(trainer.policy.act(observation), first.policy.act(observation))
        assert trainer.run().summary["test_return"] > -1
    assert float(table(trainer.path, "generations")[0]["best_fitness"]) > -1
    with pytest.raises(erl.ErlError, match=r"--set actor.hidden=\[16,16\]"):
        erl.train(Match, init_from=first.path, workers=0, actor={"hidden": [8]})
