"""The learning checks of results/README.md: `python results/learning.py [GROUP]...`.

Each run adds a row to GROUP.csv beside this file as it finishes. Delete a row to have it run again.
"""

import csv
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import erl
from erl.envs.source import EnvSource

SEEDS, EPISODES, HERE = (0, 1, 2), 100, Path(__file__).parent
SPREAD, SPEAKER, TAG = (f"pettingzoo:mpe2.simple_{name}" for name in ("spread_v4", "speaker_listener_v4", "tag_v4"))
GROUPS: dict[str, list[tuple[str, int, str]]] = {
    "presets": [
        ("Pendulum-v1", 1_000_000, "config=ga"),
        *(("Pendulum-v1", 20_000, f"config={name}") for name in ("default", "ddpg", "td3", "cem-rl")),
        *(("Pendulum-v1", 60_000, f"config={name}") for name in ("erl", "pderl")),
    ],
    "spaces": [
        ("CartPole-v1", 100_000, ""),
        ("erl/Masked-v0", 50_000, ""),
        ("erl/Mixed-v0", 30_000, ""),
        ("erl/Cue-v0", 8000, ""),
        ("erl/Cue-v0", 8000, "actor.history=5"),
        ("erl/Cue-v0", 8000, "actor.memory=lstm"),
        ("erl/Regimes-v0", 15_000, "actor.sub_policies=2"),
        ("erl/Catch-v0", 20_000, ""),
    ],
    "teams": [
        *((SPEAKER, 50_000, f"learner.critic_view={view}") for view in ("central", "local")),
        *((SPREAD, 100_000, f"learner.critic_view={view}") for view in ("central", "local")),
        (TAG, 40_000, "sides=[adversary,agent]"),
    ],
}


def standing_still(name: str) -> float:
    """Action 0 is no move in mpe2."""
    env, total = EnvSource(name).make(), 0.0
    for seed in range(EPISODES):
        env.reset(seed=seed)
        while env.agents:
            total += sum(env.step(dict.fromkeys(env.agents, 0))[1].values())
    return total / EPISODES


def sub_policy_use(policy: erl.Policy, name: str) -> str:
    """The part of the steps that each sub-policy plays."""
    network, env, chosen = policy._network, EnvSource(name).make(), []
    for seed in range(20):
        (observation, _), done = env.reset(seed=seed), False
        policy.reset()
        while not done:
            observation, _, done, *_ = env.step(policy.act(observation))
            held = policy._memory[:, 1:]
            chosen.append(int(network.actor(0).logits(torch.cat([held, held], dim=1)).argmax()))
    return " ".join(f"{share:.2f}" for share in np.bincount(chosen) / len(chosen))


def context(policy: erl.Policy, env: str, setting: str) -> str:
    """What the return should be read beside."""

    def mean(**options: Any) -> str:
        return f"{np.mean(erl.evaluate(policy, env, EPISODES, **options)):.1f}"

    if env == TAG:
        pairs = ("adversary", "agent"), ("agent", "adversary")
        return "; ".join(
            f"{side} against random {mean(side=side, random_sides=[other])} (random: "
            f"{mean(side=side, random_sides=[side, other])})"
            for side, other in pairs
        )
    if env in (SPREAD, SPEAKER):
        return f"random {mean(random_sides=['all'])}; still {standing_still(env):.1f}"
    return f"sub-policy use {sub_policy_use(policy, env)}" if "sub_policies" in setting else ""


def run_group(name: str) -> None:
    path = HERE / f"{name}.csv"
    if not path.exists():
        path.write_text("env,steps,setting,seed,test_return,seconds,note\n")
    for env, steps, setting in GROUPS[name]:
        for seed in SEEDS[:1] if name == "presets" else SEEDS:
            key = [env, str(steps), setting, str(seed)]
            if key in [row[:4] for row in csv.reader(path.read_text().splitlines())]:
                continue
            preset = setting.removeprefix("config=") if setting.startswith("config=") else None
            changes = [setting] * bool(setting and not preset) + [f"test.episodes={EPISODES}"]
            with tempfile.TemporaryDirectory() as folder:
                run = erl.train(
                    env, steps=steps, seed=seed, config=preset, set=[*changes, "test.every=0"], workers=0, out=folder
                )
                row = [
                    *key,
                    f"{run.summary['test_return']:.2f}",
                    round(run.summary["seconds"]),
                    context(run.policy, env, setting),
                ]
            with path.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerow(row)
            print(*row, flush=True)


if __name__ == "__main__":
    for group in sys.argv[1:] or GROUPS:
        run_group(group)
