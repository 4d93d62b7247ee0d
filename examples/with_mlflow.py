"""Log a run to MLflow, in the store that MLFLOW_TRACKING_URI names. Usage: with_mlflow.py [ENV [STEPS]]"""

import sys

import mlflow

import erl

env = sys.argv[1] if len(sys.argv) > 1 else "Pendulum-v1"
steps = sys.argv[2] if len(sys.argv) > 2 else "20k"


def log(trainer: erl.Trainer) -> None:
    mlflow.log_metrics(trainer.metrics, step=trainer.steps)


mlflow.set_experiment("erl")
with mlflow.start_run():
    run = erl.train(env, steps=steps, callback=log)
    mlflow.log_params({"env": env, "seed": run.config.seed, "gamma": run.config.learner.gamma})
    mlflow.log_metric("test_return", run.summary["test_return"], step=run.summary["steps"])
    mlflow.log_artifact(run.path / "config.yaml")
    mlflow.log_artifact(run.path / "policy.safetensors")
print(run)
