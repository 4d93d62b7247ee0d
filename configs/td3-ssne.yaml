# TD3 with SSNE, whose island is of whole actors. The presets named after papers start from it.
actor: {hidden: [64, 64], activation: tanh, layer_norm: false, linear_path: false, output_scale: 1}
learner: {method: td3}
evolution: {island_search: same}
novelty: {enabled: false}
exploration: {sigma: [0.1, 0.4], dimensions: 3, wander: 0}
replay: {spread_late_rewards: false}
rollout: {scales: warm-up, round_steps: 1000, update_slots: 0}
