import runpy
import sys
from pathlib import Path

import pytest

import erl
from tests.support import ROOT


@pytest.mark.usefixtures("inline_studies")
def test_the_board_scores_each_arm_between_doing_nothing_and_the_floor(monkeypatch, capsys):
    board = runpy.run_path(str(ROOT / "benchmarks/board.py"))
    board["TASKS"]["CartPole"] = board["task"]("CartPole-v1", steps=200, floor=475)
    words = "--tasks CartPole --arms default learner --seeds 1 --out board"
    monkeypatch.setattr(sys, "argv", ["board.py", *words.split()])
    board["main"]()
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("| CartPole")]
    assert [row[3] for row in rows] == ["default", "learner"]
    runs = {run.config.evolution.pop_size: run for run in map(erl.load_run, Path("board").glob("runs/*/*/seed1"))}
    random_play = 22  # known for CartPole, and more than any constant action gets
    assert float(rows[1][5]) == pytest.approx((runs[0].summary["test_return"] - random_play) / 453, abs=0.02)
