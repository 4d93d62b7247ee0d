# For a GPU: wide critics on large batches, with fewer updates. On a CPU it is slow.
actor: {hidden: [256, 256]}
learner:
  critic_hidden: [1024, 1024]
  critic_layer_norm: true
  batch_size: 1024
  updates_per_step: 0.25
  actor_lr: 3e-4
  critic_lr: 3e-4
