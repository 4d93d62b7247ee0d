import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, SMALL, command, isolated, table, train
from tests.toys.parts import SavedClimber
from tests.toys.simple import Match

pytestmark = pytest.mark.isolated


def test_a_cluster_that_loses_a_node_gives_the_same_returns():
    Path("code").mkdir()
    Path("nodes").mkdir()
    Path("code/neighbour.py").write_text((ROOT / "tests/toys/simple.py").read_text())
    Path("code/parts.py").write_text((ROOT / "tests/toys/parts.py").read_text())
    Path("code/env.py").write_text(
        f"""import pathlib, time, ray, neighbour
class Marked(neighbour.Match):
    def reset(self, **options):
        nodes = pathlib.Path({str(Path("nodes").absolute())!r})
        (nodes / ray.get_runtime_context().get_node_id()).touch()
        time.sleep(0.002 if len(list(nodes.glob("*"))) == 2 else 0.05)  # so that the other node gets its turn
        return super().reset(**options)
"""
    )
    settings = SMALL | {"evolution.method": "code/parts.py:SavedClimber"}
    script = ROOT / "tests/studies/on_ray.py"
    result = subprocess.run(
        isolated(sys.executable, script, json.dumps(settings)), capture_output=True, text=True, timeout=400
    )
    assert result.returncode == 0, result.stderr[-4000:]
    settings["evolution.method"] = SavedClimber
    expected = [
        train(Match, steps=3000, pop_size=size, seed=seed, set=settings).summary["test_return"]
        for size in (0, 3)
        for seed in (0, 1)
    ]
    assert [float(row["test_return"]) for row in table("study", "results")] == expected
    assert json.loads(Path("run/summary.json").read_text())["test_return"] == expected[-1]


def test_a_cluster_that_is_not_there_is_one_line():
    result = subprocess.run(
        isolated(*command("run", "--env", "Pendulum-v1", "--ray", "127.0.0.1:6379")), capture_output=True, text=True
    )
    assert (
        result.returncode == 2
        and result.stderr.startswith("error: can't reach a Ray cluster")
        and result.stderr.count("\n") == 1
    )
