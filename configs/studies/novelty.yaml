# python -m erl ablate novelty --out runs/novelty
envs: [erl/Maze-v0]
configs: [ga]
arms:
  reward: {novelty.enabled: false}
  novelty: {novelty.enabled: true}
seeds: [40, 41, 42, 43, 44, 45, 46, 47]
steps: 85k
set: {test: {every: 0, episodes: 1}}  # the maze has no randomness
