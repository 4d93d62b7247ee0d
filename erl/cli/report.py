"""Tables, figures and one HTML page for runs and studies, finished or not."""

import argparse
from typing import TYPE_CHECKING

from erl.cli.arguments import print_table

if TYPE_CHECKING:
    from erl.reports.reporting import Report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", nargs="+", metavar="DIR", help="runs, studies, or folders of them")
    parser.add_argument("--out", metavar="DIR", help="default: the one folder given, or else report/")


def execute(options: argparse.Namespace) -> None:
    from erl.reports.reporting import report

    show(report(*options.folders, out=options.out))


def show(report: "Report") -> None:
    for table in report._tables:
        print(f"\n{table.title}")
        print_table(table.header, table.rows)
    print(f"\n{report.conclusion}")
    print(
        f"Open {report.path / 'report.html'}. Beside it are results.csv, curves.csv, table.tex, report.md and figures/."
    )
