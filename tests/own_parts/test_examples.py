import runpy
import sys

import pytest

import erl
from tests.support import ROOT, toy


@pytest.mark.parametrize(("name", "steps"), [("own_evolver", 8000), ("own_learner", 1500)])
def test_an_example_passes_its_check_and_learns(name, steps, monkeypatch, capsys):
    def train(env, **options):
        brief = {"exploration.warmup_steps": 200, "rollout.round_steps": 200, "test.episodes": 50}
        return erl.Trainer(env, workers=0, set=brief, **options).run()

    monkeypatch.setattr(erl, "train", train)
    monkeypatch.setattr(sys, "argv", [name, toy("simple.Match"), str(steps)])
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > -1.5  # doing nothing gets -3.3
