# python -m erl ablate fetch-push --out runs/fetch-push
envs: ["gymnasium_robotics:FetchPush-v4"]
configs: [sac]
num_seeds: 1
steps: 300k
set: {replay.hindsight: true, replay.capacity: 4M, learner.gamma: 0.95, test.every: 50k, test.episodes: 50}
