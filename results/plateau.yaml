# python -m erl ablate results/plateau.yaml --out runs/plateau
envs: [Hopper-v5, Walker2d-v5]
arms:
  default: {}
  no-injection: {evolution.inject_period: 0}
  no-guidance:  # the same step sizes, in directions that the critic has no say in
    evolution.mutations:
      - {name: action, size: 0.03}
      - {name: action, size: 0.1}
      - {name: action, size: 0.2}
      - {name: action, size: 0.6}
seeds: [85, 86, 87]
steps: 100k
set:
  evolution: {step_share: 1, replay_episodes: all, island: false}  # all members descend from the stored policy
  test: {every: 0, episodes: 30}
per_env:
  Hopper-v5: {init_from: policies/Hopper-v5.safetensors}
  Walker2d-v5: {init_from: policies/Walker2d-v5.safetensors}
