# python -m erl ablate priorities --out runs/priorities
envs: [erl/Rare-v0]
configs: [sac]
arms:
  uniform: {}
  per: {replay.prioritized: true}
num_seeds: 8
steps: 10k
set: {learner: {gamma: 0, updates_per_step: 0.1}, test: {every: 2500, episodes: 100}}
