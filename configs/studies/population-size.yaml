# python -m erl ablate population-size --out runs/population-size
envs: [Hopper-v5, Swimmer-v5, MountainCarContinuous-v0, erl/Maze-v0]
pop_sizes: [0, 5, 10, 20]
seeds: [40, 41, 42]
steps: 300k
set: {test: {every: 0, episodes: 10}}
per_env:
  Hopper-v5: {steps: 200k}
  MountainCarContinuous-v0: {steps: 50k, test.episodes: 30}
  erl/Maze-v0: {test.episodes: 30}
