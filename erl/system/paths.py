"""Paths that people give: checked as they come in, and written back so that they can be pasted."""

import errno
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

from erl.errors import ErlError

_LONGEST_NAME = 255

PathLike = str | os.PathLike[str]


def user_path(given: Any, name: str) -> Path:
    """`given` with `~` expanded, such that asking whether it exists can't fail. `name` is the argument, for errors."""
    text = os.fspath(given) if isinstance(given, os.PathLike) else given
    if not isinstance(text, str):
        raise ErlError(f"{name} is {given!r:.60}. It should be a path, as a str or a Path.")
    if not text:
        raise ErlError(f"{name} is empty. Give a path.")
    try:
        path = Path(text).expanduser()
        _probe(path)
    except RuntimeError:
        problem = "there is no such user's home folder"
    except OSError as error:
        problem = str(error.strerror).lower()
    except ValueError:
        problem = "it holds a character that no path can"
    else:
        return path
    raise ErlError(f"{name} {text!r:.80} can't be used: {problem}. Check the path.")


def _probe(path: Path) -> None:
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):  # the system stops at the first part that is missing
        if any(len(os.fsencode(part)) > _LONGEST_NAME for part in path.parts):
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG)) from None


def check_writable(folder: Path) -> None:
    """Refuse a folder that can't be made or written to, and make nothing."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise ErlError(f"can't write {folder}: {nearest} is not a folder. Choose another path.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ErlError(f"can't write {folder}: {nearest} is read-only. Fix its permissions, or choose another path.")


def shell_words(*words: str | Path) -> str:
    """Quoted for the user's shell. A path can't be mistaken for a flag or a home folder."""
    texts = []
    for word in words:
        misleading = isinstance(word, Path) and str(word).startswith(("-", "~"))
        texts.append(os.path.join(os.curdir, word) if misleading else str(word))
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
