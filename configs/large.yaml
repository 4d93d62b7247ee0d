# For a costly simulator: about six times the default's arithmetic for each step, on a GPU where there is one.
learner:
  method: sac
  critic_hidden: [256, 256]
  updates_per_step: 1
