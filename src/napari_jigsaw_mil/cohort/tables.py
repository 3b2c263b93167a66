"""Read a table as people save it. Every cell stays text."""

import csv
import io
import re
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from napari_jigsaw_mil.errors import JigsawError

MAX_ROWS = 2_000_000
MAX_BYTES = 500 * 2**20
SLIDE_HEADER = re.compile(
    r"(slide|wsi|file|image|img|sample|scan)s?(file)?(id|name|path|no|nr)?|id|name|path"
)
PATIENT_HEADER = re.compile(
    r"(bcr)?(patient|case|subject|pat|participant)s?(submitter)?(id|name|no|nr|number|code|barcode)?|pid"
)
_MISSING = {
    "",
    "na",
    "n/a",
    "#n/a",
    "#div/0!",
    "#value!",
    "#ref!",
    "nan",
    "null",
    "<na>",
    "?",
    "[not available]",
    "[unknown]",
    "[not applicable]",
    "[not evaluated]",
    "'--",
}

Row = tuple[int, list[str]]


def fold(text: str) -> str:
    """Return text as it is compared: without letter case or stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def header_key(name: str) -> str:
    """Return a column's name as it is compared: ``Slide ID`` is ``slide_id``."""
    return re.sub(r"[\s_.\-]+", "", fold(name))


def is_missing(value: str) -> bool:
    """Tell whether a cell means "no value". ``None`` and ``-`` are real classes."""
    return fold(value) in _MISSING


@dataclass(frozen=True)
class Table:
    """Named columns of text. ``lines`` holds each row's number in the file."""

    name: str
    columns: dict[str, list[str]]
    lines: list[int]
    delimiter: str = ""

    def column(self, wanted: str) -> str:
        """Return the name of the column that the user means."""
        found = (
            [wanted]
            if wanted in self.columns
            else [c for c in self.columns if header_key(c) == header_key(wanted)]
        )
        if len(found) != 1:
            raise JigsawError(
                f"{self.name} has no single column {wanted!r}. Its columns: "
                f"{', '.join(self.columns)}."
            )
        return found[0]

    def named_like(self, pattern: re.Pattern[str]) -> list[str]:
        """Return the columns whose whole name fits a pattern."""
        return [name for name in self.columns if pattern.fullmatch(header_key(name))]

    def number(self, column: str, row: int) -> float:
        """Read a cell as a number, with a decimal point or a decimal comma."""
        cell = self.columns[column][row]
        text = re.sub(r"[\s'’]", "", cell).replace("−", "-")
        where = f"{self.name}, row {self.lines[row]}: {column} is {cell!r}"
        if "," in text and "." in text:
            text = text.replace("," if text.rfind(".") > text.rfind(",") else ".", "")
        elif re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text) and self.delimiter != ";":
            raise JigsawError(
                f"{where}, which could be a decimal or thousands. Write it without the comma."
            )
        if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d{1,2})?", text):
            raise JigsawError(f"{where}, which is not a number. Correct it or leave it empty.")
        return float(text.replace(",", "."))


def read_table(path: Path, names_a_slide: Callable[[str], bool] = lambda _: False) -> Table:
    """Read CSV, TSV or xlsx, passing over titles and empty rows."""
    if not path.is_file():
        raise JigsawError(f"The table {path} does not exist.")
    if path.stat().st_size > MAX_BYTES:
        raise JigsawError(
            f"{path.name} is larger than {MAX_BYTES >> 20} MB, the limit for a table."
        )
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise JigsawError(f"{path.name} cannot be read. Save it as .xlsx or CSV.")
    delimiter, rows = (
        ("", _sheet_rows(path)) if path.suffix.lower() in {".xlsx", ".xlsm"} else _text_rows(path)
    )
    if len(rows) > MAX_ROWS:
        raise JigsawError(f"{path.name} has more than {MAX_ROWS:,} rows, the limit for a table.")
    if not any(_filled(cells) > 1 for _, cells in rows):
        raise JigsawError(
            f"{path.name} needs two or more columns, split by commas, semicolons or tabs."
        )
    start = _header_position(rows, names_a_slide)
    header = rows[start][1]
    if any(names_a_slide(cell) and not _is_known_header([cell]) for cell in header):
        header, start = [""] * max(len(cells) for _, cells in rows), start - 1
    body = [row for row in rows[start + 1 :] if row[1] != header]
    for line, cells in body:
        if delimiter and any(cells[len(header) :]):
            raise JigsawError(
                f"{path.name}, row {line} has more cells than the header. Put quotes round values "
                f"that contain {delimiter!r}."
            )
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(header):
        values = [cells[position] if position < len(cells) else "" for _, cells in body]
        name = name or f"column {position + 1}"
        if columns.get(name, values) != values:
            raise JigsawError(f"{path.name} has two different columns named {name!r}. Rename one.")
        if any(values) or header[position]:
            columns[name] = values
    return Table(path.name, columns, [line for line, _ in body], delimiter)


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _is_known_header(cells: list[str]) -> bool:
    keys = [header_key(cell) for cell in cells]
    return any(SLIDE_HEADER.fullmatch(key) or PATIENT_HEADER.fullmatch(key) for key in keys)


def _header_position(rows: list[Row], names_a_slide: Callable[[str], bool]) -> int:
    """Prefer a row that names an id column; else take the first as full as the data."""
    top = [cells for _, cells in rows[:50]]
    usual = Counter(_filled(cells) for cells in top if _filled(cells) > 1).most_common(1)
    full = [n for n, cells in enumerate(top) if usual and _filled(cells) >= usual[0][0]]
    data = next((n for n, cells in enumerate(top) if any(map(names_a_slide, cells))), len(top))
    known = [
        n
        for n, cells in enumerate(top[: data + 1])
        if _filled(cells) > 1 and _is_known_header(cells)
    ]
    return max(known, key=lambda n: _filled(top[n])) if known else min([*full, data, len(top) - 1])


def _tidy(rows: Iterable[tuple[int, Iterable[object]]]) -> list[Row]:
    cleaned = (
        (line, ["" if c is None else str(c).strip().strip("\ufeff\u200b\x1a") for c in cells])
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
        if sum(_filled(cells) > 1 for _, cells in rows) > 1:
            width = max(len(cells) for _, cells in rows)
            return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    return []
