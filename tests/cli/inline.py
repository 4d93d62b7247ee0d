"""Commands run in this process, which is far quicker than starting one."""

import io
import logging
import subprocess
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from erl.cli.main import main


def command_status(*words):
    """It puts back the logging that a command sets up, which other tests read."""
    logger = logging.getLogger("erl")
    handlers, propagate, level = logger.handlers[:], logger.propagate, logger.level
    try:
        with warnings.catch_warnings():
            return main([str(word) for word in words])
    finally:
        logger.handlers[:], logger.propagate = handlers, propagate
        logger.setLevel(level)


def inline(*words):
    """As `tests.support.cli`, with the status and what was printed."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = command_status(*words)
    return subprocess.CompletedProcess(words, status, out.getvalue(), err.getvalue())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
