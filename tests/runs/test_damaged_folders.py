"""A run's folder with parts missing or moved: it continues, or refuses and changes nothing."""

import json
import shutil
from pathlib import Path

import pytest

import erl
from erl.config import yaml_types
from erl.config.layers import build_config
from tests.cli.inline import command_status, contents
from tests.support import ROOT, SMALL, assert_same_run, small, table, toy, train

MATCH = toy("simple.Match")
PARTS = ["checkpoint", "checkpoint/state-*", "checkpoint/replay-*", "config.yaml", "summary.json", "policy.safetensors"]
NEEDED = PARTS[:4]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("runs")
    train(MATCH, steps=900, out=home / "longer")
    train(MATCH, steps=700, out=home / "finished")

    def stop(trainer):
        if trainer.steps >= 500:
            shutil.copytree(trainer.path, home / "killed")
            trainer.stop()

    train(MATCH, steps=700, out=home / "stopped", checkpoint_seconds=0, callback=stop)
    with erl.Trainer(**small(MATCH, steps=700, out=home / "early")) as trainer:
        trainer.round()
        shutil.copytree(trainer.path, home / "unsaved")
    return home


def remove(folder, part):
    for path in Path(folder).glob(part):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def empty(folder, part):
    for path in Path(folder).glob(part):
        for file in path.iterdir() if path.is_dir() else [path]:
            file.write_bytes(b"")


@pytest.mark.parametrize("damage", [remove, empty])
@pytest.mark.parametrize("part", NEEDED)
@pytest.mark.parametrize("kind", ["finished", "stopped", "killed"])
def test_a_run_that_cannot_go_on_is_refused_and_left_alone(runs, kind, part, damage):
    damage(shutil.copytree(runs / kind, "run"), part)
    before = contents("run")
    for options in {"resume": "run", "steps": 900, "minutes": 0}, small(MATCH, steps=900, out="run", resume=True):
        with pytest.raises(erl.ErlError, match=f"{part.partition('/')[0]}.*--init-from run"):
            erl.train(**options)
    with pytest.raises(erl.ErlError, match="already holds a run"):
        train(MATCH, out="run")
    assert contents("run") == before


@pytest.mark.parametrize("kept", ["policy.safetensors", "summary.json", "metrics.csv"])
def test_any_one_part_of_a_result_keeps_a_run_from_starting_again(runs, kept):
    Path("run").mkdir()
    for name in kept, "config.yaml":
        shutil.copy(runs / "finished" / name, "run")
    with pytest.raises(erl.ErlError, match="no checkpoint"):
        erl.train(resume="run", steps=900)


@pytest.mark.parametrize(("kind", "damage"), [("finished", remove), ("killed", empty)])
def test_a_lost_summary_or_policy_comes_back_from_the_checkpoint(runs, kind, damage):
    for part in "summary.json", "policy.safetensors":
        damage(shutil.copytree(runs / kind, part), part)
        assert_same_run(erl.train(resume=part, workers=0).path, runs / "finished")


def test_a_run_killed_before_its_first_checkpoint_starts_again(runs):
    run = erl.train(resume=shutil.copytree(runs / "unsaved", "run"), workers=0)
    assert_same_run(run.path, runs / "finished")
    assert not Path("run/checkpoint/none-yet").exists()


def test_a_run_that_failed_before_its_first_checkpoint_starts_again(runs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("erl.runs.records.RunLog.add_round", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(MATCH, steps=700, out="run")
    assert_same_run(erl.train(resume="run", workers=0).path, runs / "finished")


def test_an_extension_with_no_time_keeps_the_steps_that_the_run_had(runs):
    run = erl.train(resume=shutil.copytree(runs / "finished", "run"), steps=5000, minutes=0, workers=0)
    assert run.summary["steps"] >= 700


@pytest.mark.parametrize("damage", [remove, empty])
def test_lost_rows_are_named(runs, damage, caplog):
    damage(shutil.copytree(runs / "finished", "run"), "metrics.csv")
    erl.train(resume="run", steps=900, workers=0)
    assert "metrics.csv lacks" in caplog.text
    steps = [row["steps"] for row in table("run")]
    assert steps == [row["steps"] for row in table(runs / "longer")][-len(steps) :]


def test_a_table_that_was_saved_with_semicolons_is_named_and_kept(runs):
    file = Path(shutil.copytree(runs / "finished", "run"), "metrics.csv")
    saved = file.read_text().replace(",", ";")
    file.write_text(saved)
    with pytest.raises(erl.ErlError, match=r"metrics\.csv: it has no column steps.*with commas between cells"):
        erl.train(resume="run", steps=900, workers=0)
    assert file.read_text() == saved


def test_other_files_in_the_folder_stay(runs):
    shutil.copytree(runs / "finished", "run")
    own = [Path("run/download.partial"), Path("run/checkpoint/best.safetensors")]
    for file in own:
        file.touch()
    erl.train(resume="run", steps=900, workers=0)
    assert all(file.exists() for file in own)


@pytest.mark.parametrize("part", [*PARTS, "metrics.csv"])
def test_play_and_export_need_only_the_policy(runs, part, capsys):
    remove(shutil.copytree(runs / "finished", "run"), part)
    assert command_status("export", "run") == (2 if part == "policy.safetensors" else 0)
    assert command_status("play", "run", "--env", MATCH) == (2 if part == "policy.safetensors" else 0)


def test_an_export_replaces_only_an_earlier_export(runs, capsys):
    for name in "a", "b":
        assert command_status("export", shutil.copytree(runs / "finished", name)) == 0
    Path("notes.onnx").write_text("mine")
    assert command_status("export", "a", "--out", "b") == command_status("export", "a", "--out", "notes.onnx") == 2
    assert Path("notes.onnx").read_text() == "mine"
    assert command_status("export", "a") == command_status("export", "a", "--out", "b", "--overwrite") == 0
    assert capsys.readouterr().out.count("in place of") == 2


@pytest.mark.parametrize("name", ["report.md", "results.csv", "figures/steps.png"])
def test_a_report_replaces_no_file_of_the_users(runs, name):
    Path("paper/figures").mkdir(parents=True)
    Path("paper", name).write_text("mine")
    before = contents("paper")
    with pytest.raises(erl.ErlError, match=name):
        erl.report(runs / "finished", out="paper")
    assert contents("paper") == before


def test_a_report_counts_what_is_left_of_each_run(runs, caplog):
    for part in "metrics.csv", "summary.json", "config.yaml":
        remove(shutil.copytree(runs / "finished", f"all/{part[:3]}"), part)
    rows = erl.report("all").rows
    assert [(row["status"], row["steps"]) for row in rows] == [("finished", 700), ("unfinished", 700)]
    assert "con is left out" in caplog.text


def project(home):
    Path(home).mkdir()
    code = (ROOT / "tests/toys/simple.py").read_text() + "\ndef shrink(parents):\n    return parents * 0.9\n"
    Path(home, "own.py").write_text(code)
    return Path(home).resolve()


def test_a_moved_project_plays_and_resumes_and_so_does_a_moved_run(monkeypatch):
    train(f"{project('p')}/own.py:Match", steps=100, out="p/runs/r")
    monkeypatch.chdir(Path("p").rename("q"))
    assert command_status("play", "runs/r") == 0
    assert erl.train(resume="runs/r", steps=200, workers=0).summary["env"] == f"{Path.cwd()}/own.py:Match"
    assert command_status("play", Path("runs/r").rename("alone")) == 0


def paths_in(home):
    return {
        "env": f"unity:{home}/build",
        "init_from": f"{home}/earlier",
        "demos": [f"{home}/earlier"],
        "actor": {"factory": f"{home}/own.py:f", "encoder_factory": f"{home}/own.py:f"},
        "learner": {"method": "td3", "critic_factory": f"{home}/own.py:f"},
        "evolution": {"mutations": [{"name": f"{home}/own.py:f", "k": 1}], "crossovers": [f"{home}/own.py:f"]},
        "novelty": {"descriptor": f"{home}/own.py:f"},
    }


@pytest.mark.parametrize(
    ("says_where", "move", "used"),
    [(True, shutil.copytree, "q"), (True, shutil.move, "q"), (False, shutil.copytree, "p")],
)
def test_every_stored_path_follows_its_project(says_where, move, used):
    home = project("p")
    for folder in "earlier", "runs/r":
        (home / folder).mkdir(parents=True)
    (home / "build.x86_64").touch()
    stored = build_config(paths_in(home)).stored() | ({"written_in": f"{home}/runs/r"} if says_where else {})
    (home / "runs/r/config.yaml").write_text(yaml_types.dump(stored))
    move("p", "q")
    assert build_config("q/runs/r") == build_config(paths_in(Path(used).resolve()))


def test_a_moved_study_goes_on_and_one_with_a_lost_checkpoint_is_left_alone(monkeypatch, inline_studies):
    def study(steps):
        vary = {"evolution.mutations": ["own.py:shrink"]}
        return erl.ablate("own.py:Match", vary=vary, num_seeds=1, steps=steps, set=SMALL, out="study", jobs=1)

    home = project("p")
    monkeypatch.chdir(home)
    (before,) = study(100).rows
    monkeypatch.chdir(home.rename(home.with_name("q")))
    (after,) = study(200).rows
    assert (after["folder"], after["steps"]) == (before["folder"], 200)

    for part in "checkpoint", "config.yaml":
        remove(Path("study", after["folder"]), part)
        files = contents("study")
        with pytest.raises(erl.ErlError, match=f"can't be continued.*{part}"):
            study(300)
        assert contents("study") == files
    assert json.loads(Path("study", after["folder"], "summary.json").read_text())["status"] == "finished"
