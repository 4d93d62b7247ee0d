from contextlib import closing

import numpy as np

from erl.collect.collector import Collector, Setup
from erl.collect.config import RolloutConfig
from erl.envs.source import EnvSource
from erl.nets.team import TeamNetwork
from erl.play import Batch, Job, Normaliser
from erl.policy.policy import Policy

USUAL_FACTS = {"name": "Toy-v0", "kwargs": {}, "action_bounds": None, "max_episode_steps": None, "action_repeat": 1}
USUAL_FACTS |= {"wrappers": [], "wrappers_in_play": [], "values": {}, "withheld": [], "critic_sensors": [{}]}


class Episode:
    """One episode's segment and its result, with the fields of both."""

    def __init__(self, played):
        (self.result,) = played.results
        vars(self).update(vars(played.segment) | self.result._asdict())

    def __len__(self):
        return len(self.action)


def episodes_of(collector, batch):
    return [Episode(played) for played in collector.play(batch)]


def random_play(env, episodes=1, cap=None):
    with closing(Collector(Setup(EnvSource(env), rollout=RolloutConfig(max_episode_steps=cap)))) as collector:
        return episodes_of(collector, Batch([Job((None,), seed) for seed in range(episodes)]))


def untrained(env, facts=None, **setup):
    """A policy with random weights and statistics, which tells any two of its inputs apart."""
    source = env if isinstance(env, EnvSource) else EnvSource(env)
    with closing(Collector(Setup(source, **setup))) as collector:
        network = TeamNetwork(collector.blueprint, seed=0)
    network.genome.mul_(3).add_(0.01)  # a linear path starts at zero
    network.normalise_with(Normaliser(*np.random.default_rng(0).uniform(0.5, 1, (2, network.spec.vector)).astype("f")))
    return Policy(network, USUAL_FACTS | {"name": source.name} | (facts or {}))
