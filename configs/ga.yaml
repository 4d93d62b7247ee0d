# Evolution alone: SSNE with no learner.
actor: {hidden: [64, 64], activation: tanh, layer_norm: false, linear_path: false, output_scale: 1}
learner: {enabled: false}
exploration: {warmup_steps: 2000}
replay: {capacity: 100_000, spread_late_rewards: false}  # only the operators read it
rollout: {scales: warm-up}
novelty: {enabled: false}
evolution:
  island: false
  breed_champion: false
  pop_size: 50
  elite_fraction: 0.1
  episodes: 1
  mutations:  # with no gradient to grow the weights, some steps have to be large
    - {name: action, size: 0.1}
    - {name: action, size: 0.3}
    - {name: gaussian, sigma: 0.1}
    - {name: gaussian, sigma: 0.3}
