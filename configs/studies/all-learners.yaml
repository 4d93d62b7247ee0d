# python -m erl ablate all-learners --out runs/all-learners
envs: [CartPole-v1]
configs: [sac, td3, dqn, ppo, a2c, impala]
pop_sizes: [0, 10]
num_seeds: 3
steps: 20k
set: {test.every: 4k}
