"""What Windows, macOS and a machine with no network need."""

import os
import subprocess
import sys
import threading

import pytest

import erl
from tests.cli.inline import command_status
from tests.support import ROOT, train
from tests.toys.simple import Match


def test_a_wait_for_a_worker_is_in_pieces_so_that_windows_hears_ctrl_c(monkeypatch):
    wait, timeouts = threading.Condition.wait, []

    def noting(condition, timeout=None):
        if threading.current_thread() is threading.main_thread() and "futures" in sys._getframe(1).f_code.co_filename:
            timeouts.append(timeout)
        return wait(condition, timeout)

    monkeypatch.setattr(threading.Condition, "wait", noting)
    train(Match, steps=20, workers=1)
    assert timeouts and None not in timeouts


def test_apples_gpu_is_refused_with_the_reason():
    with pytest.raises(erl.ErlError, match=r"Apple.*--device cpu"):
        train(Match, device="mps")


def test_the_command_line_limits_apples_blas_before_it_loads(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    command_status("--version")
    assert os.environ["VECLIB_MAXIMUM_THREADS"] == "1"


def test_the_gpus_checks_install_nothing():
    plan = ["make", "--dry-run", "--always-make", "test-gpu", "bench-gpu"]
    commands = subprocess.check_output(plan, cwd=ROOT, text=True)
    assert "pip " not in commands and "venv" not in commands and "gpu-report.txt" in commands
