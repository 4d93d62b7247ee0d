"""Find a built player on any system, launch it, and read the end of its log."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from erl.errors import ErlError, did_you_mean
from erl.system import files
from erl.system.processes import Tethered

_SUFFIXES = (".x86_64", ".x86", ".app", ".exe")
_LOG_LINES = 15


def find_executable(given: str | os.PathLike[str], platform: str = sys.platform) -> Path:
    """`given` is the build with or without its suffix, or a folder that holds one build."""
    path = Path(given).expanduser().absolute()
    stem = path.with_suffix("") if path.suffix in _SUFFIXES else path
    inside: list[Path]
    if platform == "darwin":
        apps = [Path(f"{stem}.app"), *sorted(stem.glob("*.app"))]
        named = [apps[0] / "Contents/MacOS" / stem.name]
        inside = [file for app in apps for file in sorted(app.glob("Contents/MacOS/*"))]
    elif platform == "win32":
        named = [Path(f"{stem}.exe")]
        inside = [file for file in sorted(stem.glob("*.exe")) if not file.name.startswith("UnityCrashHandler")]
    else:
        named, inside = [Path(f"{stem}.x86_64"), Path(f"{stem}.x86"), stem], sorted(stem.glob("*.x86_64"))
    found = next((file for file in [*named, *inside, path] if file.is_file()), None)
    if found is None:
        hint = did_you_mean(path.name, (file.name for file in path.parent.glob("*")))
        raise ErlError(f"there is no Unity player at {path}.{hint} Give a build for this system, or use unity:editor.")
    if platform != "win32" and not os.access(found, os.X_OK):
        raise ErlError(f"the Unity player {found} is not executable. Run: chmod +x '{found}'")
    return found


def _environment() -> dict[str, str]:
    """Unity's gRPC would send even its calls to this machine through an HTTP proxy."""
    environment = dict(os.environ)
    for name in "no_proxy", "no_grpc_proxy":  # gRPC reads only the second where both are set
        exempt = ",".join(filter(None, [os.environ.get(name), "localhost", "127.0.0.1"]))
        environment[name.upper() if sys.platform == "win32" else name] = exempt
    return environment


class PlayerProcess:
    def __init__(self, executable: Path, arguments: Sequence[str], log_folder: Path | None, worker: int) -> None:
        self._scratch = None
        if (folder := log_folder) is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="erl-unity-", ignore_cleanup_errors=True)
            folder = Path(self._scratch.name)
        folder.mkdir(parents=True, exist_ok=True)
        self.log, self._console = folder / f"player-{worker}.log", folder / f"player-{worker}.console.log"
        lowered = [argument.lower() for argument in arguments[:-1]]
        if "-logfile" in lowered:
            self.log = Path(arguments[lowered.index("-logfile") + 1])
        else:
            with suppress(OSError):  # a player starts its log afresh, and the last one may explain a crash
                files.replace(self.log, self.log.with_suffix(".previous.log"))
            arguments = [*arguments, "-logFile", str(self.log)]
        try:
            with self._console.open("wb") as console:
                self._child = Tethered(
                    [str(executable), *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    env=_environment(),
                )
        except OSError as error:
            raise ErlError(
                f"the Unity player {executable} can't be started: {error.strerror}. Give a build for this system."
            ) from None

    @property
    def status(self) -> int | None:
        """None while it runs."""
        return self._child.process.poll()

    def log_tail(self) -> str:
        lines: list[str] = []
        for path in self.log, self._console:
            if path.is_file():
                with path.open("rb") as file:
                    file.seek(max(0, path.stat().st_size - 8000))
                    tail = file.read().decode(errors="replace")
                lines += [line for line in tail.splitlines() if line.strip()][-_LOG_LINES:]
        if not lines:
            return " Its log is empty."
        where = "" if self._scratch else f" ({self.log})"
        return f"\nThe end of its log{where}:" + "".join(f"\n  {line}" for line in lines)

    def stop(self, grace: float) -> None:
        self._child.kill(grace)
        if self._scratch:
            self._scratch.cleanup()
        elif self._console.is_file() and not self._console.stat().st_size:
            files.discard(self._console)
