"""What a release stored opens in every later one. A fixture is never made again: a new format adds its own."""

import json
import shutil

import numpy as np
import pytest

import erl
from tests.support import ROOT, table

FIXTURES = sorted((ROOT / "tests/fixtures").glob("format-*"))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_stored_policy_acts_as_it_did(fixture):
    expected = json.loads((fixture / "expected.json").read_text())
    np.testing.assert_allclose(
        erl.load_policy(fixture).predict(np.array(expected["observations"]))[0], expected["actions"], atol=1e-5
    )


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_stored_run_resumes_where_it_stopped(fixture, caplog):
    before = json.loads((fixture / "summary.json").read_text())
    with erl.Trainer(resume=shutil.copytree(fixture, "run"), workers=0) as trainer:
        assert trainer.steps == before["steps"] and trainer._loop.learning.updates == before["updates"] > 0
        assert trainer.run().summary["status"] == "finished"
    assert all(old.items() <= new.items() for old, new in zip(table(fixture)[:3], table("run")[:3], strict=True))
    assert not caplog.text


def test_a_stored_archive_gives_the_elite_that_it_did():
    fixture = ROOT / "tests/fixtures/archive-format-1"
    expected = json.loads((fixture / "expected.json").read_text())
    policy = erl.load_policy(fixture, behavior=expected["behavior"])
    np.testing.assert_allclose(policy.predict(np.array(expected["observations"]))[0], expected["actions"], atol=1e-5)
