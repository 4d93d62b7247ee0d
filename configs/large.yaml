# For a costly simulator: wider critics and more updates for each step, on a GPU where there is one.
learner:
  method: sac
  critic_hidden: [256, 256]
  updates_per_step: 2
