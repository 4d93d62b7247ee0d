"""A report as Markdown, and as one HTML page that needs no other file."""

import base64
import re
from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from erl.experiments.tables import Table

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b1b1b; background: #fff }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2.2rem 0 .2rem; font-size: 1.2rem }
p { color: #555; margin: 0 0 .7rem }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem 1.2rem .25rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid #ddd }
img { max-width: 100% }
"""


class Picture(NamedTuple):
    title: str
    note: str
    png: bytes


def markdown(tables: Iterable[Table]) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*|$\[\]~]|(?<!\w)_|_(?!\w))", r"\\\1", escape(text, quote=False)).replace("\n", " ")

    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(map(plain, cells))} |\n"

    def section(table: Table) -> str:
        grid = line(table.header) + "|---" * len(table.header) + "|\n" + "".join(map(line, table.rows))
        return f"## {plain(table.title)}\n\n{grid}\n{plain(table.note)}\n"

    return "\n".join(map(section, tables))


def html(title: str, parts: Iterable[Table | Picture]) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    body = ""
    for part in parts:
        body += f"<h2>{escape(part.title)}</h2>\n<p>{escape(part.note)}</p>\n"
        if isinstance(part, Picture):
            body += (
                f'<img alt="{escape(part.title)}" src="data:image/png;base64,{base64.b64encode(part.png).decode()}">\n'
            )
        else:
            rows = "".join(row("td", cells) for cells in part.rows)
            body += f"<div><table>\n{row('th', part.header)}{rows}</table></div>\n"
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    return (
        f'<!doctype html>\n<html lang="en"><head>{head}<title>{escape(title)}</title><style>{_STYLE}</style></head>\n'
        f"<body><h1>{escape(title)}</h1>\n{body}</body></html>\n"
    )
