import gc
import math
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
import pytest

import erl
from tests.cli.inline import inline
from tests.support import (
    ROOT,
    SMALL,
    SMALL_FLAGS,
    STORE_ALL,
    assert_same_run,
    small,
    start,
    stored_rows,
    table,
    toy,
    train,
    wait_for,
)
from tests.toys.awkward import GlobalRandom, Mishap, Poisoned
from tests.toys.simple import Match


@pytest.fixture
def mishaps(tmp_path, monkeypatch):
    (folder := tmp_path / "mishaps").mkdir()
    monkeypatch.setenv("MISHAPS", str(folder))
    return lambda *names: [(folder / f"{name}.{k}").touch() for k, name in enumerate(names)]


def test_a_worker_that_dies_or_hangs_is_replaced_and_nothing_changes(mishaps, caplog):
    options = {"steps": 2500, "set": {"rollout.timeout": 2}}
    calm = train(Mishap, **options)
    mishaps("die", "hang")
    assert_same_run(train(Mishap, workers=1, **options).path, calm.path)
    assert "killed by signal 9" in caplog.text and "no progress for 2 seconds" in caplog.text
    assert not psutil.Process().children()


def test_a_job_that_always_kills_its_worker_is_given_up():
    class Fatal(Mishap):
        def step(self, action):
            self.die()

    with pytest.raises(erl.EnvError, match="failed 2 times"):
        train(Fatal, workers=1, set={"rollout.retries": 1})


def test_no_child_outlives_a_killed_run_not_even_one_stuck_in_c(mishaps):
    mishaps("lock_up")
    process = start("run", "--env", toy("awkward.Mishap"), "--workers", "2", *SMALL_FLAGS)
    wait_for(Path("locked").exists)
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) >= 3 and family[-1].environ()["OMP_NUM_THREADS"] == "1"
    process.kill()
    process.communicate(timeout=30)
    wait_for(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in family), 30)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_exception_shows_the_users_traceback_and_the_run_resumes(mishaps, workers):
    mishaps("fail")
    result = inline(
        "run", "--env", toy("awkward.Mishap"), "--steps", 1000, "--workers", workers, "--out", "run", *SMALL_FLAGS
    )
    assert result.returncode == 1 and "at step 10 of the episode with seed" in result.stderr
    assert (
        "awkward.py" in result.stderr
        and "the user's own mistake" in result.stderr
        and "erl/rollout" not in result.stderr
    )
    with erl.Trainer(resume="run", workers=0) as trainer:
        assert trainer.steps > 400
        assert_same_run(trainer.run().path, train(Mishap, steps=1000).path)


@pytest.mark.parametrize(
    ("what", "value", "named"),
    [
        ("observation", math.nan, "observation[1] is NaN"),
        ("observation", math.inf, "observation[1] is infinite"),
        ("reward", math.nan, "reward is NaN"),
        ("reward", -math.inf, "reward is infinite"),
    ],
)
def test_a_value_that_is_not_finite_is_named_and_goes_no_further(what, value, named, caplog):
    trainer = erl.Trainer(**small(lambda: Poisoned(what, value), set=STORE_ALL | {"evolution.step_share": 0.5}))
    summary, rows = trainer.run().summary, stored_rows(trainer)
    assert f"{named} at step 4" in caplog.text and summary["faults"] > 5
    assert all(np.isfinite(array).all() for array in [*rows.values(), *trainer._run.training.network.normaliser])
    assert (rows["remaining"] > 0).sum() + summary["faults"] == summary["steps"]
    assert summary["champion_return"] < 0 and summary["learner_restarts"] == 0
    assert all(float(row["best_fitness"] or -1) < 0 for row in table(trainer.path, "generations"))


def test_an_env_that_only_ever_fails_ends_the_run():
    with pytest.raises(erl.ErlError, match="in a row broke down"):
        train(lambda: Poisoned("reward", math.nan, always=True))


def test_a_diverged_learner_is_reported_and_never_injected(caplog):
    wild = {"learner.critic_lr": 1e12, "learner.actor_lr": 1e12, "evolution.step_share": 0.5}
    trainer = erl.Trainer(**small(Match, steps=3000, set=wild))
    summary = trainer.run().summary
    assert (summary["learner_restarts"], summary["status"]) == (4, "learner_diverged") and "diverged" in caplog.text
    assert trainer.genomes.abs().max() < 100
    with pytest.raises(erl.ErlError, match=r"learner\.critic_lr"):
        train(Match, pop_size=0, set=wild)


def test_an_env_that_prints_and_uses_the_global_generator_still_repeats():
    assert_same_run(*(train(GlobalRandom, steps=600, workers=workers).path for workers in (0, 2)))


def test_a_script_needs_no_main_guard_and_its_env_may_hold_a_lambda():
    Path("script.py").write_text(
        f"""import sys; sys.path.append({str(ROOT)!r})
import erl, gymnasium
from tests.toys.simple import Match
print("script ran")
pay = lambda: 2.5
class Own(Match):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, pay(), *rest
gymnasium.register("Own-v0", Own)
for env in Own, "Own-v0":
    print(erl.train(env, steps=700, workers=2, set={SMALL}).summary["test_return"])
"""
    )
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=200)
    assert (result.stdout.split("\n"), result.stderr) == (["script ran", "25.0", "25.0", ""], "")


def test_memory_stays_flat_over_ten_times_a_full_replay():
    settings = {"replay.capacity": 500, "novelty.capacity": 20, "evolution.step_share": 0.5, "evolution.memory": 125}
    with erl.Trainer(
        **small(Match, steps=10**6, per=True, novelty=True, set=settings, checkpoint_seconds=1)
    ) as trainer:

        def used_at(steps):
            while trainer.steps < steps or trainer._run.training.loop.schedule.learner_plays:  # it plans more jobs
                trainer.round()
            gc.collect()
            sys._clear_type_cache()  # it keeps up to 4,096 attribute names alive
            return tracemalloc.get_traced_memory()[0], psutil.Process().memory_info().rss

        used_at(1500)
        tracemalloc.start()
        (heap, resident), (later_heap, later_resident) = used_at(3000), used_at(8000)
        tracemalloc.stop()
    assert later_heap - heap < 50_000 and later_resident - resident < 5_000_000


@pytest.mark.parametrize("setting", ["replay.capacity", "evolution.pop_size", "actor.hidden", "learner.batch_size"])
def test_what_cannot_fit_in_memory_is_refused_with_an_estimate(setting):
    with pytest.raises(erl.ErlError, match=rf"about .* TB of memory, .* for {setting}"):
        train(Match, steps=10**13, pop_size=None if "pop" in setting else 0, set={setting: 10**12})
    assert not Path("runs").exists()


def test_an_id_that_a_file_registers_works_in_a_worker():
    Path("own.py").write_text(
        (ROOT / "tests/toys/simple.py").read_text() + "gymnasium.register('FromFile-v0', Delayed)\n"
    )
    assert train("own.py:FromFile-v0", steps=400, workers=1).summary["test_return"] == 1


def test_a_factory_that_cannot_travel_stays_in_this_process_unless_workers_are_asked_for():
    lock = threading.Lock()
    assert train(lambda: lock and Match(), steps=400, workers=None).summary["steps"] == 400
    with pytest.raises(erl.ErlError, match="--workers 0"):
        train(lambda: lock and Match(), workers=1)


@pytest.mark.parametrize("key", ["learner.batch_size", "evolution.episodes"])
def test_a_size_that_cannot_fit_is_refused(key):
    with pytest.raises(erl.ErlError, match=key):
        erl.Trainer("CartPole-v1", workers=0, set={key: 10**9})
