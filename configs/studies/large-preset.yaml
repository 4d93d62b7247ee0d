# python -m erl ablate large-preset --out runs/large-preset
envs: [HalfCheetah-v5, Ant-v5]
configs: [large]
num_seeds: 3
steps: 100k
set: {test.every: 20k}
