# python -m erl ablate learner --out runs/learner
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5, Ant-v5, Humanoid-v5]
configs: [sac]
seeds: [5, 6, 7]  # 0 to 4 were once used to choose the exploration noise
steps: 200k
set: {test.every: 40k}
