"""CSV files that grow a row at a time, and that people open and save in a spreadsheet."""

import csv
import io
import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from erl.errors import ErlError
from erl.storage import write_atomically, writing
from erl.system import files

log = logging.getLogger(__name__)
_FORMULA_STARTS = ("=", "+", "-", "@")
_NUMBER_COLUMNS = ("steps", "return", "fitness", "seconds", "success_rate", "generation")
"""The ends of their names, before any side's."""
_FIX = "Save it as CSV in UTF-8, with commas between cells and points in numbers, or move it away."


def _looks_like_formula(text: str) -> bool:
    return text.lstrip("'").lstrip().startswith(_FORMULA_STARTS) and math.isnan(number(text))


def cell(value: Any) -> str:
    """Empty where nothing was measured. Text that a spreadsheet would run as a formula gets a leading quote."""
    if isinstance(value, float):
        return "" if math.isnan(value) else repr(float(value))
    if isinstance(value, str) and _looks_like_formula(value):
        return "'" + value
    return "" if value is None else str(value)


def _text_of(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _looks_like_formula(cell) else cell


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


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "-"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"


def to_csv(rows: Iterable[Iterable[Any]]) -> str:
    """`csv` quotes a carriage return only if its own lines end in one."""
    lines = []
    for row in rows:
        csv.writer(line := io.StringIO()).writerow(map(cell, row))
        lines.append(line.getvalue().removesuffix("\r\n") + "\n")
    return "".join(lines)


def read_table(path: Path) -> list[dict[str, str]]:
    """The rows of one of a run's tables, by rising steps. It may be missing, or be in the middle of a write."""
    try:
        text = path.read_bytes().decode("utf-8-sig").rstrip("\0") if path.is_file() else ""
        lines = list(csv.reader(io.StringIO(text, newline="")))
    except (UnicodeDecodeError, csv.Error) as error:
        raise ErlError(f"can't read {path}: {error}. {_FIX}") from None
    if not text.endswith("\n") and lines and len(lines[-1]) < len(lines[0]):
        del lines[-1]
    header, *body = [list(map(_text_of, line)) for line in lines if any(line)] or [["steps"]]
    if "steps" not in header:
        raise ErlError(f"can't read {path}: it has no column steps, and begins with {header[0]!r:.60}. {_FIX}")
    rows = [dict.fromkeys(header, "") | dict(zip(header, line, strict=False)) for line in body]
    for line in body:
        if any(line[len(header) :]):
            raise ErlError(f"can't read {path}: the row that begins with {line[0]!r} has too many cells. {_FIX}")
    for name in header:
        if name.partition("/")[0].endswith(_NUMBER_COLUMNS):
            _check_numbers(path, name, rows)
    if rows and number(rows[0]["steps"]) > number(rows[-1]["steps"]):
        rows.reverse()
    return sorted(rows, key=lambda row: number(row["steps"]))


def _check_numbers(path: Path, name: str, rows: Sequence[Mapping[str, str]]) -> None:
    for row in rows:
        if math.isnan(number(row[name])) and (row[name].strip() or name == "steps"):
            raise ErlError(f"can't read {path}: its column {name} holds {row[name]!r:.60}, not a number. {_FIX}")


class Table:
    """A row may bring new columns. The last row can be amended."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns = path, list(columns)
        self.last: dict[str, Any] = {}
        self._count = self._last_size = 0

    def start(self, state: dict[str, Any] | None) -> None:
        """Empty the file, or take it back to how it was at `state_dict`, with any columns that someone has added."""
        if state is None:
            return self._rewrite([])
        self.columns, self.last, self._count = list(state["columns"]), state["last"], state["rows"]
        rows = [row for row in read_table(self.path) if number(row["steps"]) <= self.last.get("steps", -1)]
        for name in rows[0] if rows else ():
            if name not in self.columns and any(row[name] for row in rows[: self._count - 1]):
                self.columns.append(name)
        earlier = rows[: max(0, self._count - 1)]
        if len(rows) >= self._count > 0:
            notes = {name: text for name, text in rows[self._count - 1].items() if name not in state["columns"]}
            self.last = {name: text for name, text in notes.items() if name in self.columns} | self.last
        elif earlier and number(earlier[-1]["steps"]) == self.last["steps"]:
            del earlier[-1]  # the last row itself, which the checkpoint has too
        if lost := max(0, self._count - 1) - len(earlier):
            log.warning("%s lacks %s of its first %s rows. The run goes on without them.", self.path, lost, self._count)
        self._rewrite(earlier)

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
            files.sync(file.fileno())
        return {"columns": self.columns, "last": self.last, "rows": self._count}

    def _line(self, row: Mapping[str, Any]) -> bytes:
        return to_csv([map(row.get, self.columns)]).encode()

    def _rewrite(self, earlier: list[dict[str, str]]) -> None:
        last = self._line(self.last) if self._count else b""
        write_atomically(
            self.path, to_csv([self.columns, *(map(row.get, self.columns) for row in earlier)]).encode() + last
        )
        self._count, self._last_size = len(earlier) + bool(last), len(last)


def series(rows: Sequence[Mapping[str, str]], name: str, against: str = "steps") -> tuple[np.ndarray, np.ndarray]:
    """The points at which a column was measured."""
    points = np.array([(number(row.get(against)), number(row.get(name))) for row in rows]).reshape(-1, 2)
    x, y = points[np.isfinite(points).all(axis=1)].T
    return x, y
