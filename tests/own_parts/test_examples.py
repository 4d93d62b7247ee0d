import functools
import runpy
import sys

import pytest

import erl
from tests.support import ROOT, SMALL, toy


@pytest.mark.parametrize(("name", "steps"), [("own_evolver", 8000), ("own_learner", 1500), ("own_ppo", 8000)])
def test_an_example_passes_its_check_and_learns(name, steps, monkeypatch, capsys):
    def train(env, **options):
        brief = {"exploration.warmup_steps": 200, "rollout.round_steps": 200, "test.episodes": 50}
        return erl.Trainer(env, workers=0, set=brief, **options).run()

    monkeypatch.setattr(erl, "train", train)
    monkeypatch.setattr(sys, "argv", [name, toy("simple.Match"), str(steps)])
    runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > -1.5  # doing nothing gets -3.3


def test_population_based_training_hands_the_best_runs_changes_on(monkeypatch, capsys):
    monkeypatch.setattr(erl, "Trainer", functools.partial(erl.Trainer, set=SMALL | {"evolution.pop_size": 0}))
    monkeypatch.setattr(sys, "argv", ["pbt", toy("simple.Match"), "2000"])
    runpy.run_path(str(ROOT / "examples/pbt.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > -3
    configs = [erl.load_run(f"runs/pbt/{k}").config for k in range(4)]
    assert max(len(config.changes) for config in configs) > 1 and len({config.seed for config in configs}) < 4
