"""Tune with Optuna, and prune trials that fall behind. Usage: with_optuna.py [ENV [STEPS [TRIALS]]]"""

import sys

import optuna

import erl

env = sys.argv[1] if len(sys.argv) > 1 else "Pendulum-v1"
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 20_000
trials = int(sys.argv[3]) if len(sys.argv) > 3 else 20


def objective(trial: optuna.Trial) -> float:
    def prune(trainer: erl.Trainer) -> None:
        if "test_return" in trainer.metrics:  # the tests fall on the same steps in every trial
            trial.report(trainer.metrics["test_return"], step=trainer.steps // every)
            if trial.should_prune():
                trainer.stop()

    every = steps // 5
    settings = {"learner.actor_lr": trial.suggest_float("actor_lr", 1e-5, 1e-2, log=True), "test.every": every}
    run = erl.train(env, steps=steps, set=settings, callback=prune)
    if run.summary["status"] == "stopped":
        raise optuna.TrialPruned
    return run.summary["test_return"]


pruner = optuna.pruners.MedianPruner(n_startup_trials=2)
study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=0), pruner=pruner)
study.optimize(objective, n_trials=trials)
print(study.best_params)
