# python -m erl ablate sparse-rewards --out runs/sparse-rewards
envs: [MountainCarContinuous-v0, erl/DelayedHalfCheetah-v0]
pop_sizes: [0, 10]
num_seeds: 3
steps: 200k
set: {test.every: 25k}
per_env:
  MountainCarContinuous-v0: {steps: 100k, test.every: 10k}
