"""What a worker does for a study: whole runs in the study's folder, or stretches of runs on another machine."""

import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

from erl.config.schema import Config
from erl.errors import EnvError, ErlError
from erl.reports.results import add_cpu_seconds
from erl.runs import clock
from erl.runs.trainer import Trainer
from erl.storage import write_atomically

Files = dict[str, bytes]
_STRETCH = 5  # checkpoint periods


def read_files(folder: Path) -> Files:
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def write_files(folder: Path, files: Files) -> None:
    """In an order that leaves a run which can be resumed, wherever the writing stops."""
    late = "checkpoint/state", "summary.json"
    for name in sorted(files, key=lambda name: [name.startswith(start) for start in late][::-1]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, files[name])


class RunService:
    progress = 0

    def __init__(self, worker: int) -> None:
        pass

    def run(self, config: Config, folder: Path, options: dict[str, Any], seconds: float | None = None) -> str | None:
        """Start or continue a run, for at most `seconds`. Returns what went wrong, if anything."""
        began = clock.cpu_seconds()
        try:
            with Trainer(config=config, out=folder, resume=True, workers=0, **options) as trainer:
                if seconds is None:
                    trainer.run()
                    return None
                deadline = time.monotonic() + seconds
                while not trainer.done:
                    trainer.round()
                    if time.monotonic() > deadline:
                        break
        except (ErlError, EnvError) as error:
            return str(error)
        except Exception:
            return traceback.format_exc()
        finally:
            add_cpu_seconds(folder, clock.cpu_seconds() - began)
        return None

    def stretch(self, config: Config, files: Files, options: dict[str, Any]) -> tuple[str | None, Files, list[str]]:
        """Continue a run from its files. Returns any error, the files that changed, and the names of those that
        went."""
        with tempfile.TemporaryDirectory(prefix="erl-") as scratch:
            write_files(folder := Path(scratch), files)
            error = self.run(config, folder, options, _STRETCH * options["checkpoint_seconds"])
            after = read_files(folder)
        return (
            error,
            {name: data for name, data in after.items() if files.get(name) != data},
            [*files.keys() - after.keys()],
        )

    def close(self) -> None:
        pass
