# python -m erl ablate large-preset --out runs/large-preset
envs: [HalfCheetah-v5, Ant-v5]
configs: [large]
seeds: [25, 26]
steps: 100k
set: {test.every: 50k}
