# python -m erl ablate learner-alone --out runs/learner-alone
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5, Ant-v5]
pop_sizes: [0, 10]
seeds: [5, 6, 7, 8, 9]  # 0 to 4 were once used to choose the exploration noise
steps: 200k
set: {test.every: 50k}
scale:  # the best published returns at 200,000 steps
  {HalfCheetah-v5: 10835, Hopper-v5: 3527, Walker2d-v5: 5311, Ant-v5: 5349}
