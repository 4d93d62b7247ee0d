"""A run's folder: who may write to it, and what it holds. See docs/formats.md."""

import itertools
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock

from erl.config import yaml_text
from erl.config.schema import Config
from erl.errors import ErlError
from erl.export import policy_file
from erl.export.policy import Policy, load_policy
from erl.storage import PARTIAL, write_atomically, writing

FORMAT = 1
_FILES = (
    "summary.json",
    "checkpoint/*.safetensors",
    *(policy_file.NAME, "policy.onnx", "policy-*.onnx", "curve.png", "metrics.csv", "generations.csv", "champions.csv"),
    "tensorboard/events.*",
    "config.yaml",
)
"""In the order of their removal, so that a run which is half removed can't be taken for a whole one."""
_MAY_CHANGE = ("steps", "target_return", "rollout.timeout", "rollout.retries", "learner.engine", "learner.threads")


@dataclass(frozen=True)
class Run:
    """What `train` returns."""

    path: Path
    summary: dict[str, Any]
    """summary.json."""
    _config: Config

    @cached_property
    def policy(self) -> Policy:
        return load_policy(self.path, self._config.actor.factory, self._config.actor.encoder_factory)


def default_folder(env: str, seed: int, reuse: bool) -> Path:
    """runs/ENV-seedS, numbered on if that is taken; or, to `reuse` one, the latest of those."""
    name = re.sub(r"[^\w.-]+", "-", re.split(r"[/\\]", env.removeprefix("<python> "))[-1].replace(".py:", ":")).strip(
        "-."
    )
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
    return summary if isinstance(summary, dict) else {}


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def changes(before: Config, after: Config) -> list[str]:
    """The differences that would make a resumed run another run. Files may have moved."""
    old, new = flatten(before.stored()), flatten(after.stored())

    def essence(value: Any) -> str:
        return re.sub(
            r"""[^"]*[/\\](?=[^"/\\]*\.py:)|(?<=unity:)[^"]*[/\\]""", "", json.dumps(value, ensure_ascii=False)
        )

    return [
        f"{key} was {old.get(key, 'not set')} and is now {new.get(key, 'not set')}"
        for key in old | new
        if key not in _MAY_CHANGE and essence(old.get(key)) != essence(new.get(key))
    ]


class Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.config_path = path, path / "config.yaml"
        self._lock = filelock.FileLock(path / "checkpoint" / "lock", thread_local=False)
        if path.exists() and not path.is_dir():
            raise ErlError(f"{path} is a file. Give --out a folder.")

    @property
    def holds_run(self) -> bool:
        return any(any(self.path.glob(pattern)) for pattern in _FILES)

    def lock(self) -> None:
        """Create the folder, and keep other processes out of it until `unlock` or our end."""
        if self._lock.is_locked:
            return
        with writing(self.path):
            (self.path / "checkpoint").mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=0)
            except filelock.Timeout:
                raise ErlError(f"{self.path} is in use by another run. Wait for it, or choose another --out.") from None

    def unlock(self) -> None:
        self._lock.release(force=True)

    def clear(self, run_too: bool) -> None:
        """Remove half-written files, and perhaps the run's own. Whatever else is there stays."""
        with writing(self.path):
            for pattern in (f"*{PARTIAL}", *(_FILES if run_too else ())):
                for file in self.path.glob(pattern):
                    file.unlink()

    def write_config(self, config: Config) -> None:
        write_atomically(self.config_path, yaml_text.dump(config.stored()))

    def write_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Returns it as it will be read back: what is not a finite number becomes null."""
        plain: dict[str, Any] = json.loads(json.dumps({"format": FORMAT} | summary), parse_constant=lambda _: None)
        write_atomically(self.path / "summary.json", json.dumps(plain, indent=2) + "\n")
        return plain
