"""Match the rows of a table to slides, by their names or through their patients."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.slide_index import SlideIndex, folders_named
from napari_jigsaw_mil.tables.table import Table, is_missing, normalise_text
from napari_jigsaw_mil.wording import listing

BARCODE = re.compile(r"(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4})(?![A-Z0-9])", re.IGNORECASE)


def patient_in_name(source: Source, pattern: str | None) -> str | None:
    """Return the patient by the user's pattern, or else by a TCGA barcode."""
    if pattern is None:
        return found[1].upper() if (found := BARCODE.search(source.stem)) else None
    try:
        found = re.search(pattern, source.path.name)
    except re.error as error:
        raise JigsawError(f"--patient-pattern is not a regular expression: {error}.") from error
    if not found:
        raise JigsawError(f"--patient-pattern finds no patient in {source.path.name}.")
    return found[1] if found.groups() else found[0]


@dataclass(frozen=True)
class Match:
    """For each slide's number, its rows of the table.

    Attributes
    ----------
    by_patient
        The rows are those of the slide's patient, and may not be about the slide itself.
    elsewhere
        For slides without a row, one that gives their name in another folder.
    """

    table: Table
    id_column: str
    rows: dict[int, list[int]]
    by_patient: bool = False
    elsewhere: dict[int, int] = field(default_factory=dict)

    @property
    def ids(self) -> list[str]:
        """The cells of the id column."""
        return self.table.columns[self.id_column]

    @cached_property
    def slides(self) -> dict[int, list[int]]:
        """For each row that has any, its slides."""
        slides: dict[int, list[int]] = {}
        for number, rows in self.rows.items():
            for row in rows:
                slides.setdefault(row, []).append(number)
        return slides

    def unmatched_rows(self) -> list[int]:
        """Return the rows whose name belongs to no slide."""
        return [row for row, cell in enumerate(self.ids) if cell and row not in self.slides]

    def row_of(
        self,
        source: Source,
        number: int,
        column: str,
        same: Callable[[str], str],
        is_empty: Callable[[str], bool] = is_missing,
    ) -> int | None:
        """Return a row with the slide's value in a column. Two different values are refused."""
        cells, is_id = self.table.columns[column], column == self.id_column
        rows = [
            row
            for row in self.rows.get(number, [])
            if cells[row] and (is_id or not is_empty(cells[row]))
        ]
        if len(rows) > 1 and len({same(cells[row]) for row in rows}) > 1:
            found = listing([f"{cells[row]!r} in row {self.table.lines[row]}" for row in rows])
            raise JigsawError(
                f"{self.table.name} gives {source.slide_id} more than one {column}: {found}. "
                "Keep one."
            )
        return rows[0] if rows else None


#: A table, and the name of one of its columns.
Column = tuple[Match, str]


def match_names(table: Table, column: str, index: SlideIndex) -> Match:
    """Match a column to the names of the slides."""
    cells = table.columns[column]
    known = {cell for cell in set(cells) if index.knows(cell)}
    folders = folders_named(cells) if known else set()
    found = {cell: index.find(cell, folders) for cell in known}
    rows: dict[int, list[int]] = {}
    best: dict[int, int] = {}
    elsewhere: dict[int, int] = {}
    for row, cell in enumerate(cells):
        if cell not in found:
            continue
        fit, numbers = found[cell]
        best.update({number: max(fit, best.get(number, 0)) for number in numbers})
        for number in numbers:
            rows.setdefault(number, []).append(row)
        if not numbers:
            elsewhere.update(dict.fromkeys(index.namesakes(cell), row))
    for number, own in rows.items():
        # A path that fits less well than another is a namesake's. A bare name could be anyone's.
        if len(own) > 1:
            fits = [(row, found[cells[row]][0]) for row in own]
            own[:] = [r for r, fit in fits if fit == best[number] or not folders_named([cells[r]])]
    return Match(table, column, rows, elsewhere=elsewhere)


def match_patients(
    table: Table, column: str, index: SlideIndex, patients: Mapping[int, str], *, by_prefix: bool
) -> Match:
    """Match a column to known patients. ``by_prefix`` also matches ``P7`` to the slide ``P7_b``."""
    rows = defaultdict(list)
    for row, cell in enumerate(table.columns[column]):
        rows[normalise_text(cell)].append(row)
    found = {}
    for number in range(len(index.sources)):
        keys = []
        if number in patients:
            keys = [normalise_text(patients[number])]
        elif by_prefix:
            keys = index.beginnings(number)
        if key := next((key for key in keys if key and key in rows), None):
            found[number] = rows[key]
    return Match(table, column, found, by_patient=True)


def check_namesakes(match: Match, index: SlideIndex) -> None:
    """Refuse a row that fits several slides of one name."""
    for row, numbers in match.slides.items():
        if len(numbers) == 1:
            continue
        same = set(index.namesakes(match.ids[row])) & set(numbers)
        if len(same) > 1:
            names = listing([index.sources[number].slide_id for number in sorted(same)])
            raise JigsawError(
                f"{match.table.name}, row {match.table.lines[row]}: {match.ids[row]!r} could be "
                f"{names}. Write the name in full."
            )
