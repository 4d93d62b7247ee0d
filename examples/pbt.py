"""Population-based training of the learner's settings (Jaderberg et al., 2017). Usage: pbt.py [ENV [STEPS]]

Several runs train side by side. Now and then the worst becomes a copy of the best, with its settings perturbed.
"""

import random
import shutil
import sys
from pathlib import Path
from statistics import fmean
from typing import Any

import erl

RUNS, INTERVALS = 4, 5
OUT = Path("runs/pbt")


def perturbed(config: Any, rng: random.Random) -> dict[str, float]:
    learner = config.learner
    return {
        "learner.actor_lr": learner.actor_lr.start * rng.choice([0.8, 1.25]),
        "learner.critic_lr": learner.critic_lr.start * rng.choice([0.8, 1.25]),
        "learner.gamma": max(0, 1 - (1 - learner.gamma) * rng.choice([0.5, 2])),
    }


def copy_of(winner: erl.Trainer, loser: erl.Trainer) -> tuple[erl.Trainer, erl.Trainer]:
    """A run's folder holds all of it: networks, replay memory and population. Returns both, open again."""
    winner.close()
    loser.close()
    shutil.rmtree(loser.path)
    shutil.copytree(winner.path, loser.path)
    return erl.Trainer(resume=winner.path, workers=0), erl.Trainer(resume=loser.path, workers=0)


def main(env: str, steps: int) -> None:
    rng = random.Random(0)
    trainers = [erl.Trainer(env, steps=steps, seed=k, out=OUT / str(k), overwrite=True, workers=0) for k in range(RUNS)]
    for trainer in trainers:
        trainer.set(perturbed(trainer.config, rng))

    for interval in range(1, INTERVALS + 1):
        for trainer in trainers:
            while trainer.steps < steps * interval / INTERVALS:
                trainer.round()
        trainers.sort(key=lambda trainer: fmean(erl.evaluate(trainer.policy, env, episodes=5, seed=100 * interval)))
        if not any(trainer.done for trainer in trainers):
            trainers[-1], trainers[0] = copy_of(trainers[-1], trainers[0])
            trainers[0].set(perturbed(trainers[0].config, rng))

    best = [trainer.finish() for trainer in trainers][-1]
    for change in best.config.changes:
        print(f"from step {change.steps:,}: gamma {change.set['learner.gamma']:.3f}")
    print(f"test return of {best.path}: {best.summary['test_return']:.2f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "Pendulum-v1", int(sys.argv[2]) if len(sys.argv) > 2 else 25_000)
