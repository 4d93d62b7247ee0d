# The classic recipe: DDPG and SSNE around one replay memory, which every episode enters. `--per` adds priorities.
extends: td3-ssne
learner: {critics: 1, actor_period: 1, target_period: 1, target_noise: 0}
exploration: {process: ou}
novelty: {enabled: true}
evolution:
  mutations: [{name: critic_guided, size: 0.1}, {name: critic_guided, size: 0.3}, ssne]
  crossovers: [neuron]
  inject_period: 2
  replay_episodes: all
  island: false
  breed_champion: false
