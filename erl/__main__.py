"""`python -m erl COMMAND`."""

import sys

from erl.cli.main import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
