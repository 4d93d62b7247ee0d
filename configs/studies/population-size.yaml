# python -m erl ablate population-size --out runs/population-size
envs: [Hopper-v5, MountainCarContinuous-v0]
pop_sizes: [0, 2, 5, 10, 20]
seeds: [25, 26, 27]
steps: 60k
set: {test.every: 20k}
per_env:
  MountainCarContinuous-v0: {steps: 50k, test.every: 10k}
