# python -m erl ablate learner --out runs/learner
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5, Ant-v5, Humanoid-v5]
configs: [sac]
num_seeds: 3
steps: 200k
set: {test.every: 20k}
