import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data():
    """Other people's files, which are not part of this repository."""
    folder = os.environ.get("ERL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ERL_TEST_DATA is not set")
    return Path(folder)
