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
    monkeypatch.setattr(device_check, "CASES", {"td3": device_check.CASES["td3"]})
    monkeypatch.setattr(device_check, "_TIMED_SECONDS", 0)

    def check(capture):
        engine = functools.cached_property(lambda learner: Graphed(learner, capture))
        engine.__set_name__(TD3, "engine")
        monkeypatch.setattr(TD3, "engine", engine)
        return inline("check", "--device", "cpu")

    return check


def test_every_case_is_tried_and_resumed_and_its_engine_agrees(monkeypatch):
    monkeypatch.setattr(device_check, "_TIMED_SECONDS", 0)
    monkeypatch.setitem(device_check.CASES["4,096 slots"], "steps", 200_000)
    result = inline("check", "--device", "cpu")
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"torch {torch.__version__}" in result.stdout
    for name in device_check.CASES:
        assert re.search(rf"^{name} +(numba, 0\.\d+% from eager|torch;).*and resumes$", result.stdout, re.MULTILINE)


def test_a_graph_is_timed_against_the_eager_update(graphed):
    result = graphed(lambda function: function)
    assert result.returncode == 0
    assert re.search(r"td3 +cuda-graph, 0\.00% from eager PyTorch, [\d,]+ updates/s against", result.stdout)


def test_a_graph_that_goes_wrong_after_its_first_replay_is_found(graphed):
    def works_once(function):
        calls = iter([function])
        return lambda: next(calls, lambda: None)()

    result = graphed(works_once)
    assert result.returncode == 2 and "td3 on cuda-graph disagrees" in result.stderr


def test_a_graph_that_cannot_be_captured_is_reported_with_the_reason(graphed):
    result = graphed(raises)
    assert result.returncode == 2 and re.search("torch;.*\nwarning.*stream is capturing", result.stdout)


def test_a_failure_of_the_device_is_reported_without_a_traceback(graphed):
    def breaks(function):
        raise AssertionError("no kernel image is available")

    result = graphed(breaks)
    assert result.returncode == 2 and result.stderr.endswith("error: td3 failed.\n")
    assert "AssertionError: no kernel image" in result.stdout


def test_a_missing_gpu_is_refused_below_the_versions():
    result = inline("check", "--device", "cuda:99")
    assert result.returncode == 2 and result.stdout.startswith("erl ") and "can't be used" in result.stderr
