"""Look an env over before training in it: spaces, speed, memory, whether a seed repeats, and what is wrong."""

import argparse

from erl.cli.arguments import add_env, add_set
from erl.errors import ErlError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("--config", metavar="NAME|FILE", help="a preset or a YAML file")
    add_set(parser)


def execute(options: argparse.Namespace) -> None:
    from erl.config.layers import build_config
    from erl.runs.checkup import check_env

    checkup = check_env(build_config(options.config, set=options.set, env=options.env))
    for label, fact in checkup.facts:
        print(f"{label:14}{fact}")
    for warning in checkup.warnings:
        print(f"{'warning':14}{warning}")
    if checkup.problems:
        raise ErlError(" ".join(checkup.problems))
    print("Nothing here stands in the way of training.")
