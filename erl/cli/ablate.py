"""Run a grid of arms and seeds, and report on it. Repeat the command to continue the study, or to add to it."""

import argparse
import sys
from contextlib import ExitStack
from typing import Any

from erl.cli.arguments import Parser, add_env, add_running, add_set, number, sweeps
from erl.system.paths import shell_words


def add_arguments(parser: Parser) -> None:
    parser.keep_words_as = "words"
    parser.add_argument(
        "study",
        nargs="?",
        metavar="STUDY",
        help="a study file, or the name of one in configs/studies; flags override it",
    )
    grid = parser.add_argument_group("the grid")
    add_env(grid, action="append", dest="envs", metavar="ENV", more="; may repeat")
    grid.add_argument(
        "--config", action="append", dest="configs", metavar="NAME|FILE", help="a preset or a YAML file; may repeat"
    )
    grid.add_argument("--pop-sizes", metavar="P,P", help="such as 0,2,5,10; 0 is the learner alone")
    grid.add_argument(
        "--vary", action="append", default=[], metavar="KEY=A,B", help="sweep any other setting; may repeat"
    )
    grid.add_argument("--num-seeds", metavar="N", help="seeds from 0 (default: 5)")
    grid.add_argument("--seeds", metavar="S,S", help="or the seeds themselves")
    grid.add_argument("--steps", metavar="N", help="for every run (default: 1M)")
    add_set(grid)
    where = parser.add_argument_group("where")
    where.add_argument("--out", required=True, metavar="DIR", help="the study's folder")
    where.add_argument(
        "--jobs", "--workers", type=number(1, whole=True), metavar="N", help="runs at once (default: one for each core)"
    )
    where.add_argument("--shard", metavar="I/N", help="run only the I-th of N parts, for a job array")
    add_running(where)


def execute(options: argparse.Namespace) -> int:
    from erl.cli.report import show
    from erl.config.layers import parse_assignment
    from erl.runs.display.progress import Display
    from erl.studies.ablation import ablate

    options.set = dict(map(parse_assignment, options.set))
    options.vary = sweeps(options.vary)
    command = shell_words("python", "-m", "erl", "ablate", *vars(options).pop("words"))
    display: Display | None = None

    def progress(now: Any) -> None:
        nonlocal display
        display = display or stack.enter_context(Display(now.steps, now.total_steps))
        failed = f", {now.failed} failed" if now.failed else ""
        display.show(now.steps, f"{now.finished}/{now.runs} runs finished{failed}")

    try:
        with ExitStack() as stack:
            report = ablate(**vars(options), callback=progress, command=command)
    except (KeyboardInterrupt, SystemExit):
        print("Interrupted. Repeat the command to continue.", file=sys.stderr)
        raise
    show(report)
    return int(any(row["status"] == "failed" for row in report.rows))
