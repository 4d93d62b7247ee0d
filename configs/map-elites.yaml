# A repertoire of behaviours: MAP-Elites, half of whose children climb the learner's critic. See docs/repertoires.md.
actor: {hidden: [64, 64], activation: tanh, layer_norm: false, linear_path: false, output_scale: 1}
learner: {method: sac, updates_per_step: 0.25}
evolution: {method: map-elites, pop_size: 20, episodes: 1, step_share: 0.8, replay_episodes: all, island: false}
rollout:
  round_steps: 1000
  scales: warm-up  # the learner then sees as the elites do
