"""A report as Markdown, as one HTML page that needs no other file, and its tables as LaTeX."""

import base64
import re
from collections.abc import Iterable
from html import escape
from typing import NamedTuple
from urllib.parse import quote

from erl.reports.conclusion import Opening
from erl.reports.tables import ReportTable

_PHONE = "(max-width: 600px)"
_STYLE = """
:root { color-scheme: light dark; --ink: #1b1b1b; --faint: #555; --line: #ddd; --paper: #fff; --code: #f3f3f3 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e6e6; --faint: #aaa; --line: #3a3a3a; --paper: #1a1a1a; --code: #282828 }
  img { filter: invert(.9) hue-rotate(180deg) }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper) }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.35rem; line-height: 1.35 }
h2 { margin: 2.2rem 0 .2rem; font-size: 1.2rem }
p, dt { color: var(--faint) }
p, dd { margin: 0 0 .7rem }
pre { margin: 0 0 .3rem; padding: .5rem; background: var(--code); white-space: pre-wrap; font-size: 13px }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .25rem 1.2rem .25rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid var(--line) }
td { white-space: nowrap }
td.long { white-space: normal; min-width: 10em }
img { max-width: 100% }
@media (max-width: 600px) { h1 { font-size: 1.1rem } table { font-size: 12px } th, td { padding-right: .6rem } }
"""
_IN_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
)
_LONG = 24  # characters in a cell


class Picture(NamedTuple):
    title: str
    note: str
    png: bytes
    narrow_png: bytes
    """The same, laid out for a phone."""


def markdown(opening: Opening, tables: Iterable[ReportTable]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*|$\[\]~]|(?<!\w)_|_(?!\w))", r"\\\1", escape(text, quote=False)).replace("\n", " ")

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(plain, cells))} |\n"

    def section(table: ReportTable) -> str:
        grid = line(table.header) + "|---" * len(table.header) + "|\n" + "".join(map(line, table.rows))
        return f"## {plain(table.title)}\n\n{grid}\n{plain(table.note)}\n"

    commands = "".join(f"    {text}\n" for command in opening.commands for text in command.splitlines())
    facts = f"Budget: {plain(opening.budget)}.\n\nVersions: {plain(opening.versions)}.\n"
    return "\n".join([f"**{plain(opening.conclusion)}**\n", commands, facts, *map(section, tables)])


def latex(tables: Iterable[ReportTable]) -> str:
    """A `tabular` for each, which needs the package booktabs."""

    def line(cells: Iterable[str]) -> str:
        return " & ".join("{" + cell.translate(_IN_LATEX) + "}" for cell in cells) + r" \\"

    def tabular(table: ReportTable) -> str:
        opening = [f"% {table.title}", rf"\begin{{tabular}}{{{'l' * len(table.header)}}}", r"\toprule"]
        body = [line(table.header), r"\midrule", *map(line, table.rows)]
        return "\n".join([*opening, *body, r"\bottomrule", r"\end{tabular}", ""])

    return "\n".join(map(tabular, tables))


def html(title: str, opening: Opening, parts: Iterable[ReportTable | Picture]) -> str:
    commands = "".join(f"<pre>{escape(command)}</pre>" for command in opening.commands)
    facts = {"Command": commands, "Budget": escape(opening.budget), "Versions": escape(opening.versions)}
    body = f"<h1>{escape(opening.conclusion)}</h1>\n"
    body += f"<dl>{''.join(f'<dt>{name}</dt><dd>{text}</dd>' for name, text in facts.items() if text)}</dl>\n"
    for part in parts:
        body += f"<h2>{escape(part.title)}</h2>\n<p>{escape(part.note)}</p>\n"
        body += _picture(part) if isinstance(part, Picture) else _table(part)
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}<title>{escape(title)}</title><style>{_STYLE}</style></head>\n'
        f"<body>{body}</body></html>\n"
    )


def _picture(picture: Picture) -> str:
    wide, narrow = (f"data:image/png;base64,{base64.b64encode(png).decode()}" for png in picture[2:])
    source = f'<source media="{_PHONE}" srcset="{narrow}">'
    return f'<picture>{source}<img alt="{escape(picture.title)}" src="{wide}"></picture>\n'


def _table(table: ReportTable) -> str:
    def cell(text: str, link: str | None) -> str:
        content = escape(text)
        if link is not None:
            content = f'<a href="{quote(link)}">{content}</a>'
        return f'<td class="long">{content}</td>' if len(text) > _LONG else f"<td>{content}</td>"

    rows = ["".join(f"<th>{escape(name)}</th>" for name in table.header)]
    for row, cells in enumerate(table.rows):
        rows.append("".join(cell(text, table.links.get((row, column))) for column, text in enumerate(cells)))
    lines = "".join(f"<tr>{row}</tr>\n" for row in rows)
    return f"<div><table>\n{lines}</table></div>\n"
