"""The rows of CSV, TSV and xlsx files, as text."""

import csv
import io
import zipfile
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from napari_jigsaw_mil.errors import JigsawError

MAX_ROWS = 2_000_000
MAX_BYTES = 500 * 2**20

# A row's number in its file, and its cells.
Row = tuple[int, list[str]]


def read_rows(path: Path) -> tuple[str, list[Row]]:
    """Return a file's delimiter, if it has one, and its rows that are not empty."""
    if not path.is_file():
        raise JigsawError(f"The table {path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise JigsawError(
            f"{path.name} is larger than {MAX_BYTES >> 20} MB, the limit for a table."
        )
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise JigsawError(f"{path.name} cannot be read. Save it as .xlsx or CSV.")
    is_workbook = path.suffix.lower() in {".xlsx", ".xlsm"}
    delimiter, rows = ("", _sheet_rows(path)) if is_workbook else _text_rows(path)
    if len(rows) > MAX_ROWS:
        raise JigsawError(f"{path.name} has more than {MAX_ROWS:,} rows, the limit for a table.")
    if not any(filled(cells) > 1 for _, cells in rows):
        raise JigsawError(
            f"{path.name} needs two or more columns, split by commas, semicolons or tabs."
        )
    return delimiter, rows


def filled(cells: list[str]) -> int:
    """Count the cells that are not empty."""
    return sum(map(bool, cells))


def _tidy(rows: Iterable[tuple[int, Iterable[object]]]) -> list[Row]:
    cleaned = (
        (line, ["" if c is None else str(c).strip().strip("\ufeff\u200b\x1a\0") for c in cells])
        for line, cells in rows
    )
    return list(islice((row for row in cleaned if any(row[1])), MAX_ROWS + 1))


def _text_rows(path: Path) -> tuple[str, list[Row]]:
    from charset_normalizer import from_bytes

    decoded = from_bytes(
        path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10
    ).best()
    if decoded is None:
        raise JigsawError(
            f"{path.name} is not text in a known encoding. Save it as CSV UTF-8 or .xlsx."
        )
    text = str(decoded)

    def parse(delimiter: str) -> Iterable[Row]:
        reader = csv.reader(
            io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True
        )
        return ((reader.line_num, cells) for cells in reader)

    def regularity(delimiter: str) -> tuple[int, int]:
        widths = Counter(len(cells) for _, cells in islice(parse(delimiter), 200) if len(cells) > 1)
        return widths.total(), max(widths.values(), default=0)

    try:
        delimiter = max("\t;,|", key=regularity)
        rows = _tidy(parse(delimiter))
    except csv.Error as error:
        raise JigsawError(
            f"{path.name} is not a readable table ({error}). Look for an unclosed quote."
        ) from error
    if text.count('"') % 2 and rows and "\n" in rows[-1][1][-1]:
        raise JigsawError(f"{path.name} has an unclosed quote near {rows[-1][1][-1][:30]!r}.")
    return delimiter, rows


def _sheet_rows(path: Path) -> list[Row]:
    """Return the first sheet that holds a table."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise JigsawError(
            f"{path.name} is not a readable workbook. Save it again as .xlsx or CSV."
        ) from error
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs record a wrong extent.
        rows = _tidy(enumerate(sheet.iter_rows(values_only=True), 1))
        if sum(filled(cells) > 1 for _, cells in rows) > 1:
            width = max(len(cells) for _, cells in rows)
            return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    return []
