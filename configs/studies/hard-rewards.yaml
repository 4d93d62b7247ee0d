# python -m erl ablate hard-rewards --out runs/hard-rewards
envs: [Swimmer-v5, MountainCarContinuous-v0, erl/DelayedHalfCheetah-v0, Pendulum-v1]
seeds: [25, 26, 27, 28, 29]  # the lower ones were looked at while the default was changing
steps: 200k
set: {test.every: 50k}
per_env:
  Swimmer-v5: {steps: 300k}
  MountainCarContinuous-v0: {steps: 50k, test.every: 10k}
  Pendulum-v1: {steps: 15k, test.every: 3k}
