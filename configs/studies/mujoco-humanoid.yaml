# python -m erl ablate mujoco-humanoid --out runs/mujoco-humanoid
# Apart from `mujoco`, since it takes more than half as long as those five tasks together.
envs: [Humanoid-v5]
seeds: [25, 26, 27]
steps: 1M
set: {test.every: 50k}
scale: {Humanoid-v5: 12606}  # the best published return at a million steps
