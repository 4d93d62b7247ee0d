"""Choose a command, and turn errors into a message and an exit status."""

import importlib
import logging
import os
import sys

from tqdm import tqdm

from erl.cli.arguments import Parser
from erl.errors import EnvClosed, EnvCrashed, EnvError, ErlError, did_you_mean
from erl.system.notices import hide_library_warnings
from erl.version import VERSION

COMMANDS = {
    "run": "train an agent",
    "play": "play a trained policy",
    "ablate": "run a grid of arms and seeds, such as population sizes",
    "report": "tables, figures and a page for runs and studies",
    "export": "write a policy as ONNX, C or NumPy",
    "check": "look an env over before training in it",
}


class _Notes(logging.Handler):
    """Writes to standard error, above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()
        if text not in self._said:  # every worker has the same news
            self._said.add(text)
            tqdm.write(text, sys.stderr)


def main(arguments: list[str]) -> int:
    hide_library_warnings()
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")  # threadpoolctl can't limit Apple's BLAS once it is loaded
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    logger = logging.getLogger("erl")
    logger.handlers[:], logger.propagate = [_Notes()], False
    logger.setLevel(logging.INFO)
    try:
        return _dispatch(*arguments)
    except (ErlError, EnvCrashed) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except (EnvError, EnvClosed) as error:
        print(f"error: {str(error).rstrip()}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if error.filename is None:
            raise
        print(f"error: can't use {error.filename}: {error.strerror}. Check it and its permissions.", file=sys.stderr)
        return 2


def _dispatch(name: str = "--help", *arguments: str) -> int:
    if name in ("-h", "--help", "--version"):
        listing = "".join(f"\n  {command:8} {purpose}" for command, purpose in COMMANDS.items())
        print(f"erl {VERSION}" if name == "--version" else f"usage: python -m erl COMMAND [--help]\n{listing}")
        return 0
    if name not in COMMANDS:
        raise ErlError(f"{name} is not a command.{did_you_mean(name, COMMANDS)} Choose from {', '.join(COMMANDS)}.")
    command = importlib.import_module(f"erl.cli.{name}")
    parser = Parser(name, command.__doc__)
    command.add_arguments(parser)
    return int(command.execute(parser.parse(arguments)) or 0)
