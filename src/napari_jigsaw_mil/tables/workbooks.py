"""The cells of an xlsx workbook, as Excel shows them."""

import io
import re
import zipfile
import zlib
from typing import Any

from napari_jigsaw_mil.errors import JigsawError

# Stands for a formula that was saved without its result.
UNCALCULATED = "#UNCALCULATED"
_EXACT_BELOW = 10**15  # Excel keeps 15 digits of a number.
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s[^>]*?ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")

Rows = list[tuple[int, list[str]]]


def read_worksheets(data: bytes, name: str) -> list[tuple[str, bool, Rows]]:
    """Return each sheet's title, whether it is hidden, and its numbered rows."""
    try:
        return _worksheets(data)
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, ValueError) as error:
        raise JigsawError(
            f"{name} is not a readable workbook. Save it again as .xlsx or CSV."
        ) from error


def _worksheets(data: bytes) -> list[tuple[str, bool, Rows]]:
    reader = _open(data, data_only=True)
    parts = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
    sheets = []
    for sheet in reader.wb.worksheets:
        # Streaming takes a fraction of the memory of a full load, but passes over merged cells.
        xml = reader.archive.read(parts[sheet.title])
        rows = [[_text(cell) for cell in cells] for cells in _cells(sheet)]
        if _FORMULA.search(xml):
            _mark_uncalculated(rows, _open(data, data_only=False).wb[sheet.title])
        for extent in _MERGED.findall(xml):
            _fill_down(rows, extent.decode())
        shown = [(line, [text or "" for text in row]) for line, row in enumerate(rows, 1) if row]
        sheets.append((sheet.title, sheet.sheet_state != "visible", shown))
    if not sheets:
        raise ValueError("The workbook has no worksheet.")
    return sheets


def _open(data: bytes, *, data_only: bool) -> Any:
    from openpyxl.reader.excel import ExcelReader

    reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=data_only)
    reader.read()
    return reader


def _cells(sheet: Any) -> Any:
    sheet.reset_dimensions()  # Some programs record a wrong extent.
    return sheet.iter_rows()


def _text(cell: Any) -> str | None:
    """Return None for a cell with no value. A formula that gave empty text has one."""
    value = cell.value
    if value is None:
        return "" if cell.data_type == "str" else None
    if isinstance(value, int | float) and abs(value) >= _EXACT_BELOW:
        return f"{value:.14E}"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _mark_uncalculated(rows: list[list[str | None]], with_formulas: Any) -> None:
    places = [
        (row, column)
        for row, cells in enumerate(_cells(with_formulas))
        for column, cell in enumerate(cells)
        if cell.data_type == "f"
    ]
    # Programs that do not calculate store nothing, or else 0 for every formula.
    all_zero = len(places) > 1 and all(rows[row][column] == "0" for row, column in places)
    for row, column in places:
        if all_zero or rows[row][column] is None:
            rows[row][column] = UNCALCULATED


def _fill_down(rows: list[list[str | None]], extent: str) -> None:
    """Give every row of a merged cell its value. Filled sideways, a title would be a header."""
    from openpyxl.utils import range_boundaries

    column, first, _, last = range_boundaries(extent)
    if first > len(rows) or column > len(rows[first - 1]):
        return
    for row in rows[first:last]:
        row.extend([None] * (column - len(row)))
        row[column - 1] = rows[first - 1][column - 1]
