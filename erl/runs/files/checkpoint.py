"""The `checkpoint/` folder: the two latest states, and the replay's rows in segments that they share."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch

from erl.migrations.checkpoints import FORMAT, migrated
from erl.nets.rescaling import rescaled
from erl.play import Normaliser
from erl.replay import Replay
from erl.storage import PARTIAL, DamagedFile, check_format, load_tree, save_tree, writing
from erl.system import files
from erl.training.training import Training

log = logging.getLogger(__name__)
_SEGMENT_BYTES = 32_000_000  # bounds the memory that saving and loading take
STATES = f"state-{'[0-9]' * 8}.safetensors"
SEGMENTS = "replay-[0-9]*-*[0-9].safetensors"
UNSAVED = "none-yet"
"""An empty file that is there from a run's start until its first checkpoint."""


def newest_sound(folder: Path) -> tuple[Path, dict[str, Any], list[str]]:
    """The newest state that is whole, with its segments: its file, what it holds, and what is wrong with newer ones."""
    problems = []
    for path in sorted(folder.glob(STATES), reverse=True):
        try:
            saved = load_tree(path)
            check_format(path, saved["format"], FORMAT)
            for segment in saved["segments"]:
                load_tree(_segment_path(folder, segment))
        except DamagedFile as error:
            problems.append(str(error))
        else:
            return path, saved, problems
    raise DamagedFile(f"every checkpoint in {folder} is damaged: {'; '.join(dict.fromkeys(problems))}")


def _segment_path(folder: Path, segment: list[int]) -> Path:
    return folder / f"replay-{segment[0]:012}-{segment[1]:012}.safetensors"


class Checkpoints:
    def __init__(self, folder: Path, row_bytes: int) -> None:
        self.folder, self._segment_rows = folder, max(1, _SEGMENT_BYTES // row_bytes)
        self._number = 0
        self._segments: list[list[int]] = []  # first and end id of each that the latest state needs

    def begin(self) -> None:
        """Note that the run has no checkpoint yet, so that a lack of one is not taken for a loss."""
        with writing(self.folder):
            (self.folder / UNSAVED).touch()

    def clear(self) -> None:
        """For a run that goes on with another replay memory."""
        for path in [path for pattern in (STATES, SEGMENTS) for path in self.folder.glob(pattern)]:
            files.discard(path)

    def save(self, state: dict[str, Any], replay: Replay) -> None:
        """Write the rows that are new, then the state, and only then drop what neither kept state needs."""
        segments = [segment for segment in self._segments if segment[1] > replay.oldest]
        for start in range(segments[-1][1] if segments else replay.oldest, replay.next_id, self._segment_rows):
            segments.append([start, min(start + self._segment_rows, replay.next_id)])
            save_tree(self._segment_path(segments[-1]), replay.read(*segments[-1]))
        saved = {"format": FORMAT, "segments": segments, "state": state}
        if self._number and segments == self._segments:  # the state before must not share the newest segment
            return save_tree(self._state_path(self._number), saved)
        save_tree(self._state_path(self._number + 1), saved)
        needed = {
            *map(self._segment_path, self._segments + segments),
            *map(self._state_path, (self._number, self._number + 1)),
        }
        self._number, self._segments = self._number + 1, segments
        ours = {path for pattern in (STATES, SEGMENTS, f"*{PARTIAL}", UNSAVED) for path in self.folder.glob(pattern)}
        for path in ours - needed:
            files.discard(path)

    def load(self, training: Training) -> dict[str, Any]:
        """Fill the training's empty replay from the newest sound checkpoint and return its state. No file changes."""
        path, saved, problems = newest_sound(self.folder)
        segments = [self._segment_path(segment) for segment in saved["segments"]]
        if problems:
            log.warning("The newest checkpoint is damaged: %s. Resuming from the one before.", problems[0])
        elif segments and max(self.folder.glob(SEGMENTS)) > segments[-1]:
            log.warning("The newest checkpoint in %s has no state file. Resuming from the one before.", self.folder)
        for (first, _), file in zip(saved["segments"], segments, strict=True):
            training.replay.append(first, load_tree(file))
        self._number = int(path.stem.removeprefix("state-"))
        self._segments = saved["segments"]

        def convert(genomes: np.ndarray, side: int, old: Any, new: Any) -> np.ndarray:
            return rescaled(
                torch.from_numpy(genomes), training.blueprint, side, Normaliser(*old), Normaliser(*new)
            ).numpy()

        return migrated(saved, training.config.stored(), convert, training.facts.time_limit)

    def _state_path(self, number: int) -> Path:
        return self.folder / f"state-{number:08}.safetensors"

    def _segment_path(self, segment: list[int]) -> Path:
        return _segment_path(self.folder, segment)
