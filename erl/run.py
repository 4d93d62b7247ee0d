"""`python -m erl.run`, the same as `python -m erl run`."""

import sys

from erl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
