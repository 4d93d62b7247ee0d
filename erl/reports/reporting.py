"""From folders of runs to results.csv, figures, a Markdown file and an HTML page."""

import csv
import json
import math
import os
import warnings
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from erl.config.study import env_label
from erl.errors import ErlError
from erl.reports import curves, pages, tables
from erl.reports.conclusion import opening
from erl.reports.results import MANIFEST, StoredRun, load_results, read_manifest, varying
from erl.reports.statistics import Estimate
from erl.reports.tables import ReportTable
from erl.runs import verdict
from erl.runs.files.table import to_csv
from erl.storage import write_atomically, writing
from erl.system.paths import PathLike, check_writable, user_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_SINGLE_RUNS = 6
_SIGNATURES = {
    "results.csv": b"env,arm,pop_size,",
    "curves.csv": b"env,arm,against,",
    "table.tex": b"% Test return",
    "report.md": b"## Test return",
    "report.html": b"<h2>Test return<",
}
"""What each of a report's files holds, and someone else's of that name doesn't."""
_CHECKSUMS = "figures/.checksums.json"
_MOVE_IT = "Move or rename it, or choose another --out."
_FIGURES = ("population_size", "iqm", "arms", "success", "steps", "time", "run", "run-[0-9]")


@dataclass(frozen=True, repr=False)
class Report:
    """What `ablate` and `report` return."""

    path: Path
    """The folder that holds report.html."""
    rows: list[dict[str, Any]]
    """results.csv: one for each run."""
    conclusion: str
    """The sentence that the report opens with."""
    figures: dict[str, "Figure"]
    """Matplotlib's, by the names of their files, to restyle and save again."""
    _tables: list[ReportTable]

    def __repr__(self) -> str:
        return f"<Report {self.path}: {self.conclusion}>"


def report(*folders: PathLike, out: PathLike | None = None) -> Report:
    """Report on runs and studies, finished or not. It goes into `out`, or the one folder given, or `report`."""
    paths = [user_path(folder, "the folder") for folder in folders]
    if not paths:
        raise ErlError("there is nothing to report on. Give the folder of a run or a study.")
    target = paths[0] if len(paths) == 1 else Path("report")
    if out is not None:
        target = user_path(out, "--out")
    results = load_results(paths)
    manifests = [read_manifest(path) for path in paths]
    scale = {env_label(env): value for manifest in manifests for env, value in manifest["scale"].items()}
    check_target(target)
    with writing(target):
        (target / "figures").mkdir(parents=True, exist_ok=True)
    keys = [key for key in varying(results) if key not in ("arm", "steps", "evolution.pop_size")]
    rows = [_row(result, keys, target) for result in results]
    _refuse_added_columns(target / "results.csv", rows[0])
    _write(target / "results.csv", to_csv([rows[0], *(row.values() for row in rows)]))

    estimates, unit = tables.aggregate(tables.finished_scores(results), scale)
    first = opening(results, estimates, [str(command) for manifest in manifests for command in manifest["commands"]])
    parts, figures = _parts(results, estimates, unit, target / "figures")
    shown = [part for part in parts if isinstance(part, ReportTable)]
    title = ", ".join(path.resolve().name for path in paths)
    _write(target / "curves.csv", to_csv(curves.rows(results)))
    _write(target / "table.tex", pages.latex(shown))
    _write(target / "report.md", pages.markdown(first, shown))
    _write(target / "report.html", pages.html(title, first, [*parts, tables.runs_table(results, target)]))
    return Report(target, rows, first.conclusion, figures, shown)


def _checksums(folder: Path) -> dict[str, list[int]]:
    """Of what each of a report's files held when it was last written, and the time before."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _CHECKSUMS).read_bytes()))
    return {}


def _checksum(data: bytes) -> int:
    return zlib.crc32(data.replace(b"\r\n", b"\n"))  # git may change the ends of lines


def _write(path: Path, text: str) -> None:
    before = [_checksum(path.read_bytes())] if path.is_file() else []
    known = _checksums(path.parent) | {path.name: [_checksum(text.encode()), *before]}
    write_atomically(path.parent / _CHECKSUMS, json.dumps(known))
    write_atomically(path, text)


def _refuse_added_columns(path: Path, ours: Iterable[str]) -> None:
    """For a table with no checksum to go by."""
    if path.is_file() and path.name not in _checksums(path.parent):
        header = next(csv.reader(path.read_text("utf-8-sig", "replace").splitlines()), [])
        for name in set(header) - set(ours):
            raise ErlError(f"{path} has a column {name!r} that a new report would lose. {_MOVE_IT}")


def check_target(folder: Path) -> None:
    """Refuse a folder where a report would replace anything but an earlier report."""
    check_writable(folder / "figures")
    files = [folder / name for name in _SIGNATURES if (folder / name).is_file()]
    foreign = [file for file in files if file.stat().st_size and _SIGNATURES[file.name] not in file.read_bytes()]
    if not (files or (folder / MANIFEST).exists() or (folder / "summary.json").exists()):
        figures = (f"figures/{name}.{kind}" for name in _FIGURES for kind in ("png", "pdf"))
        foreign = [file for pattern in figures for file in folder.glob(pattern)]
    known = _checksums(folder)
    for file in files:
        if file.name in known and file.stat().st_size and _checksum(file.read_bytes()) not in known[file.name]:
            raise ErlError(f"{file} has been edited since erl wrote it, and would be replaced. {_MOVE_IT}")
    if foreign:
        raise ErlError(f"{foreign[0]} is not from a report of erl's, and would be replaced. {_MOVE_IT}")


def _row(result: StoredRun, keys: list[str], target: Path) -> dict[str, Any]:
    def count(column: str) -> int:
        return 0 if math.isnan(value := result.latest(column)) else int(value)

    return {
        "env": result.env,
        "arm": result.arm,
        "pop_size": result.pop_size,
        **{key: result.factors.get(key) for key in keys},
        "seed": result.seed,
        "status": result.status,
        "steps": count("steps"),
        "population_steps": count("population_steps"),
        "population_share": round(result.population_share, 4),
        "generations": count("generation"),
        "cpu_seconds": result.cpu_seconds,
        "seconds": result.summary.get("seconds", math.nan),
        "test_return": result.score,
        "broken_test_episodes": result.summary.get("broken_test_episodes"),
        "success_rate": result.success_rate,
        "coverage": result.tested("coverage"),
        "qd_score": result.tested("qd_score"),
        "folder": Path(os.path.relpath(result.path, target)).as_posix(),
        "error": result.error,
    }


def _parts(
    results: list[StoredRun], estimates: dict[str, Estimate], unit: str, folder: Path
) -> tuple[list[ReportTable | pages.Picture], dict[str, "Figure"]]:
    import matplotlib  # here: it is slow to load, and a study's workers don't need it

    from erl.reports import figures

    def add(name: str, title: str, note: str, draw: Callable[[figures.FigureLayout], Any]) -> None:
        if (figure := draw(figures.PAGE)) is not None:
            drawn[name] = figure
            write_atomically(folder / f"{name}.pdf", figures.render(figure, "pdf"))
            write_atomically(folder / f"{name}.png", png := figures.render(figure, "png"))
            parts.append(pages.Picture(title, note, png, figures.render(draw(figures.PHONE), "png")))

    parts: list[ReportTable | pages.Picture] = [tables.returns_table(results), tables.trouble_table(results)]
    parts += [tables.speed_table(results), tables.yardsticks_table(results), tables.baseline_table(results)]
    parts += [tables.evolution_table(results), tables.operators_table(results), tables.injection_table(results)]
    parts.append(tables.repertoires_table(results))
    drawn: dict[str, Figure] = {}
    parts += [tables.aggregate_table(estimates, unit)] * (unit != "test return")
    with matplotlib.rc_context(figures.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        bars = "The IQM, its 95% interval where there are enough seeds"
        if len(estimates) > 1:
            arms = [result.arm for result in results]
            add("iqm", "Interquartile means", f"{bars}.", partial(figures.intervals, estimates, unit, arms))
        sizes = partial(figures.population_sizes, results)
        add("population_size", "Return against population size", f"{bars}, and a ring for each seed.", sizes)
        band = "Each arm's IQM and its 95% interval. Every point rests on all of the arm's finished seeds."
        add("steps", "Return against steps", band, partial(figures.curves, results, "steps", "test_return"))
        if not math.isnan(tables.mean_success(results)):
            add("success", "Success against steps", band, partial(figures.curves, results, "steps", "success_rate"))
        note = "The champion's tests, and the learner's own episodes without noise, with their 95% intervals."
        add("arms", "The learner beside the champion", note, partial(figures.learners_and_champions, results))
        add("time", "Return against time", band, partial(figures.curves, results, "minutes", "test_return"))
        parts.append(tables.comparison_table(tables.measures(results)))
        singles = [result for result in results if not result.planned_steps or len(results) == 1]
        for k, result in enumerate(singles if len(singles) <= _MOST_SINGLE_RUNS else []):
            name = f"run-{k + 1}" if len(singles) > 1 else "run"
            note = f"Training returns, and what paid off: {verdict.caption(result.summary)}."
            add(name, f"Inside {result.path.resolve().name}", note, partial(figures.one_run, result))
            parts.append(tables.ancestry_table(result))
    return [part for part in parts if not isinstance(part, ReportTable) or part.rows], drawn
