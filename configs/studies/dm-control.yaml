# python -m erl ablate dm-control --out runs/dm-control
envs:
  - dm_control:cheetah-run
  - dm_control:walker-run
  - dm_control:quadruped-run
  - dm_control:acrobot-swingup
  - dm_control:cartpole-swingup_sparse
configs: [sac]
num_seeds: 3
steps: 100k  # decisions, which are 200,000 of the simulator's steps
set: {action_repeat: 2, test.every: 25k}
