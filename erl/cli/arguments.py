"""A parser whose errors are one line with a suggestion, and the arguments that commands share."""

import argparse
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from erl.errors import ErlError, did_you_mean
from erl.system.paths import shell_words


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"python -m erl {command}", description=description, allow_abbrev=False)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e3 is a value
        self.keep_words_as: str | None = None
        """The option under which a command gets its own arguments as they were typed."""

    def parse(self, words: Sequence[str]) -> argparse.Namespace:
        options = self.parse_args(words)
        if self.keep_words_as:
            setattr(options, self.keep_words_as, words)
        return options

    def error(self, message: str) -> NoReturn:
        flags = re.findall(r"(?<=\s)--?[^\s=]+", message) if message.startswith("unrecognized") else []
        hint = did_you_mean(flags[0], self._option_string_actions) if flags else ""
        raise ErlError(f"{message}.{hint or f' See {self.prog} --help'}")


def number(least: float, whole: bool = False) -> Callable[[str], Any]:
    def parse(text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not least <= value < math.inf or (whole and not value.is_integer()):
            kind = "a whole number" if whole else "a number"
            raise argparse.ArgumentTypeError(f"{text} should be {kind}, {least:g} or more")
        return int(value) if whole else value

    return parse


def add_env(parser: Any, **options: Any) -> None:
    kinds = (
        "a Gymnasium id, module:Id, file.py:factory, module:factory, dm_control:DOMAIN-TASK, envpool:Id, "
        "pettingzoo:module, unity:PATH or unity:editor"
    )
    parser.add_argument("--env", help=kinds + options.pop("more", ""), **options)


def add_trust(parser: Any) -> None:
    parser.add_argument("--trust", action="store_true", help="run code that the folder names, even if it isn't yours")


def add_set(parser: Any) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="any setting, such as learner.gamma=0.98; may repeat",
    )


def add_running(where: Any) -> None:
    where.add_argument("--checkpoint-seconds", type=number(0), default=60.0, metavar="T", help="default: 60")
    where.add_argument(
        "--device", default="auto", metavar="auto|cpu|cuda", help="auto takes a GPU only where it is faster"
    )
    where.add_argument("--ray", metavar="ADDRESS", help="send the work to a Ray cluster")
    where.add_argument("--tensorboard", action="store_true", help="also log the metrics for TensorBoard")


def command_line(*words: Any) -> str:
    """A command that can be pasted into the user's shell."""
    python = sys.executable
    if os.path.dirname(python) in os.environ.get("PATH", "").split(os.pathsep):
        python = "python"
    elif python.startswith(os.getcwd() + os.sep):
        python = os.path.relpath(python)
    return shell_words(python, "-m", "erl", *words)


def sweeps(texts: list[str]) -> dict[str, list[Any]]:
    """From `KEY=A,B` texts."""
    from erl.config import yaml_text

    found = {}
    for text in texts:
        key, _, listed = text.partition("=")
        values, _ = yaml_text.parse(f"[{listed}]", f"--vary {text}")
        if not values or key.strip() in found:
            raise ErlError("give each --vary its own key and its values, as in --vary learner.gamma=0.98,0.99")
        found[key.strip()] = values
    return found


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    for row in header, *rows:
        print("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
