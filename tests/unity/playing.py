"""Open the stand-in as a run would, and play genomes in it."""

from contextlib import closing
from pathlib import Path

from erl.collect.collector import Collector, Setup
from erl.envs.source import EnvSource
from erl.nets.team import TeamNetwork
from erl.play import Batch, Job
from tests.toys.playing import episodes_of
from tests.unity.launcher import build


def opened(*arguments, **settings):
    return closing(Collector(Setup(EnvSource(f"unity:{build(*arguments)}", settings, log_folder=Path.cwd()))))


def play_genomes(collector, count):
    networks = [TeamNetwork(collector.blueprint, seed) for seed in range(count)]
    jobs = [Job(tuple(map(network.player, range(len(collector.blueprint.sides)))), 0) for network in networks]
    return networks, episodes_of(collector, Batch(jobs, spare=jobs[0]))


def player_log():
    return Path("player-0.log").read_text()
