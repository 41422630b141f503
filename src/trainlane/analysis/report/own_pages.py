"""The lines and tables that jobs wrote for the report themselves."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from trainlane.analysis.report.tables import Cell, Table
from trainlane.analysis.runs.rows import Row, RowLabeler
from trainlane.core.records.results import PageTable

_MOST_PAGES = 12
_ENDS_IN_A_NUMBER = re.compile(r"(\w+ )?[-+]?[\d.,]+(e[-+]?\d+)?%?")


@dataclass(frozen=True)
class OwnPage:
    title: str
    lines: list[str]
    tables: list[tuple[str, Table]]


def own_pages(rows: Sequence[Row]) -> list[OwnPage]:
    """Return each row's page: that of a repeat that failed, if one did."""
    name = RowLabeler(rows)
    pages = []
    for row in rows:
        results = sorted(row.results, key=lambda result: result.status == "succeeded")
        if page := next((result.page for result in results if result.page), None):
            title = name(row) if len(rows) > 1 else row.accelerator
            pages.append(OwnPage(title, page.lines, [(table.title, _table(table)) for table in page.tables]))
    return pages[:_MOST_PAGES]


def _table(table: PageTable) -> Table:
    width = len(table.header)
    rows = ([*row, *[""] * width][:width] for row in table.rows)
    return Table(
        table.header, [[Cell(text, bool(_ENDS_IN_A_NUMBER.fullmatch(text))) for text in row] for row in rows]
    )
