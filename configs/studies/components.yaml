# python -m erl ablate components --out runs/components
envs: [Hopper-v5, Swimmer-v5, MountainCarContinuous-v0, erl/Maze-v0]
arms:
  default: {}
  no-injection: {evolution.inject_period: 0}
  no-guidance:  # the same step sizes, in directions that the critic has no say in
    evolution.mutations:
      - {name: action, size: 0.03}
      - {name: action, size: 0.1}
      - {name: action, size: 0.2}
      - {name: action, size: 0.6}
  no-novelty: {novelty.enabled: false}
seeds: [40, 41]
steps: 300k
set: {test: {every: 0, episodes: 10}}
per_env:
  Hopper-v5: {steps: 200k}
  MountainCarContinuous-v0: {steps: 50k, test.episodes: 30}
  erl/Maze-v0: {test.episodes: 30}
