"""Make the stand-in look like a build."""

import shlex
import sys
from pathlib import Path

HERE = Path(__file__).parent


def build(*arguments, folder=Path(), name="Stand In"):
    """Returns the build's path, without its suffix."""
    script = folder.absolute() / f"{name}.x86_64"
    script.write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, str(HERE / "stand_in.py"), *map(str, arguments)])} "$@"\n'
    )
    script.chmod(0o755)
    return str(script.with_suffix(""))
