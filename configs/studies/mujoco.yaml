# python -m erl ablate mujoco --out runs/mujoco
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5, Ant-v5, Humanoid-v5, Swimmer-v5]
seeds: [41, 42, 43]
steps: 1M
set: {test.every: 100k}
scale:  # the best published returns at a million steps
  HalfCheetah-v5: 17434
  Hopper-v5: 4064
  Walker2d-v5: 7346
  Ant-v5: 8509
  Humanoid-v5: 12606
  Swimmer-v5: 359
