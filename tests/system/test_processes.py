"""Windows' rules for processes and signals, imitated on POSIX."""

import os
import re
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from erl.system import processes
from erl.system.processes import Tethered, describe_exit
from tests.support import ROOT, wait_for

NEW_GROUP = 0x200
POSIX_ONLY = re.compile(
    r"\bimport (fcntl|signal|resource|pwd|termios)\b|\bfrom (fcntl|signal|resource) import"
    r"|\bos\.(kill|killpg|fork|setsid|getuid|nice|sched_\w+|replace|rename)\("
    r"|\b(process_group|start_new_session|preexec_fn|pass_fds)=|\.terminate\(\)|\"/(proc|sys|dev|bin|tmp)/"
)
SAVES_WHEN_ASKED = """
import signal, time
signal.SIGBREAK = getattr(signal, "SIGBREAK", None) or signal.SIGUSR1
from erl.system.interrupts import Interrupts
interrupts = Interrupts()
with interrupts.held(), interrupts.allowed():
    print(flush=True)
    time.sleep(60)
"""


class WindowsPopen(subprocess.Popen):
    """It takes no POSIX options, and `terminate` can't be caught. SIGUSR1 stands for Ctrl-Break."""

    def __init__(self, command, creationflags=0, stdout=None, env=None):
        super().__init__(command, start_new_session=creationflags == NEW_GROUP, stdout=stdout, env=env)

    def terminate(self):
        self.kill()


@pytest.fixture(params=["this system", "imitated Windows"])
def system(request, monkeypatch):
    if request.param == "this system":
        return
    if sys.platform == "win32":
        pytest.skip("this is the real one")
    windows = {"Popen": WindowsPopen, "CREATE_NEW_PROCESS_GROUP": NEW_GROUP}
    monkeypatch.setattr(processes, "subprocess", SimpleNamespace(**vars(subprocess) | windows))
    monkeypatch.setattr(processes, "signal", SimpleNamespace(CTRL_BREAK_EVENT=signal.SIGUSR1))
    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.delattr(os, "killpg")


def started(script):
    """The child, and the first line that it prints."""
    child = Tethered([sys.executable, "-c", script], stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": str(ROOT)})
    with child.process.stdout as output:
        return child, output.readline()


def test_a_child_that_is_asked_to_stop_gets_to_leave_by_itself(system):
    child, _ = started(SAVES_WHEN_ASKED)
    child.ask_to_stop()
    child.kill(grace=30)
    assert child.process.returncode == 143


def test_a_killed_child_takes_its_own_children_with_it(system):
    sleeper = "subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(60)'])"
    child, line = started(f"import subprocess, sys; p = {sleeper}; print(p.pid, flush=True); p.wait()")
    grandchild = psutil.Process(int(line))
    child.kill()
    wait_for(lambda: not grandchild.is_running() or grandchild.status() == psutil.STATUS_ZOMBIE, 10)
    assert child.process.returncode is not None


def test_a_crash_on_windows_is_reported_by_the_code_that_its_documents_use():
    assert describe_exit(3221225477) == "crashed with status 0xC0000005"


def test_only_the_system_package_makes_calls_that_differ_between_systems():
    sources = [path for path in ROOT.glob("erl/**/*.py") if path.parent.name != "system"]
    found = {path.name: POSIX_ONLY.search(path.read_text("utf-8")) for path in sources}
    assert len(found) > 50 and not {name: match[0] for name, match in found.items() if match}
