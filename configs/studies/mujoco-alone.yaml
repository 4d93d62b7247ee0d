# python -m erl ablate mujoco-alone --out runs/mujoco-alone
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5, Ant-v5, Swimmer-v5]
pop_sizes: [0]
num_seeds: 3
steps: 1M
set: {test.every: 50k}
scale:  # the returns of TD3 tuned for each task, in RL Baselines3 Zoo
  {HalfCheetah-v5: 9656, Hopper-v5: 3606, Walker2d-v5: 4718, Ant-v5: 5813, Swimmer-v5: 359}
