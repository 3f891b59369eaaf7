"""A folder of CSV tables and pictures, and one self-contained HTML page that shows them."""

import base64
import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from station.spreadsheet import as_text
from station.training.evaluation.metrics import Score, interval

Row = Mapping[str, Any]

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title }}</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2321; max-width: 84rem; margin: 2rem auto; padding: 0 1rem }
p { max-width: 48rem } h2 { margin-top: 2.5rem } img { max-width: 100% } small { color: #5b6660; display: block }
.warning { background: #fff3cd; border-left: 4px solid #b45309; padding: .6rem 1rem }
.table { overflow-x: auto; margin: 1rem 0 } table { border-collapse: collapse; font-size: 14px }
th, td { padding: .25rem .5rem; border-bottom: 1px solid #d9dfdb; text-align: left; vertical-align: top }
.number { text-align: right; font-variant-numeric: tabular-nums } td.number { white-space: nowrap }
</style>
<h1>{{ title }}</h1>
{% for part in parts %}
{% if part.heading %}<h2>{{ part.heading }}</h2>{% endif %}
{% if part.text %}<p>{{ part.text }}</p>{% endif %}
{% if part.warning %}<p class="warning">{{ part.warning }}</p>{% endif %}
{% if part.png %}<img alt="{{ part.alt }}" src="data:image/png;base64,{{ part.png }}">{% endif %}
{% if part.rows %}<div class="table"><table>
<tr>{% for name, cell in part.rows[0].items() %}<th class="{{ cell.kind }}">{{ name }}</th>{% endfor %}</tr>
{% for row in part.rows %}<tr>{% for cell in row.values() %}<td class="{{ cell.kind }}">{{ cell.text }}
{%- if cell.range %}<small>{{ cell.range }}</small>{% endif %}</td>{% endfor %}</tr>
{% endfor %}</table></div>{% endif %}
{% if part.csv %}<small><a href="{{ part.csv }}">{{ part.csv }}</a></small>{% endif %}
{% endfor %}
</html>
"""


def number(value: Any, digits: int) -> str:
    """A value, or a score without its interval, as text; nothing for what is undefined."""
    if np.ndim(value):
        value = value[0]
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.{digits}f}"
    return "" if value is None else str(value)


def plain_table(rows: Sequence[Row], digits: int) -> str:
    """The rows in aligned columns, for a terminal."""
    lines = [list(rows[0]), *([number(value, digits) or "-" for value in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


class Report:
    """A cell may be text, a number, or a Score, which is given with its 95% interval."""

    def __init__(self, folder: Path, title: str, digits: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.title, self.digits = folder, title, digits
        self._parts: list[dict[str, Any]] = []

    def section(self, heading: str, text: str) -> None:
        self._parts.append({"heading": heading, "text": text})

    def warning(self, text: str) -> None:
        self._parts.append({"warning": text})

    def picture(self, name: str, figure: Figure) -> None:
        path = self.folder / f"{name}.png"
        figure.savefig(path, dpi=100)
        self._parts.append({"alt": name.replace("_", " "), "png": base64.b64encode(path.read_bytes()).decode()})

    def table(self, name: str, rows: Sequence[Row], shown: bool = True) -> None:
        """Write NAME.csv, and either show it on the page or only link to it."""
        flat = [self._csv_row(row) for row in rows]
        with (self.folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([map(as_text, flat[0]), *(row.values() for row in flat)] if flat else [])
        cells = [{column: self._cell(value) for column, value in row.items()} for row in rows] if shown else []
        self._parts.append({"rows": cells, "csv": f"{name}.csv"})

    def write(self) -> Path:
        path = self.folder / "report.html"
        page = jinja2.Template(PAGE, autoescape=True, trim_blocks=True).render(title=self.title, parts=self._parts)
        path.write_text(page, encoding="utf-8", errors="replace")
        return path

    def _interval(self, value: Score) -> list[str]:
        return [number(end, self.digits) for end in interval(value)] if np.ndim(value) else []

    def _csv_row(self, row: Row) -> dict[str, str]:
        flat = {}
        for column, value in row.items():
            flat[column] = as_text(value) if isinstance(value, str) else number(value, self.digits)
            flat.update(zip((f"{column} low", f"{column} high"), self._interval(value), strict=False))
        return flat

    def _cell(self, value: Any) -> dict[str, str]:
        return {
            "kind": "text" if isinstance(value, str) else "number",
            "text": number(value, self.digits) or "\N{EN DASH}",
            "range": " to ".join(filter(None, self._interval(value))),
        }
