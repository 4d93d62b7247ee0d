# python -m erl ablate learner-alone --out runs/learner-alone
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5, Ant-v5]
pop_sizes: [0, 10]
num_seeds: 5
steps: 200k
set: {test.every: 20k}
scale:  # the best published returns at 200,000 steps
  {HalfCheetah-v5: 10835, Hopper-v5: 3527, Walker2d-v5: 5311, Ant-v5: 5349}
