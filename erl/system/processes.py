"""Child processes that can't outlive this one."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

_WINDOWS_CRASHES = 0xC0000000  # the first of its error statuses


class Tethered:
    """A child in a process group of its own, out of reach of the terminal's Ctrl-C.

    On POSIX a shell joins the group and waits on a pipe from us. However we end, the pipe closes and the shell
    kills the group: grandchildren too, and a child that is stuck in native code.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._tether: subprocess.Popen[bytes] | None = None
        if sys.platform == "win32":
            self.process = subprocess.Popen(command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP, **options)
            return
        quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        watch = ["/bin/sh", "-c", "trap '' HUP TERM; read line; kill -s KILL 0"]
        self._tether = subprocess.Popen(watch, stdin=subprocess.PIPE, process_group=0, **quiet)
        try:
            self.process = subprocess.Popen(command, process_group=self._tether.pid, **options)
        except OSError:
            self._tether.communicate()
            raise

    def ask_to_stop(self) -> None:
        """Send the signal that `Interrupts` turns into `Terminated`."""
        with suppress(OSError):  # such as on Windows with no console; `kill` will follow
            if sys.platform == "win32":
                self.process.send_signal(signal.CTRL_BREAK_EVENT)
            else:
                self.process.terminate()

    def kill(self, grace: float = 0.0) -> None:
        """Give the child `grace` seconds to leave by itself, then end it and all that it started."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace)
        tether, self._tether = self._tether, None
        if sys.platform == "win32":
            self._kill_descendants()
        elif tether is not None:
            with suppress(OSError):
                os.killpg(tether.pid, signal.SIGKILL)
            tether.communicate()
        self.process.kill()
        self.process.wait()

    def _kill_descendants(self) -> None:
        descendants = []
        if self.process.poll() is None:  # otherwise its id may be another process's by now
            with suppress(psutil.Error):
                descendants = psutil.Process(self.process.pid).children(recursive=True)
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()


def describe_exit(status: int | None) -> str:
    if status is not None and status < 0:
        return f"was killed by signal {-status}"
    if status is not None and status >= _WINDOWS_CRASHES:
        return f"crashed with status 0x{status:X}"
    return f"exited with status {status}"
