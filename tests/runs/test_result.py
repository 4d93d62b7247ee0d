import sys

import numpy as np
import pandas
import pytest
from matplotlib.figure import Figure

import erl
from tests.cli.inline import inline
from tests.support import SMALL_FLAGS, table, toy, train

MATCH, POINT = toy("simple.Match"), toy("goals.Point")


def test_a_run_is_read_back_with_its_config_metrics_curve_and_a_short_repr():
    trained = train(MATCH, steps=800, out="run", set={"learner.gamma": 0.9})
    run = erl.load_run("run")
    assert run.config.stored() == trained.config.stored() and run.config.learner.gamma == 0.9
    assert run.summary == trained.summary
    pandas.testing.assert_frame_equal(pandas.DataFrame(run.metrics), pandas.read_csv("run/metrics.csv"))
    assert repr(run) == f"<Run run: simple.py:Match, finished, 800 steps, test return {run.summary['test_return']:.3g}>"
    assert erl.evaluate(run.policy, MATCH, 2) == erl.evaluate(trained.policy, MATCH, 2)
    for axes in run.plot(), run.plot(Figure().subplots()):
        assert axes.lines[-1].get_xydata().tolist() == [[800, run.summary["test_return"]]]
    with pytest.raises(erl.ErlError, match="there is no run in"):
        erl.load_run("run/checkpoint")


def test_the_success_rate_is_in_the_metrics_the_summary_and_the_commands_words():
    settings = ["--set", "env_kwargs.radius=1.5", "--set", "test.every=300", "--set", "test.episodes=20"]
    settings += ["--pop-size", 0, "--set", "learner.updates_per_step=0"]  # an actor that stays near its start
    flags = ["--env", POINT, "--her", "--steps", 600, "--workers", 0, "--out", "run", *SMALL_FLAGS, *settings]
    said, run = inline("run", *flags).stdout, erl.load_run("run")
    rates = [float(row["success_rate"]) for row in table("run") if row["test_return"]]
    assert len(rates) == 2 and 0 < rates[-1] == run.summary["success_rate"] < 1
    assert f"Success rate: {rates[-1]:.0%}" in said and run.config.replay.hindsight
    assert 0 < np.nanmean(run.metrics["training_success_rate"]) < 1
    assert "Success rate: " in inline("play", "run").stdout
    silent = train(MATCH, steps=100)
    assert "success_rate" not in silent.summary and not [name for name in silent.metrics if "success" in name]


def test_progress_is_silent_unless_asked_for_and_one_line_in_a_notebook(capsys, monkeypatch):
    train(MATCH, steps=400)
    assert capsys.readouterr().out == ""
    train(MATCH, steps=400, progress=True)
    assert capsys.readouterr().out.splitlines()[-1].startswith("400/400 steps")
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    train(MATCH, steps=400, progress=True)
    shown = capsys.readouterr().out
    assert shown.count("\n") == 1 and shown.split("\r")[-1].lstrip("█#").startswith(" 400/400 steps")
