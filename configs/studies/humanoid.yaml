# python -m erl ablate humanoid --out runs/humanoid
envs: [Humanoid-v5]
configs: [sac]
seeds: [5, 6, 7]  # 0 to 4 were once used to choose the exploration noise
steps: 200k
set: {test.every: 50k}
