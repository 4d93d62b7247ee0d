import functools
import os
import shutil
import subprocess

import pytest
import torch
from hypothesis import settings

from erl.learners.methods import AutoConfig
from erl.runs.opening import trust
from erl.workers import InlinePool
from tests.support import ROOT, isolated

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _toys_are_the_users_own(monkeypatch):
    """As if they lay in each test's working directory."""
    is_here = trust._is_here
    monkeypatch.setattr(trust, "_is_here", lambda path: is_here(path) or path.is_relative_to(ROOT / "tests/toys"))


@pytest.fixture(autouse=True)
def _no_drawing(request):
    """Drawing takes a third of a short run's time, and most of a report's."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("figures"):
            patch.setattr("erl.runs.trainer.write_curve", lambda *_: None)
            patch.setattr("erl.reports.figures.render", lambda *_: b"")
        yield


@pytest.fixture(autouse=True)
def _small_networks_for_either_learner(monkeypatch):
    """`SMALL` names SAC's critics. Where `auto` becomes another learner, they stand for its value network."""
    method_for, as_method = AutoConfig.method_for, AutoConfig.as_method

    def with_small_value(config):
        given = config.given
        if given.get("critic_hidden") == (32, 32):
            given["value_hidden"] = given.pop("critic_hidden")
        return AutoConfig(**given)

    monkeypatch.setattr(AutoConfig, "method_for", lambda config, *facts: method_for(with_small_value(config), *facts))
    monkeypatch.setattr(
        AutoConfig,
        "as_method",
        lambda config, name: as_method(config if name == "sac" else with_small_value(config), name),
    )


@pytest.fixture
def inline_studies(monkeypatch):
    """A study's runs go in this process, which saves starting another."""
    monkeypatch.setattr("erl.studies.ablation.ProcessPool", lambda service, _: InlinePool(service))


@pytest.fixture
def data():
    """Other people's files, which are not part of this repository."""
    folder = os.environ.get("ERL_TEST_DATA")
    if not folder or not (ROOT / folder).is_dir():
        pytest.skip("ERL_TEST_DATA is not set")
    return ROOT / folder


def pytest_runtest_setup(item):
    if item.get_closest_marker("isolated") and not _can_isolate():
        reason = "it needs a network namespace: Linux, with unshare and ip"
        pytest.fail(reason) if os.environ.get("ERL_TEST_ISOLATION") else pytest.skip(reason)


@functools.cache
def _can_isolate():
    return bool(shutil.which("unshare")) and subprocess.run(isolated("true"), capture_output=True).returncode == 0
