# python -m erl ablate priorities --out runs/priorities
envs: [erl/Rare-v0]
configs: [sac]
arms:
  uniform: {}
  per: {replay.prioritized: true}
seeds: [40, 41, 42, 43, 44, 45, 46, 47]
steps: 10k
set: {learner: {gamma: 0, updates_per_step: 0.1}, test: {every: 0, episodes: 100}}
