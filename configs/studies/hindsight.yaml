# python -m erl ablate hindsight --out runs/hindsight
envs: ["gymnasium_robotics:FetchReach-v4"]
arms:
  plain: {}
  her: {replay.hindsight: true}
seeds: [40, 41, 42]
steps: 10k
set: {test: {every: 0, episodes: 50}}
