"""The rows of CSV, TSV and xlsx files, as text."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.tables.legacy_text import ASSUMED_ENCODING, ask_encoding
from napari_jigsaw_mil.tables.workbooks import read_worksheets

MAX_ROWS = 2_000_000
MAX_BYTES = 500 * 2**20
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UNREADABLE = {
    *(".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".feather", ".sav", ".dta", ".rds"),
    *(".json", ".pdf", ".docx", ".tar", ".tgz", ".7z", ".rar", ".zst"),
}
_ZIP_START, _OLD_OFFICE_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"

# A row's number in its file, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    """The rows, other than empty ones, of a text file or of one sheet of a workbook.

    Attributes
    ----------
    title
        Empty for a text file.
    encoding
        That of a text file, or ``ascii`` where it makes no difference.
    is_encoding_assumed
        The encoding is neither Unicode nor the user's choice.
    """

    file_name: str
    rows: list[Row]
    title: str = ""
    is_hidden: bool = False
    delimiter: str = ""
    encoding: str = ""
    is_encoding_assumed: bool = False

    @property
    def name(self) -> str:
        """The sheet as messages name it."""
        return f"{self.file_name}, sheet {self.title!r}" if self.title else self.file_name

    @property
    def holds_table(self) -> bool:
        """Whether there are two columns, and in a workbook two rows."""
        needed = 2 if self.title else 1
        wide = (cells for _, cells in self.rows if count_filled(cells) > 1)
        return len(list(islice(wide, needed))) == needed


def read_sheets(path: Path, encoding: str | None = None) -> list[Sheet]:
    """Return a workbook's sheets, or a text file as one sheet. Either may be compressed."""
    if not path.is_file():
        raise JigsawError(f"The table {path} does not exist.")
    suffix, data = _unpacked(path)
    if suffix in _UNREADABLE:
        raise JigsawError(f"{path.name} cannot be read. Save the table as .xlsx or CSV.")
    if data.startswith(_OLD_OFFICE_START):
        raise JigsawError(
            f"{path.name} has a password, or is in Excel's old format. Save it as .xlsx without "
            "a password."
        )
    if suffix in {".xlsx", ".xlsm"} or data.startswith(_ZIP_START):
        return [
            Sheet(path.name, _padded(_tidy(rows, path.name)), title, is_hidden)
            for title, is_hidden, rows in read_worksheets(data, path.name)
        ]
    return [_text_sheet(data, path.name, encoding)]


def count_filled(cells: list[str]) -> int:
    """Count the cells that are not empty."""
    return sum(map(bool, cells))


def codec_name(encoding: str) -> str:
    """Return Python's own name for the encoding that a user gave."""
    try:
        return codecs.lookup(encoding).name
    except LookupError as error:
        raise JigsawError(
            f"--encoding {encoding} is not known. Give one such as gbk, cp1251 or mac-roman."
        ) from error


def _unpacked(path: Path) -> tuple[str, bytes]:
    """Return the suffix and the bytes of a file, or of the one that is compressed in it."""
    suffix = path.suffix.lower()
    name = path.stem if suffix in _OPENERS else path.name
    try:
        if suffix == ".zip":
            name, data = _only_member(path)
        else:
            with _OPENERS.get(suffix, open)(path, "rb") as file:
                data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zipfile.BadZipFile, lzma.LZMAError, zlib.error) as error:
        raise JigsawError(f"{path.name} cannot be read ({error}). Copy it again.") from error
    if len(data) > MAX_BYTES:
        raise JigsawError(
            f"{path.name} is larger than {MAX_BYTES >> 20} MB, the limit for a table."
        )
    return PurePosixPath(name).suffix.lower(), data


def _only_member(path: Path) -> tuple[str, bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not (member.is_dir() or PurePosixPath(member.filename).name.startswith("."))
        ]
        if len(names) != 1:
            raise JigsawError(
                f"{path.name} holds {len(names)} files. Unpack it, and give the table itself."
            )
        try:
            with archive.open(names[0]) as file:
                return names[0], file.read(MAX_BYTES + 1)
        except RuntimeError as error:
            raise JigsawError(
                f"{path.name} has a password or an unusual compression. Unpack it first."
            ) from error


def _tidy(rows: Iterable[Row], name: str) -> list[Row]:
    cleaned = (
        (line, [cell.strip().strip("\ufeff\u200b\x1a\0") for cell in cells]) for line, cells in rows
    )
    kept = list(islice((row for row in cleaned if any(row[1])), MAX_ROWS + 1))
    if len(kept) > MAX_ROWS:
        raise JigsawError(f"{name} has more than {MAX_ROWS:,} rows, the limit for a table.")
    return kept


def _padded(rows: list[Row]) -> list[Row]:
    width = max((len(cells) for _, cells in rows), default=0)
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows]


def _text_sheet(data: bytes, name: str, encoding: str | None) -> Sheet:
    from charset_normalizer import from_bytes

    allowed = ["utf_8", "utf_16", codec_name(encoding or ASSUMED_ENCODING)]
    readings = from_bytes(data, cp_isolation=allowed, threshold=10)
    # Not the library's own ranking, which takes some short UTF-8 for Windows-1252.
    decoded = max(readings, key=lambda reading: reading.encoding.startswith("utf"), default=None)
    if decoded is None:
        raise ask_encoding(f"{name} is not text in Unicode or {allowed[-1]}.", data)
    text = str(decoded)
    delimiter, rows = _split(text, name)
    used = "ascii" if data.isascii() else codec_name(decoded.encoding)
    is_encoding_assumed = used == ASSUMED_ENCODING and not encoding
    return Sheet(
        name, rows, delimiter=delimiter, encoding=used, is_encoding_assumed=is_encoding_assumed
    )


def _split(text: str, name: str) -> tuple[str, list[Row]]:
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
        rows = _tidy(parse(delimiter), name)
    except csv.Error as error:
        raise JigsawError(
            f"{name} is not a readable table ({error}). Look for an unclosed quote."
        ) from error
    if text.count('"') % 2 and rows and "\n" in rows[-1][1][-1]:
        raise JigsawError(f"{name} has an unclosed quote near {rows[-1][1][-1][:30]!r}.")
    return delimiter, rows
