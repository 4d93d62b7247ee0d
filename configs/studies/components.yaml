# python -m erl ablate components --out runs/components
envs: [Hopper-v5, MountainCarContinuous-v0]
arms:
  whole: {}
  no-guidance:  # the same step sizes, in directions that the critic has no say in
    evolution.mutations:
      - {name: action, size: 0.03}
      - {name: action, size: 0.1}
      - {name: action, size: 0.2}
      - {name: action, size: 0.4}
      - {name: action, size: 0.8}
  no-injection: {evolution.inject_period: 0}
  per: {replay.prioritized: true}
  novelty: {novelty.enabled: true}
seeds: [25, 26, 27]
steps: 60k
set: {test.every: 20k}
per_env:
  MountainCarContinuous-v0: {steps: 50k, test.every: 10k}
