"""Windows' rules for open files, and file systems without `flock`, imitated."""

import errno
import os
import socket
import threading
from pathlib import Path

import filelock
import numpy as np
import pytest

from erl.errors import ErlError
from erl.replay import Replay, ReplayConfig
from erl.runs.files.checkpoint import STATES, Checkpoints
from erl.runs.files.folder import Folder
from erl.storage import write_atomically
from erl.system import files
from tests.support import blueprint_of, random_episode


@pytest.fixture
def held(monkeypatch):
    """The names of files that another program has open, and that can therefore be neither replaced nor deleted."""
    names = set()

    def refusing(function):
        def call(*paths, **options):
            if names & {Path(path).name for path in paths}:
                raise PermissionError(errno.EACCES, "Access is denied")
            return function(*paths, **options)

        return call

    for name in "replace", "unlink":
        monkeypatch.setattr(os, name, refusing(getattr(os, name)))
    return names


def test_a_file_is_replaced_once_its_reader_lets_go(held):
    held.add("summary.json")
    threading.Timer(0.2, held.clear).start()
    write_atomically(Path("summary.json"), "new")
    assert Path("summary.json").read_text() == "new"


def test_a_reader_that_never_lets_go_is_named_as_the_cause(held, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    Path("summary.json").write_text("old")
    held.add("summary.json")
    with pytest.raises(ErlError, match="Close any program that has it open"):
        write_atomically(Path("summary.json"), "new")
    assert os.listdir() == ["summary.json"] and Path("summary.json").read_text() == "old"


def test_an_old_checkpoint_that_is_open_goes_at_a_later_save(held):
    spec = blueprint_of().spec
    checkpoints, replay = Checkpoints(Path(), row_bytes=100), Replay(spec, ReplayConfig())

    def states_after_saving():
        replay.add([random_episode(spec, 3, np.random.default_rng(0))], [True])
        checkpoints.save({}, replay)
        return len(list(Path().glob(STATES)))

    assert [states_after_saving() for _ in range(2)] == [1, 2]
    held.add("state-00000001.safetensors")
    assert states_after_saving() == 3
    held.clear()
    assert states_after_saving() == 2


def test_a_file_system_that_cannot_sync_a_folder_is_written_to(monkeypatch):
    sync = os.fsync

    def only_files(descriptor):
        if os.path.samestat(os.fstat(descriptor), os.stat(".")):
            raise OSError(errno.EINVAL, "Invalid argument")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", only_files)
    write_atomically(Path("summary.json"), "new")
    assert Path("summary.json").read_text() == "new"


@pytest.fixture
def abandon(monkeypatch):
    """Leaves the marker file of a run that was killed on another machine."""
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)

    def leave(path):
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(socket, "gethostname", lambda: "another-node")
            with filelock.SoftFileLock(path):
                marker = path.read_bytes()
        path.write_bytes(marker)

    return leave


def test_waiting_for_an_abandoned_lock_names_the_file_and_ends(abandon, monkeypatch, caplog):
    abandon(path := Path(".lock"))
    monkeypatch.setattr(files, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(files, "_LONGEST_WAIT", 0.01)
    with pytest.raises(ErlError, match=r"delete \.lock"), files.turn_at(path):
        pass
    assert "delete .lock" in caplog.text
    path.unlink()
    with files.turn_at(path):
        assert path.exists()


def test_a_run_that_meets_an_abandoned_lock_names_the_file(abandon):
    Path("run/checkpoint").mkdir(parents=True)
    abandon(path := Path("run/checkpoint/lock"))
    with pytest.raises(ErlError, match=r"in use by another run.*delete run.checkpoint.lock"):
        Folder(Path("run")).lock()
    path.unlink()
    Folder(Path("run")).lock()
