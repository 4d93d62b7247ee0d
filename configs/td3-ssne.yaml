# TD3 with a population and an island of whole actors: the default of config format 1.
# It also fills in what is not set whenever the learner is TD3, or there is none.
actor: {hidden: [64, 64], activation: tanh, layer_norm: false, output_scale: 1}
learner: {method: td3}
evolution: {island_search: same}
exploration: {sigma: [0.1, 0.4], dimensions: 3, wander: 0}
replay: {spread_late_rewards: false}
rollout: {scales: warm-up, round_steps: 1000, update_slots: 0}
images: {batch_size: null, updates_per_step: null}
