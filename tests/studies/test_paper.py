"""What a report gives a paper, for runs whose curves are made up."""

import csv
import json
from pathlib import Path

import numba
import numpy as np
import pytest
from scipy import stats

import erl
from erl.reports import curves
from erl.runs import clock

STEPS = np.arange(100, 1001, 100)


def made_up(curves_by_size, fates=()):
    for size, of_seeds in curves_by_size.items():
        for seed, returns in enumerate(of_seeds):
            run = Path("study/runs", f"size{size}", f"seed{seed}")
            run.mkdir(parents=True)
            plan = {"env": "Toy-v0", "factors": {"evolution.pop_size": size}, "seed": seed, "pop_size": size}
            (run / "plan.json").write_text(json.dumps(plan | {"steps": 1000}))
            rows = [f"{steps},{value},{steps / 10}\n" for steps, value in zip(STEPS, returns, strict=False)]
            (run / "metrics.csv").write_text("steps,test_return,seconds\n" + "".join(rows))
            (run / "cpu.json").write_text('{"seconds": 30}')
            if len(returns) == len(STEPS):
                summary = {"status": "finished", "steps": 1000, "seconds": 100, "reward_threshold": 500}
                (run / "summary.json").write_text(json.dumps(summary | {"test_return": float(returns[-1])}))
            if fates:
                header = "steps,side,injected,compared/mine_50%,successes/mine_50%\n"
                (run / "generations.csv").write_text(header + "".join(f"1,all,{fate},4,1\n" for fate in fates[seed]))
    return erl.report("study")


def rising(speed, seeds=5):
    return [np.minimum(500, STEPS * speed + seed) for seed in range(seeds)]


def test_every_arm_has_a_band_and_a_legend_in_words():
    report = made_up({size: rising(0.1 + size / 100) for size in (0, 5, 10, 20)})
    figure = report.figures["steps"]
    assert len(figure.axes[0].collections) == 4
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["learner alone", "population of 5", "population of 10", "population of 20"]
    rings = report.figures["population_size"].axes[0].collections[-1].get_offsets()
    assert set(rings[:, 0]) == {0, 1, 2, 3}
    time = report.figures["time"].axes[0]
    assert time.get_xlabel() == "CPU minutes" and time.lines[0].get_xdata().max() == pytest.approx(0.5)


def test_a_band_is_scipys_bootstrap_of_the_interquartile_mean():
    values = np.random.default_rng(0).normal(size=12)
    curve = curves.over_seeds([(np.array([1.0]), np.array([value])) for value in values], have_ended=True)
    theirs = stats.bootstrap([values], lambda x, axis: stats.trim_mean(x, 0.25, axis), method="percentile", rng=0)
    np.testing.assert_allclose([curve.low[0], curve.high[0]], theirs.confidence_interval, atol=0.06)


def test_no_point_of_a_curve_rests_on_fewer_seeds():
    report = made_up({0: [*rising(0.1, 3), [900] * 4], 5: [[1] * 6, [3] * 4]})
    with (report.path / "curves.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["against"] == "steps"]
    points = [(row["arm"], row["seeds"], float(row["x"]), float(row["iqm"])) for row in rows]
    assert points[:10] == [("pop_size=0", "3", steps, steps / 10 + 1) for steps in STEPS]
    assert points[10:] == [("pop_size=5", "2", steps, 2) for steps in STEPS[:4]]


def test_of_two_arms_that_end_level_the_sooner_is_named():
    report = made_up({0: rising(0.625), 10: rising(1.25)})
    assert "end level, at 500. “pop_size=10” clearly learns sooner than “pop_size=0”." in report.conclusion
    text = (report.path / "report.md").read_text()
    assert "| 500 | 5 of 5 | 800 |" in text and "| 500 | 5 of 5 | 400 |" in text
    assert "| steps to the threshold | 1.00 | 1 to 1 | better |" in text


def test_an_arm_that_learns_nothing_does_not_set_the_threshold():
    text = (made_up({0: rising(0), 10: rising(0.25)}).path / "report.md").read_text()
    assert "| 202 | 0 of 5 | - |" in text and "| 202 | 5 of 5 | 800 |" in text  # 80% of the median, 252


def test_operators_and_the_injected_actor_have_their_tables_in_latex_too():
    report = made_up({10: rising(1, 2)}, fates=[["elite", "dropped"], ["elite", "selected", "selected", "selected"]])
    latex = (report.path / "table.tex").read_text()
    assert r"{mine\_50\%} & {6 of 24} & {25\%} \\" in latex
    assert r"{2} & {38 $\pm$ 18} & {38 $\pm$ 53} & {25 $\pm$ 35} \\" in latex


def test_the_clocks_leave_compiling_out(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(clock, "time", type("time", (), dict.fromkeys(["monotonic", "process_time"], lambda: now[0])))
    before = clock.seconds(), clock.cpu_seconds()
    with numba.core.compiler_lock.global_compiler_lock, numba.core.compiler_lock.global_compiler_lock:
        now[0] += 30
    now[0] += 2
    assert (clock.seconds() - before[0], clock.cpu_seconds() - before[1]) == pytest.approx((2, 2))
