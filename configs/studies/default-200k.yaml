# python -m erl ablate default-200k --out runs/default-200k
envs: [HalfCheetah-v5, Hopper-v5, Walker2d-v5, Ant-v5]
seeds: [25, 26, 27, 28, 29]  # the lower ones were looked at while the default was changing
steps: 200k
set: {test.every: 50k}
scale:  # the best published returns at 200,000 steps
  {HalfCheetah-v5: 10835, Hopper-v5: 3527, Walker2d-v5: 5311, Ant-v5: 5349}
