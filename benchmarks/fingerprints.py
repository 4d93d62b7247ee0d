"""Digests of short seeded runs: their final weights, and every round on the way.

Run it before and after a change that should alter no result, on one machine, and compare the two outputs.
"""

import csv
import hashlib
import sys
import tempfile
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

import erl

TOYS = Path(__file__).parents[1] / "tests" / "toys"
MATCH, TEAM, LISTS = f"{TOYS}/simple.py:Match", f"{TOYS}/teams.py:Shifts", f"{TOYS}/teams.py:Lists"
SMALL = {
    "exploration.warmup_steps": 300,
    "rollout.round_steps": 200,
    "actor.hidden": [16, 16],
    "evaluation.steps": 100,
    "test.episodes": 2,
}
SMALL_CRITICS = {"learner.critic_hidden": [32, 32], "learner.batch_size": 32}
WITHOUT_CRITICS = {"dqn": {}, "ppo": {"learner.batch_steps": 256}, "a2c": {}, "impala": {"learner.lag": 1}}
SAC = {"learner.method": "sac"}
RUNS: dict[str, dict[str, Any]] = {
    "default": {"env": "Hopper-v5", "steps": 12_000},
    "pendulum": {"env": "Pendulum-v1", "steps": 8000, "pop_size": 3},
    "priorities, novelty": {"env": MATCH, "per": True, "novelty": True, "set": {"replay.capacity": 900}},
    **{name: {"env": MATCH, "config": name} for name in ("td3", "ddpg", "erl", "cem-rl", "ga")},
    "pderl": {"env": MATCH, "config": "pderl", "set": {"evolution.crossovers": []}},
    "rationed trials": {"env": MATCH, "config": "ga", "set": {"evolution.trial_share": 0.05}},
    "team": {"env": TEAM},
    "sides": {"env": LISTS, "env_kwargs": {"zero_sum": True}, "sides": ["agent_0", "agent_1"]},
    "recurrent": {"env": "erl/Cue-v0", "steps": 1500, "set": SAC | {"actor.memory": "gru", "actor.sequence_length": 3}},
    **{name: {"env": "CartPole-v1", "config": name} for name in WITHOUT_CRITICS},
    **{f"{name} team": {"env": TEAM, "config": name, "steps": 900} for name in ("ppo", "impala")},
    **{
        f"{name} torch": {"env": "erl/Masked-v0", "config": name, "steps": 800, "set": {"learner.engine": "torch"}}
        for name in ("sac", "td3", "dqn")
    },
    "sub-policies": {"env": MATCH, "steps": 900, "set": {"actor.sub_policies": 2}},
    "slots": {"env": "gymnasium:make_vec", "env_kwargs": {"id": "CartPole-v1", "num_envs": 8}, "set": SAC},
}
COLUMNS = "steps", "population_steps", "trial_steps", "updates", "critic_loss", "champion_return", "best_fitness"


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def fingerprint(options: dict[str, Any]) -> str:
    sizes = SMALL | WITHOUT_CRITICS.get(options.get("config", ""), SMALL_CRITICS)
    options = {"steps": 3000} | options | {"set": sizes | options.get("set", {})}
    with tempfile.TemporaryDirectory() as folder:
        erl.train(out=folder, workers=0, **options)
        weights = load_file(Path(folder, "policy.safetensors"))
        rows = list(csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines()))
    policy = b"".join(weights[name].tobytes() for name in sorted(weights))
    rounds = repr([[row[column] for column in COLUMNS] for row in rows])
    return f"policy {digest(policy)}  rounds {digest(rounds.encode())}"


if __name__ == "__main__":
    for name in sys.argv[1:] or RUNS:
        print(f"{name:22}{fingerprint(RUNS[name])}", flush=True)
