# python -m erl ablate hard-rewards --out runs/hard-rewards
envs: [Swimmer-v5, MountainCarContinuous-v0, erl/DelayedHalfCheetah-v0, Pendulum-v1]
seeds: [15, 16, 17, 18, 19]  # as in default-200k
steps: 200k
set: {test.every: 50k}
per_env:
  Swimmer-v5: {steps: 300k}
  MountainCarContinuous-v0: {steps: 50k, test.every: 10k}
  Pendulum-v1: {steps: 15k, test.every: 3k}
