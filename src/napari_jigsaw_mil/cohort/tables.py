"""Read a table as people save it. Every cell stays text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from napari_jigsaw_mil.cohort.table_files import Row, filled, read_rows
from napari_jigsaw_mil.errors import JigsawError

SLIDE_HEADER = re.compile(
    r"(slide|wsi|file|image|img|sample|scan)s?(file)?(id|name|path|no|nr)?|id|name|path"
)
PATIENT_HEADER = re.compile(
    r"(bcr)?(patient|case|subject|pat|participant)s?(submitter)?(id|name|no|nr|number|code|barcode)?|pid"
)
MPP_HEADER = re.compile(r"(slide|scan)?(mpp|(microns?|[uμ]m)(per|/)(pixel|px))")
_MISSING = {
    *("", "na", "n/a", "nan", "null", "<na>", "?"),
    *("#n/a", "#div/0!", "#value!", "#ref!"),  # Excel's
    *("[not available]", "[unknown]", "[not applicable]", "[not evaluated]", "'--"),  # TCGA's
}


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
        found = [wanted] if wanted in self.columns else self.named(wanted)
        if len(found) != 1:
            raise JigsawError(
                f"{self.name} has no single column {wanted!r}. Its columns: "
                f"{', '.join(self.columns)}."
            )
        return found[0]

    def named(self, wanted: str) -> list[str]:
        """Return the columns of a name, however it is spelled."""
        return [name for name in self.columns if header_key(name) == header_key(wanted)]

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
    delimiter, rows = read_rows(path)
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


def _is_known_header(cells: list[str]) -> bool:
    keys = [header_key(cell) for cell in cells]
    return any(SLIDE_HEADER.fullmatch(key) or PATIENT_HEADER.fullmatch(key) for key in keys)


def _header_position(rows: list[Row], names_a_slide: Callable[[str], bool]) -> int:
    """Prefer a row that names an id column; else take the first as full as the data."""
    top = [cells for _, cells in rows[:50]]
    usual = Counter(filled(cells) for cells in top if filled(cells) > 1).most_common(1)
    full = [n for n, cells in enumerate(top) if usual and filled(cells) >= usual[0][0]]
    data = next((n for n, cells in enumerate(top) if any(map(names_a_slide, cells))), len(top))
    known = [
        n
        for n, cells in enumerate(top[: data + 1])
        if filled(cells) > 1 and _is_known_header(cells)
    ]
    return max(known, key=lambda n: filled(top[n])) if known else min([*full, data, len(top) - 1])
