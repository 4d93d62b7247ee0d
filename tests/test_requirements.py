"""What the ranges in pyproject.toml must leave out."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
GROUPS = [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("torch", "2.99"),  # may have lost the tracing ONNX exporter
        ("numba", "0.99"),  # may have changed its private parts
        ("mpe2", "1.1.1"),  # has no _v4 envs
        ("dm_control", "1.0.20"),  # allows a MuJoCo that it can't load
    ],
)
def test_a_release_that_would_not_work_is_left_out(name, version):
    ranges = [wanted.specifier for group in GROUPS for wanted in map(Requirement, group) if wanted.name == name]
    assert ranges and not any(version in allowed for allowed in ranges)
