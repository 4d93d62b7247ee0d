# python -m erl ablate novelty --out runs/novelty
envs: [erl/Maze-v0]
configs: [ga]
arms:
  reward: {}
  novelty: {novelty.enabled: true}
num_seeds: 20
steps: 85k
set: {test: {every: 8500, episodes: 1}}  # the maze has no randomness
