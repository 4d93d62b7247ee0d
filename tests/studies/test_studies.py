import csv
import os
import runpy
import shutil
import signal
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

import erl
from erl.config.study import load_study, plan_runs
from erl.reports.results import load_results
from tests.cli.inline import inline
from tests.support import ROOT, SMALL, SMALL_FLAGS, start, table, toy, train, wait_for
from tests.toys.simple import Match

MATCH = toy("simple.Match")
pytestmark = pytest.mark.usefixtures("inline_studies")
SETTINGS = {key: value for key, value in SMALL.items() if key != "evolution.pop_size"}


def study(out="study", **options):
    return erl.ablate(
        **{"envs": MATCH, "pop_sizes": [0, 3], "num_seeds": 2, "steps": 1000, "set": SETTINGS, "jobs": 1} | options,
        out=out,
    )


def returns(folder):
    return [(row["pop_size"], row["seed"], row["steps"], row["test_return"]) for row in table(folder, "results")]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """On a real pool, and with its figures."""
    return study(tmp_path_factory.mktemp("whole"), steps=2000)


def test_every_arm_gets_the_same_steps_seeds_and_test_points(whole):
    assert [(row["pop_size"], row["seed"], row["steps"]) for row in whole.rows] == [
        (p, s, 2000) for p in (0, 3) for s in (0, 1)
    ]
    for row in whole.rows:
        assert [int(r["steps"]) for r in table(whole.path / row["folder"]) if r["test_return"]] == list(
            range(200, 2001, 200)
        )
        assert (row["population_share"] > 0) == (row["pop_size"] > 0)
    assert whole.rows[3]["test_return"] == train(Match, steps=2000, pop_size=3, seed=1).summary["test_return"]
    assert {path.name for path in whole.path.glob("figures/[a-z]*")} == {
        f"{name}.{kind}" for name in ("steps", "time", "iqm", "arms", "population_size") for kind in ("png", "pdf")
    }
    assert "too few seeds to tell" in (whole.path / "report.md").read_text()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_study_killed_halfway_and_repeated_gives_the_same_returns(whole, number):
    flags = ["ablate", "--env", MATCH, "--pop-sizes", "0,3", "--num-seeds", 2, "--steps", "2k", "--out", "study"]
    flags += SMALL_FLAGS
    process = start(*flags, "--jobs", 1, "--checkpoint-seconds", 0)
    wait_for(lambda: any(len(table(path.parent)) > 3 for path in Path("study").glob("runs/*/*=3/seed0/metrics.csv")))
    process.send_signal(number)
    process.communicate()
    statuses = [row["status"] for row in erl.report("study").rows]
    assert statuses == [
        "finished",
        "not started",
        "unfinished" if number == signal.SIGKILL else "interrupted",
        "not started",
    ]
    kept = next(Path("study").glob("runs/*/*=0/seed0/summary.json"))
    before, result = kept.stat().st_mtime_ns, inline(*flags)
    assert result.returncode == 0 and "4/4 runs finished" in result.stdout and "IQM" in result.stdout
    assert returns("study") == returns(whole.path) and kept.stat().st_mtime_ns == before


def test_shards_then_more_sizes_and_steps_add_up_to_the_whole(whole):
    first = study(pop_sizes=[3], shard="1/2", steps=2000)
    assert [row["status"] for row in first.rows] == ["not started", "finished"]
    study(pop_sizes=[3], shard="2/2", steps=2000)
    assert returns(study(steps=2000).path) == returns(whole.path)
    assert [row["steps"] for row in study(pop_sizes=[0], num_seeds=1, steps=2200).rows] == [2200, 2000, 2000, 2000]
    with pytest.raises(erl.ErlError, match=r"learner\.gamma was 0\.95"):
        study(set=SETTINGS | {"learner.gamma": 0.5})


def test_a_failed_run_is_shown_and_stops_nothing():
    Path("moody.py").write_text(
        f"import sys; sys.path.append({str(ROOT)!r})\nfrom tests.toys.simple import Match\n"
        "class Moody(Match):\n    def observe(self):\n        assert self.length == 10, 'no way'\n        return "
        "super().observe()\n"
    )
    flags = ["--vary", "env_kwargs.length=5,10", "--seeds", "10", "--steps", 500, "--out", "study", *SMALL_FLAGS]
    result = inline("ablate", "--env", "moody.py:Moody", *flags)
    rows = table("study", "results")
    assert [(row["env_kwargs.length"], row["seed"], row["status"]) for row in rows] == [
        ("5", "10", "failed"),
        ("10", "10", "finished"),
    ]
    assert result.returncode == 1 and all(
        "no way" in text for text in (result.stdout, rows[0]["error"], Path("study/report.html").read_text())
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"envs": [MATCH, "Hoper-v5"]}, "Did you mean Hopper-v5"),
        ({"vary": {"learner.gamma": [0.9, 2]}}, "learner.gamma is 2"),
        ({"configs": ["default", "ga"]}, "nothing would learn"),
        ({"vary": {"test.every": [100, 200]}}, "must share"),
        ({"vary": {"steps": [100, 200]}}, "can't be varied"),
        ({"pop_sizes": "2,x"}, "--pop-sizes"),
        ({"shard": "3/2"}, "--shard"),
        ({"num_seed": 2}, "Did you mean num_seeds"),
    ],
)
def test_the_whole_grid_is_validated_before_anything_starts(options, message):
    with pytest.raises(erl.ErlError, match=message):
        study(**options)
    assert not os.listdir()


def test_a_study_file_has_overrides_for_each_env():
    plans = plan_runs(*load_study("population-size", {"seeds": "7"}), {})
    assert {(plan.env, plan.config.steps, plan.config.test.every, plan.config.seed) for plan in plans} == {
        ("Hopper-v5", 200_000, 0, 7),
        ("Swimmer-v5", 300_000, 0, 7),
        ("MountainCarContinuous-v0", 50_000, 0, 7),
        ("erl/Maze-v0", 300_000, 0, 7),
    }
    assert len({plan.folder for plan in plans}) == 16


@pytest.mark.figures
def test_odd_names_stay_text_in_pages_plots_and_spreadsheets():
    names = ["=1+1", "<script>alert(1)</script>", r"$\bad{$ a|b"]
    report = study(pop_sizes=[], arms={name: {} for name in names}, num_seeds=1, steps=400)
    with open("study/results.csv", newline="") as file:
        assert {row["arm"] for row in csv.DictReader(file)} == {"'=1+1", *names[1:]}
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = (
        lambda tag, attributes: tags.append((tag, dict(attributes))),
        texts.append,
    )
    parser.feed((report.path / "report.html").read_text())
    assert set(names) <= set(texts) and "script" not in dict(tags)
    assert all(attributes["src"].startswith("data:") for tag, attributes in tags if tag == "img")
    assert r"\$\\bad{\$ a\|b" in Path("study/report.md").read_text()


@pytest.mark.figures
def test_plain_runs_are_grouped_by_what_differs_and_shown_from_inside():
    for seed, gamma in (0, 0.5), (1, 0.5), (0, 0.9):
        settings = {"learner.gamma": gamma, "evolution.step_share": 0.6}
        train(Match, seed=seed, out=f"runs/{gamma}-{seed}", set=settings)
    assert [run.arm for run in load_results([Path("runs")])] == ["learner.gamma=0.5"] * 2 + ["learner.gamma=0.9"]
    result = inline("report", "runs/0.9-0")
    assert "Champions of 0.9-0" in result.stdout and Path("runs/0.9-0/figures/run.pdf").exists()
    with pytest.raises(erl.ErlError, match="no run in"):
        erl.report("nowhere")


def test_a_stored_study_still_opens():
    (row,) = erl.report(shutil.copytree(ROOT / "tests/fixtures/study-format-1", "study")).rows
    assert (row["env"], row["pop_size"], row["seed"], row["status"], row["steps"]) == (
        "Pendulum-v1",
        2,
        5,
        "finished",
        200,
    )


def test_the_example_runs(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["population_size.py", MATCH, "100"])
    runpy.run_path(str(ROOT / "examples/population_size.py"))
    assert capsys.readouterr().out.count("  finished  ") == 20
