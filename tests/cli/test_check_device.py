"""`check --device` on the CPU, where a plain function stands for a CUDA graph."""

import functools
import re

import pytest
import torch

from erl.cli.checks import device as device_check
from erl.learners import TD3
from erl.learners.engines import Graphed
from tests.cli.inline import inline
from tests.learners.test_devices import raises


@pytest.fixture
def graphed(monkeypatch):
    """Checks TD3 alone, on one task, with the given way to capture its update."""
    monkeypatch.setattr(device_check, "METHODS", ["td3"])
    monkeypatch.setattr(device_check, "_TASKS", {"vectors": device_check._TASKS["vectors"]})
    monkeypatch.setattr(device_check, "_TIMED_UPDATES", 1)

    def check(capture):
        engine = functools.cached_property(lambda learner: Graphed(learner, capture))
        engine.__set_name__(TD3, "engine")
        monkeypatch.setattr(TD3, "engine", engine)
        return inline("check", "--device", "cpu")

    return check


def test_every_learner_is_tried_and_its_engine_agrees(monkeypatch):
    monkeypatch.setattr(device_check, "_TIMED_UPDATES", 1)
    monkeypatch.delitem(device_check._TASKS, "images and a GRU")  # which no compiled engine takes
    result = inline("check", "--device", "cpu")
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"torch {torch.__version__}" in result.stdout
    for method in device_check.METHODS:
        assert re.search(rf"^{method} +\w.*: (numba, 0\.\d+% from eager|trains on)", result.stdout, re.MULTILINE)


def test_a_graph_is_timed_against_the_eager_update(graphed):
    result = graphed(lambda function: function)
    assert result.returncode == 0
    assert re.search(r"td3 +vectors: cuda-graph, 0\.00% from eager PyTorch, [\d,]+ updates/s against", result.stdout)


def test_a_graph_that_goes_wrong_after_its_first_replay_is_found(graphed):
    def works_once(function):
        calls = iter([function])
        return lambda: next(calls, lambda: None)()

    result = graphed(works_once)
    assert result.returncode == 2 and "td3 on cuda-graph disagrees" in result.stderr


def test_a_graph_that_cannot_be_captured_is_reported_with_the_reason(graphed):
    result = graphed(raises)
    assert result.returncode == 0 and re.search("trains on torch\nwarning.*stream is capturing", result.stdout)


def test_a_failure_of_the_device_is_reported_without_a_traceback(graphed):
    def breaks(function):
        raise AssertionError("no kernel image is available")

    result = graphed(breaks)
    assert result.returncode == 2 and result.stderr.endswith("error: td3 failed on vectors.\n")
    assert "AssertionError: no kernel image" in result.stdout


def test_a_missing_gpu_is_refused_below_the_versions():
    result = inline("check", "--device", "cuda:99")
    assert result.returncode == 2 and result.stdout.startswith("erl ") and "can't be used" in result.stderr
