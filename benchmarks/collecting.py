"""Steps a second that a run collects and stores in each kind of env, with a learner that makes no updates.

It counts CPU time and uses only public names, so it can time an earlier commit too: put that on PYTHONPATH.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import erl

TESTS = Path(__file__).parents[1] / "tests"
SECONDS = 1.5
KINDS: dict[str, dict[str, Any]] = {
    "plain": {"env": "Pendulum-v1"},
    "MuJoCo": {"env": "HalfCheetah-v5"},
    "discrete": {"env": "CartPole-v1"},
    "masked": {"env": "erl/Masked-v0"},
    "dict": {"env": "erl/Mixed-v0"},
    "camera": {"env": "erl/Catch-v0"},
    "repeat": {"env": "HalfCheetah-v5", "action_repeat": 2},
    "teams": {"env": f"{TESTS}/toys/teams.py:Shifts"},
    "turns": {"env": "pettingzoo:classic.tictactoe_v3"},
    "16 copies": {"env": "Pendulum-v1", "num_envs": 16},
    "256 slots": {"env": "CartPole-v1", "num_envs": 256},
}
SETTINGS = {"learner.updates_per_step": 1e-9, "exploration.warmup_steps": 500, "test.every": 0}


def steps_a_second(options: dict[str, Any]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        trainer = erl.Trainer(out=folder, pop_size=0, workers=0, steps=10**9, set=SETTINGS, **options)
        while trainer.steps < 1000:
            trainer.round()
        trainer.round()
        steps, began = trainer.steps, time.process_time()
        while (seconds := time.process_time() - began) < SECONDS:
            trainer.round()
        steps = trainer.steps - steps
        trainer.close()
    return steps / seconds


if __name__ == "__main__":
    for name in sys.argv[1:] or KINDS:
        print(f"{name:12}{steps_a_second(KINDS[name]):10,.0f}", flush=True)
