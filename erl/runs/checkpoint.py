"""The `checkpoint/` folder: the two latest states, and the replay's rows in segments that they share."""

import logging
from pathlib import Path
from typing import Any

from erl.errors import ErlError
from erl.replay import Replay
from erl.storage import PARTIAL, DamagedFile, load_tree, save_tree

log = logging.getLogger(__name__)
FORMAT = 1
_SEGMENT_BYTES = 32_000_000  # bounds the memory that saving and loading take


class Checkpoints:
    def __init__(self, folder: Path, row_bytes: int) -> None:
        self.folder, self._segment_rows = folder, max(1, _SEGMENT_BYTES // row_bytes)
        self._number = 0
        self._segments: list[list[int]] = []  # first and end id of each that the latest state needs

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
        for path in {*self.folder.glob("*.safetensors"), *self.folder.glob(f"*{PARTIAL}")} - needed:
            path.unlink(missing_ok=True)

    def load(self, replay: Replay) -> dict[str, Any] | None:
        """Fill an empty replay from the newest sound checkpoint and return its state. None if none was saved."""
        problems = []
        for path in sorted(self.folder.glob("state-*.safetensors"), reverse=True):
            try:
                saved = load_tree(path)
                if saved["format"] > FORMAT:
                    raise ErlError(f"{path} has format {saved['format']}, from a newer erl. Upgrade erl to resume it.")
                for segment in saved["segments"]:
                    load_tree(self._segment_path(segment))
            except DamagedFile as error:
                problems.append(str(error))
                continue
            if problems:
                log.warning("The newest checkpoint is damaged: %s. Resuming from the one before.", problems[0])
            for newer in self.folder.glob("state-*.safetensors"):
                if newer > path:
                    newer.unlink()
            for segment in saved["segments"]:
                replay.append(segment[0], load_tree(self._segment_path(segment)))
            self._number, self._segments = int(path.stem.removeprefix("state-")), saved["segments"]
            return dict(saved["state"])
        if (problems and not self._state_path(1).exists()) or len(problems) > 1:
            raise ErlError(
                f"every checkpoint in {self.folder} is damaged: {'; '.join(dict.fromkeys(problems))}. Restore the "
                f"files from a backup, or start a new run from the champion with --init-from {self.folder.parent}"
            )
        if problems:
            log.warning("The only checkpoint is damaged: %s. Starting again from step 0.", problems[0])
        return None

    def _state_path(self, number: int) -> Path:
        return self.folder / f"state-{number:08}.safetensors"

    def _segment_path(self, segment: list[int]) -> Path:
        return self.folder / f"replay-{segment[0]:012}-{segment[1]:012}.safetensors"
