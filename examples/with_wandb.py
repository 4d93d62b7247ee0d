"""Log a run to Weights & Biases, offline: `wandb sync` uploads it later. Usage: with_wandb.py [ENV [STEPS]]"""

import sys

import wandb

import erl

env = sys.argv[1] if len(sys.argv) > 1 else "Pendulum-v1"
steps = sys.argv[2] if len(sys.argv) > 2 else "20k"

with wandb.init(project="erl", mode="offline") as tracked:

    def log(trainer: erl.Trainer) -> None:
        tracked.log(trainer.metrics, step=trainer.steps)

    run = erl.train(env, steps=steps, callback=log)
    tracked.config.update(run.config.stored())
    tracked.summary["test_return"] = run.summary["test_return"]
print(run)
