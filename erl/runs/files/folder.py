"""A run's folder: who may write to it, and what it holds. See docs/formats.md."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import filelock

from erl.config import yaml_types
from erl.config.paths import WRITTEN_IN
from erl.config.schema import Config
from erl.errors import ErlError
from erl.policy import policy_file
from erl.policy.policy import Policy
from erl.runs.files import checkpoint
from erl.runs.files.table import read_table
from erl.storage import PARTIAL, DamagedFile, write_atomically, writing
from erl.system.files import stale_advice
from erl.system.paths import shell_words

FORMAT = 1
SPENT = ("finished", "learner_diverged")
"""The statuses of a run that has played all its steps."""
_START = "checkpoint/start.safetensors"
_OPPONENT = "checkpoint/opponent-{}.safetensors"
EARLIER_POLICY = f"earlier-{policy_file.NAME}"
_MARK = "checkpoint/origin"
_FILES = (
    "summary.json",
    f"checkpoint/{checkpoint.STATES}",
    f"checkpoint/{checkpoint.SEGMENTS}",
    _START,
    _OPPONENT.format("*"),
    *(policy_file.NAME, EARLIER_POLICY, "policy.onnx", "policy-*.onnx", "earlier-policy*.onnx", "curve.png"),
    *("metrics.csv", "generations.csv", "champions.csv", "archive.safetensors", "archive.png"),
    "tensorboard/events.*",
    "config.yaml",
)
"""In the order of their removal, so that a run which is half removed can't be taken for a whole one."""
_LOCKED: set[Path] = set()
"""The folders that this process holds."""


def default_folder(env: str, seed: int, reuse: bool) -> Path:
    """runs/ENV-seedS, numbered on if that is taken; or, to `reuse` one, the latest of those."""
    last_part = re.split(r"[/\\]", env.removeprefix("<python> "))[-1].replace(".py:", ":")
    name = re.sub(r"[^\w.-]+", "-", last_part).strip("-.")[:60]
    latest = Path("runs", f"{name}-seed{seed}")
    for count in itertools.count(1):
        path = Path("runs", f"{name}-seed{seed}" + (f"-{count}" if count > 1 else ""))
        if not path.exists():
            break
        latest = path
    return latest if reuse else path


def read_summary(folder: Path) -> dict[str, Any]:
    """Empty if there is none that can be read."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
    except (OSError, ValueError):
        return {}
    whole = isinstance(summary, dict) and "status" in summary and isinstance(summary.get("steps"), int)
    return summary if whole else {}


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_path = path / "config.yaml"
        self.checkpoints = path / "checkpoint"
        self.start_path = path / _START
        self._written_config: dict[str, Any] = {}
        self._lock = filelock.FileLock(self.checkpoints / "lock", thread_local=False)
        if path.exists() and not path.is_dir():
            raise ErlError(f"{path} is a file. Give --out a folder.")

    @property
    def holds_run(self) -> bool:
        return any(any(self.path.glob(pattern)) for pattern in _FILES)

    @property
    def is_ours(self) -> bool:
        """Whether the run was begun in this very folder. A copy or a download can't say so."""
        mark = self.path / _MARK
        return mark.is_file() and mark.read_bytes() == self._identity()

    def claim(self) -> None:
        write_atomically(self.path / _MARK, self._identity())

    def _identity(self) -> bytes:
        return hashlib.sha256(os.fsencode(f"{self.path.resolve()} {self.path.stat().st_ino}")).hexdigest().encode()

    @property
    def has_config(self) -> bool:
        return self.config_path.is_file() and self.config_path.stat().st_size > 0

    @property
    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob(checkpoint.STATES))

    @property
    def has_policy(self) -> bool:
        file = self.path / policy_file.NAME
        return file.is_file() and file.stat().st_size > 0

    @property
    def holds_result(self) -> bool:
        """Whether starting again would lose anything. A run that ended before its first checkpoint has nothing."""
        summary = read_summary(self.path)
        if summary.get("status") == "failed" and (self.checkpoints / checkpoint.UNSAVED).exists():
            return False
        if summary.get("status") == "running" and summary["steps"] == 0:
            return self.has_policy and not (self.checkpoints / checkpoint.UNSAVED).exists()
        return bool(summary or self.has_policy or read_table(self.path / "metrics.csv"))

    def keep_opponents(self, opponents: Mapping[str, Any]) -> None:
        """Copy those that are policies, as the run begins. Their own runs may be extended or deleted."""
        for side, opponent in opponents.items():
            if isinstance(opponent, Policy):
                opponent.save(self._opponent_path(side, opponents))

    def opponents(self, config: Config) -> dict[str, Any]:
        """The run's, with its own copies of those that it has kept."""
        copies = {side: self._opponent_path(side, config.opponents) for side in config.opponents}
        return config.opponents | {side: path for side, path in copies.items() if path.is_file()}

    def _opponent_path(self, side: str, sides: Iterable[str]) -> Path:
        return self.path / _OPPONENT.format(sorted(sides).index(side))

    def check_continuable(self, to_restart: str) -> None:
        """Refuse a run that has a result, and no checkpoint to go on from. `to_restart` says how to start again."""
        if self.has_checkpoint:
            try:
                checkpoint.newest_sound(self.checkpoints)
            except DamagedFile as error:
                raise self.refusal(str(error), to_restart) from None
        elif self.holds_result:
            raise self.refusal(f"there is no checkpoint in {self.checkpoints}", to_restart)

    def refusal(self, problem: str, to_restart: str) -> ErlError:
        from_champion = f"start a new run from its champion with --init-from {shell_words(self.path)}, "
        return ErlError(
            f"{self.path} can't be continued: {problem}. Restore the files from a backup, "
            f"{from_champion if self.has_policy else ''}or {to_restart}."
        )

    def lock_if_used(self) -> None:
        """As `lock`, but it creates nothing: where there is no lock file, no run is going on."""
        if Path(self._lock.lock_file).exists():
            self.lock()

    def lock(self) -> None:
        """Create the folder, and keep other processes out of it until `unlock` or our end."""
        if self._lock.is_locked:
            return
        with writing(self.path):
            self.checkpoints.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=0)
            except filelock.Timeout:
                if self.path.resolve() in _LOCKED:
                    raise ErlError(
                        f"{self.path} is in use by a Trainer of this process. Call its close(), or choose another out."
                    ) from None
                raise ErlError(
                    f"{self.path} is in use by another run. Wait for it, or choose another --out. "
                    f"{stale_advice(self._lock.lock_file)}"
                ) from None
        self._locked_as = self.path.resolve()
        _LOCKED.add(self._locked_as)

    def unlock(self) -> None:
        if self._lock.is_locked:
            _LOCKED.discard(self._locked_as)
        self._lock.release(force=True)

    def clear(self, run_too: bool) -> None:
        """Remove half-written files, and perhaps the run's own. Whatever else is there stays."""
        with writing(self.path):
            patterns = [f"{pattern}.*{PARTIAL}" for pattern in _FILES]
            for pattern in [*patterns, *_FILES] if run_too else patterns:
                for file in self.path.glob(pattern):
                    file.unlink()

    def write_config(self, config: Config) -> None:
        """Every checkpoint asks for this, and the config seldom changes between two."""
        values = config.stored() | {WRITTEN_IN: str(self.path.resolve())}
        if values != self._written_config or not self.has_config:
            write_atomically(self.config_path, yaml_types.dump(values))
            self._written_config = values

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Returns it as it will be read back: what is not a finite number becomes null."""
        plain: dict[str, Any] = json.loads(json.dumps({"format": FORMAT} | summary), parse_constant=lambda _: None)
        write_atomically(self.path / "summary.json", json.dumps(plain, indent=2) + "\n")
        return plain
