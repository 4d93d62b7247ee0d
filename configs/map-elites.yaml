# A repertoire of behaviours: MAP-Elites, half of whose children climb the learner's critic. See docs/repertoires.md.
actor: {hidden: [64, 64], activation: tanh, layer_norm: false, output_scale: 1}
learner: {updates_per_step: 0.25}
evolution: {method: map-elites, pop_size: 20, episodes: 1, step_share: 0.8, trial_share: 0.03, island: false}
rollout:
  round_steps: 1000
  scales: warm-up  # scales that moved would have every elite rewritten in each generation
