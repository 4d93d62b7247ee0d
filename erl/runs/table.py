"""CSV files that grow a row at a time."""

import csv
import io
import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from erl.storage import write_atomically, writing

log = logging.getLogger(__name__)


def cell(value: Any) -> str:
    """Empty where nothing was measured. Text that a spreadsheet would run as a formula gets a leading quote."""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(float(value))
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) and math.isnan(number(value)):
        return "'" + value
    return "" if value is None else str(value)


def number(text: Any) -> float:
    """NaN for a cell that is empty or holds no number."""
    try:
        return float(text)
    except (TypeError, ValueError):
        return math.nan


def figure(value: float | None) -> str:
    """A number as a person reads it."""
    if value is None or math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def to_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


def read_table(path: Path) -> list[dict[str, str]]:
    """The whole rows of a file that may be missing, or be in the middle of a write."""
    text = path.read_bytes().decode("utf-8-sig", "replace").replace("\0", "") if path.is_file() else ""
    return list(csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1], newline="")))


class Table:
    """A row may bring new columns. The last row can be amended."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns = path, list(columns)
        self.last: dict[str, Any] = {}
        self._count = self._last_size = 0

    def start(self, state: dict[str, Any] | None) -> None:
        """Empty the file, or take it back to how it was at `state_dict`."""
        if state is not None:
            self.columns, self.last, self._count = state["columns"], state["last"], state["rows"]
        self._rewrite(self._rows_before_last() if self._count else [])

    def _rows_before_last(self) -> list[dict[str, str]]:
        """Those that the file still has. It warns of any that are gone, since a checkpoint holds only the last."""
        rows = read_table(self.path)
        if rows and "steps" not in rows[0]:  # as after a spreadsheet saved it with semicolons
            aside = self.path.with_suffix(f".until-{self.last['steps']}.csv")
            write_atomically(aside, self.path.read_bytes())
            log.warning("%s has no column `steps`. It is kept as %s, and starts afresh.", self.path, aside.name)
            return []
        last = {name: cell(self.last.get(name)) for name in self.columns}
        earlier = [row for row in rows[: self._count - 1] if number(row["steps"]) <= self.last["steps"] and row != last]
        if lost := self._count - 1 - len(earlier):
            log.warning("%s lacks %s of its first %s rows. The run goes on without them.", self.path, lost, self._count)
        return earlier

    def append(self, row: Mapping[str, Any]) -> None:
        self.last, self._count, self._last_size = {}, self._count + 1, 0
        self.amend(row)

    def amend(self, values: Mapping[str, Any]) -> None:
        self.last = self.last | dict(values)
        if new := [name for name in values if name not in self.columns]:
            self.columns = self.columns + new
            return self._rewrite(read_table(self.path)[: self._count - 1])
        line = self._line(self.last)
        with writing(self.path), self.path.open("r+b") as file:
            file.seek(-self._last_size, os.SEEK_END)
            file.write(line)
            file.truncate()
        self._last_size = len(line)

    def state_dict(self) -> dict[str, Any]:
        """Also makes the rows so far durable, since a checkpoint will rely on them."""
        with writing(self.path), self.path.open("r+b") as file:
            os.fsync(file.fileno())
        return {"columns": self.columns, "last": self.last, "rows": self._count}

    def _line(self, row: Mapping[str, Any]) -> bytes:
        return to_csv([map(row.get, self.columns)]).encode()

    def _rewrite(self, earlier: list[dict[str, str]]) -> None:
        last = self._line(self.last) if self._count else b""
        write_atomically(
            self.path, to_csv([self.columns, *(map(row.get, self.columns) for row in earlier)]).encode() + last
        )
        self._count, self._last_size = len(earlier) + bool(last), len(last)
