"""Look an env or a device over before training: what it is, how fast, and what is wrong. Paste it into a bug report."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from erl.cli.arguments import add_env, add_set
from erl.errors import ErlError

if TYPE_CHECKING:
    from erl.cli.checks.env import Checkup


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_env(parser)
    parser.add_argument("--config", metavar="NAME|FILE", help="a preset or a YAML file")
    parser.add_argument("--device", metavar="cpu|cuda", help="train each learner there, against eager PyTorch")
    add_set(parser)


def execute(options: argparse.Namespace) -> None:
    problems = []
    for checkup in _checkups(options):
        for label, fact in checkup.facts:
            print(f"{label:14}{fact}", flush=True)
        for warning in checkup.warnings:
            print(f"{'warning':14}{warning}", flush=True)
        problems += checkup.problems
    if problems:
        raise ErlError(" ".join(dict.fromkeys(problems)))
    print("Nothing here stands in the way of training.")


def _checkups(options: argparse.Namespace) -> Iterator["Checkup"]:
    """The versions come first, so that they are on the screen whatever fails later."""
    from erl.cli.checks.device import check_learners
    from erl.cli.checks.env import check_env, check_system
    from erl.config.layers import build_config
    from erl.runs.opening.request import check_runnable
    from erl.runs.resources import check_device

    config = build_config(options.config, set=options.set, env=options.env)
    has_env = config.env is not None or options.device is None
    if has_env:
        check_runnable(config)
    yield check_system()
    device = options.device or "cpu"
    check_device(device)
    if has_env:
        yield check_env(config, device)
    if options.device:
        yield from check_learners(device)
