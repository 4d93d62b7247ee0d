"""Train an agent. With only --env, the defaults do the rest."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

from erl.cli.arguments import add_env, add_running, add_set, add_trust, command_line, number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_argument_group("what to train")
    add_env(what)
    what.add_argument(
        "--config", metavar="NAME|FILE", help="a preset, such as sac, ppo, dqn, es or erl; or a YAML file"
    )
    what.add_argument("--seed", metavar="S", help="default: 0")
    what.add_argument("--pop-size", metavar="P", help="actors in the population; 0 is the learner alone (default: 10)")
    what.add_argument("--num-envs", metavar="N", help="copies of the env that step together (default: 1)")
    what.add_argument("--per", action="store_true", default=None, help="prioritized replay")
    what.add_argument("--her", action="store_true", default=None, help="hindsight relabelling, in an env with goals")
    what.add_argument("--novelty", action=argparse.BooleanOptionalAction, help="novelty search (default: with SSNE)")
    what.add_argument(
        "--init-from",
        metavar="RUN|FILE",
        help="start from another run's policy, or from weights in a .safetensors file",
    )
    add_set(what)
    when = parser.add_argument_group("when to stop")
    when.add_argument("--steps", metavar="N", help="all training steps, the population's too (default: 1M)")
    when.add_argument("--minutes", type=number(0), metavar="M", help="a time limit; with no --steps, the only one")
    when.add_argument("--target-return", metavar="R", help="once the champion's training episodes average this")
    where = parser.add_argument_group("where")
    where.add_argument("--out", metavar="DIR", help="the run's folder (default: a new one in runs/)")
    where.add_argument("--overwrite", action="store_true", help="replace the run in that folder")
    where.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="DIR",
        help="continue the run in DIR; bare, start or continue the one in --out",
    )
    where.add_argument(
        "--workers",
        type=number(0, whole=True),
        metavar="W",
        help="rollout processes; 0 stays in this one (default: by cores)",
    )
    add_trust(where)
    where.add_argument("--accept-changes", action="store_true", help="resume although the env or its code has changed")
    add_running(where)


def execute(options: argparse.Namespace) -> None:
    from erl.runs.trainer import Trainer

    trainer = Trainer(**vars(options))
    start = trainer.steps
    if trainer.done and not trainer.metrics:
        print(f"Nothing is left to do in {trainer.path}. Give more --steps to extend the run.")
        return _conclude(trainer.finish(), options)

    verb = f"Resuming from step {start:,}" if start else "Training"
    print(f"{verb} on {trainer.config.env}, seed {trainer.config.seed}, into {trainer.path}", flush=True)
    try:
        run = trainer.run(progress=True)
    except (KeyboardInterrupt, SystemExit):
        print(f"Interrupted, and saved. Continue with: {_resuming(trainer.path, options)}", file=sys.stderr)
        raise
    _conclude(run, options)


def _resuming(path: Path, options: argparse.Namespace) -> str:
    return command_line("run", "--resume", path, *["--minutes", f"{options.minutes or 0:g}"] * bool(options.minutes))


def _conclude(run: Any, options: argparse.Namespace) -> None:
    from erl.runs.opening.trust import code_of_policy, untrusted
    from erl.runs.verdict import closing_lines

    print(*closing_lines(run.summary), f"Folder: {run.path}", sep="\n")
    summary = run.summary
    is_solved = (summary.get("test_return") or -math.inf) >= summary.get("reward_threshold", math.inf)
    wants_more = summary.get("flat_since", 0) is None and not is_solved
    if summary["status"] == "stopped" or (summary["status"] == "time_limit" and (wants_more or options.steps)):
        print(f"Continue: {_resuming(run.path, options)}")
    elif summary["status"] == "finished" and wants_more:
        print(f"Train longer: {command_line('run', '--resume', run.path, '--steps', 2 * summary['steps'])}")
    else:
        trust = ["--trust"] * bool(untrusted([run.config.env, *code_of_policy(run.config)], run.path))
        print(f"Play it: {command_line('play', run.path, *trust)}")
