"""Read a table as people save it. Every cell stays text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

from napari_jigsaw_mil.errors import AmbiguousError, JigsawError
from napari_jigsaw_mil.settings import Labelling
from napari_jigsaw_mil.tables.headers import PATIENT_HEADER, SLIDE_HEADER
from napari_jigsaw_mil.tables.legacy_text import ASSUMED_ENCODING, ask_encoding, reads_as_western
from napari_jigsaw_mil.tables.table_files import Row, Sheet, count_filled, read_sheets
from napari_jigsaw_mil.tables.workbooks import UNCALCULATED

_MISSING = {
    *("", "na", "n/a", "nan", "null", "<na>", "?"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),  # Excel's
    *("[not available]", "[unknown]", "[not applicable]", "[not evaluated]", "'--"),  # TCGA's
}
_NOT_KNOWN = re.compile(
    r"\?+|\.|--+|[\[(<]?(n[./] ?[adk]\.?|k\. ?a\.?|unk|unknown|missing|pending|tbd|no data"
    r"|no result|un(available|determined|specified|tested|label+ed|evaluable)|discrepancy"
    r"|(performed but )?(not?|cannot be) ?(known|done|performed|tested|assessed|assessable"
    r"|evaluated|evaluable|available|applicable|reported|recorded|specified|stated|determined"
    r"|collected)|unbekannt|inconnue?|desconocido|sconosciuto|未知|不详|不明|неизвестно)[\])>.]?"
)
_ROUNDED = re.compile(r"\d([.,]\d+)?[eE]\+\d\d")


def normalise_text(text: str) -> str:
    """Return text as it is compared: without letter case or stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def header_key(name: str) -> str:
    """Return a column's name as it is compared: ``Slide ID`` is ``slide_id``."""
    return re.sub(r"[\s_.\-]+", "", normalise_text(name))


def is_missing(value: str) -> bool:
    """Tell whether a cell is empty, or holds what a program writes for an empty one."""
    return normalise_text(value) in _MISSING


def is_unknown(value: str) -> bool:
    """Tell whether a cell is missing or says "not known". ``None`` and ``-`` are real classes."""
    text = normalise_text(value)
    return text in _MISSING or bool(_NOT_KNOWN.fullmatch(text.replace("_", " ")))


@dataclass(frozen=True)
class Table:
    """Named columns of text. ``lines`` holds each row's number in the file."""

    name: str
    columns: dict[str, list[str]]
    lines: list[int]
    delimiter: str = ""
    is_encoding_assumed: bool = False

    def column(self, wanted: str, option: str = "") -> str:
        """Return the name of the column that the user means, by ``option`` if they gave one."""
        found = [wanted] if wanted in self.columns else self.named(wanted)
        if len(found) != 1:
            self.check_legible(self.columns)
            message = (
                f"{self.name} has no single column {wanted!r}. Its columns: "
                f"{', '.join(self.columns)}."
            )
            if option:
                raise AmbiguousError(message, option, list(self.columns))
            raise JigsawError(message)
        return found[0]

    def named(self, wanted: str) -> list[str]:
        """Return the columns of a name, however it is spelled."""
        return [name for name in self.columns if header_key(name) == header_key(wanted)]

    def named_like(self, pattern: re.Pattern[str]) -> list[str]:
        """Return the columns whose whole name fits a pattern."""
        return [name for name in self.columns if pattern.fullmatch(header_key(name))]

    def check_legible(self, texts: Iterable[str]) -> None:
        """Ask for the encoding, where the assumed one makes nonsense of text that matters."""
        if not self.is_encoding_assumed:
            return
        if garbled := [text for text in dict.fromkeys(texts) if not reads_as_western(text)]:
            problem = f"{self.name} is not Unicode, and as Windows-1252 it has {garbled[0]!r}."
            raise ask_encoding(problem, "\n".join(garbled).encode(ASSUMED_ENCODING, "replace"))

    def check_calculated(self, column: str) -> None:
        """Refuse a column of formulas that were saved without their results."""
        if UNCALCULATED in (cells := self.columns[column]):
            raise JigsawError(
                f"{self.name}, row {self.lines[cells.index(UNCALCULATED)]}: {column} is a formula "
                "with no stored value. Open the workbook in Excel or LibreOffice, have it "
                "recalculated, and save it."
            )

    def check_ids(
        self, column: str, names_a_slide: Callable[[str], bool] = lambda _: False
    ) -> None:
        """Refuse identifiers that a spreadsheet has lost."""
        self.check_calculated(column)
        for line, cell in zip(self.lines, self.columns[column], strict=True):
            if _ROUNDED.fullmatch(cell) and not names_a_slide(cell):
                raise JigsawError(
                    f"{self.name}, row {line}: {column} is {cell}, a long id that a spreadsheet "
                    "has rounded. Export the table again from its source, with ids as text."
                )

    def number(self, column: str, row: int) -> float:
        """Read a cell as a number, with a decimal point or a decimal comma."""
        cell = self.columns[column][row]
        text = re.sub(r"[\s'’]", "", cell).translate(str.maketrans("−－．，", "--.,"))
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


def column_names(labelling: Labelling) -> list[str]:
    """Return the columns that the options can name. Until a sheet is chosen, those of any."""
    names: list[str] = []
    for path in filter(None, (labelling.labels, labelling.slide_table)):
        sheets = read_sheets(path, labelling.encoding)
        for sheet in titled(sheets, labelling.sheet) or table_sheets(sheets):
            with suppress(JigsawError):  # That is said if the sheet turns out to be the one.
                names.extend(make_table(sheet).columns)
    return list(dict.fromkeys(names))


def titled(sheets: Iterable[Sheet], title: str | None) -> list[Sheet]:
    """Return the sheet that the user named, if it is there and holds a table."""
    if not title:
        return []
    named = [sheet for sheet in sheets if normalise_text(sheet.title) == normalise_text(title)]
    return [sheet for sheet in named if sheet.holds_table]


def table_sheets(sheets: list[Sheet]) -> list[Sheet]:
    """Return the visible sheets that hold a table. There is at least one."""
    tables = [sheet for sheet in sheets if sheet.holds_table]
    if visible := [sheet for sheet in tables if not sheet.is_hidden]:
        return visible
    if tables:
        titles = [sheet.title for sheet in tables]
        raise AmbiguousError(
            f"{tables[0].file_name} has tables only on hidden sheets. To read one all the same, "
            f"give --sheet, one of: {', '.join(titles)}.",
            "sheet",
            titles,
        )
    needed = (
        "and a row below their names" if sheets[0].title else "split by commas, semicolons or tabs"
    )
    raise JigsawError(f"{sheets[0].file_name} needs two or more columns, {needed}.")


def ask_sheet(sheets: list[Sheet], problem: str = "has several tables") -> AmbiguousError:
    """Return the question of which of a workbook's sheets is meant."""
    titles = [sheet.title for sheet in sheets]
    return AmbiguousError(
        f"{sheets[0].file_name} {problem}. Give --sheet, one of: {', '.join(titles)}.",
        "sheet",
        titles,
    )


def make_table(sheet: Sheet, names_a_slide: Callable[[str], bool] = lambda _: False) -> Table:
    """Find a sheet's header, passing over titles, and return the columns below it."""
    delimiter, rows = sheet.delimiter, sheet.rows
    start = _header_position(rows, names_a_slide)
    header = rows[start][1]
    if any(names_a_slide(cell) and not _is_known_header([cell]) for cell in header):
        header, start = [""] * max(len(cells) for _, cells in rows), start - 1
    body = [row for row in rows[start + 1 :] if row[1] != header]
    for line, cells in body:
        if delimiter and any(cells[len(header) :]):
            raise JigsawError(
                f"{sheet.name}, row {line} has more cells than the header. Put quotes round values "
                f"that contain {delimiter!r}."
            )
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(header):
        values = [cells[position] if position < len(cells) else "" for _, cells in body]
        name = name or f"column {position + 1}"
        if columns.get(name, values) != values:
            raise JigsawError(f"{sheet.name} has two different columns named {name!r}. Rename one.")
        if any(values) or header[position]:
            columns[name] = values
    return Table(
        name=sheet.name,
        columns=columns,
        lines=[line for line, _ in body],
        delimiter=delimiter,
        is_encoding_assumed=sheet.is_encoding_assumed,
    )


def _is_known_header(cells: list[str]) -> bool:
    keys = [header_key(cell) for cell in cells]
    return any(SLIDE_HEADER.fullmatch(key) or PATIENT_HEADER.fullmatch(key) for key in keys)


def _header_position(rows: list[Row], names_a_slide: Callable[[str], bool]) -> int:
    """Prefer a row that names an id column; else take the first as full as the data."""
    top = [cells for _, cells in rows[:50]]
    usual = Counter(count_filled(cells) for cells in top if count_filled(cells) > 1).most_common(1)
    full = [n for n, cells in enumerate(top) if usual and count_filled(cells) >= usual[0][0]]
    data = next((n for n, cells in enumerate(top) if any(map(names_a_slide, cells))), len(top))
    known = [
        n
        for n, cells in enumerate(top[: data + 1])
        if count_filled(cells) > 1 and _is_known_header(cells)
    ]
    if known:
        return max(known, key=lambda n: count_filled(top[n]))
    return min([*full, data, len(top) - 1])
