"""Match the rows of a table to slides, by their names or through their patients."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.cohort.tables import PATIENT_HEADER, SLIDE_HEADER, Table, fold, is_missing
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.formats import strip_suffix

_BARCODE = re.compile(r"(TCGA-[A-Z0-9]{2}-[A-Z0-9]{4})(?![A-Z0-9])", re.IGNORECASE)


def listing(items: Sequence[object], most: int = 5) -> str:
    """Name the first few of many: fewer where their names are long."""
    names = [str(item) for item in items[:most]]
    while len(names) > 2 and len("".join(names)) > 100:
        names.pop()
    rest = f" and {len(items) - len(names)} more" if len(items) > len(names) else ""
    return ", ".join(names) + rest


def patient_in_name(source: Source, pattern: str | None) -> str | None:
    """Return the patient by the user's pattern, or else by a TCGA barcode."""
    if pattern is None:
        return found[1].upper() if (found := _BARCODE.search(source.stem)) else None
    try:
        found = re.search(pattern, source.path.name)
    except re.error as error:
        raise JigsawError(f"--patient-pattern is not a regular expression: {error}.") from error
    if not found:
        raise JigsawError(f"--patient-pattern finds no patient in {source.path.name}.")
    return found[1] if found.groups() else found[0]


class SlideIndex:
    """Finds slides by name: with or without suffix and folders, in any letter case."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self._by_stem: dict[str, list[int]] = defaultdict(list)
        for number, source in enumerate(sources):
            self._by_stem[fold(source.stem)].append(number)

    def knows(self, cell: str) -> bool:
        """Tell whether a name fits a slide."""
        return bool(self.find(cell)[1])

    def find(self, cell: str) -> tuple[int, list[int]]:
        """Return how specific a name is, and the slides that fit it best."""
        *folders, name = re.split(r"[\\/]+", fold(cell).rstrip("\\/"))
        namesakes = self._by_stem.get(name) or self._by_stem.get(strip_suffix(name), [])
        if not namesakes or (len(namesakes) == 1 and not folders):
            return 0, namesakes

        def fit(number: int) -> int:
            path = self.sources[number].path
            pairs = zip(reversed(folders), reversed(path.parent.parts), strict=False)
            agree = [*(given == fold(actual) for given, actual in pairs), False].index(False)
            return 2 * agree + (len(namesakes) > 1 and name == fold(path.name))

        best = max(map(fit, namesakes))
        return best, [number for number in namesakes if fit(number) == best]


@dataclass(frozen=True)
class Match:
    """For each slide's number, its rows of the table."""

    table: Table
    id_column: str
    rows: dict[int, list[int]]

    def unmatched_rows(self) -> list[str]:
        """Return the names in the table that belong to no slide."""
        used = {row for rows in self.rows.values() for row in rows}
        return [
            cell
            for row, cell in enumerate(self.table.columns[self.id_column])
            if cell and row not in used
        ]

    def row_of(
        self, source: Source, number: int, column: str, same: Callable[[str], str]
    ) -> int | None:
        """Return a row with the slide's value in a column. Two different values are refused."""
        cells, is_id = self.table.columns[column], column == self.id_column
        rows = [
            row
            for row in self.rows.get(number, [])
            if cells[row] and (is_id or not is_missing(cells[row]))
        ]
        if len({same(cells[row]) for row in rows}) > 1:
            found = listing([f"{cells[row]!r} in row {self.table.lines[row]}" for row in rows])
            raise JigsawError(
                f"{self.table.name} gives {source.slide_id} more than one {column}: {found}. "
                "Keep one."
            )
        return rows[0] if rows else None


def match_table(
    table: Table,
    index: SlideIndex,
    patients: Mapping[int, str],
    id_column: str | None,
    patient_column: str | None,
) -> Match:
    """Use the column that accounts for the most slides."""
    names = [table.column(id_column)] if id_column else list(table.columns)
    of_patients = [patient_column] if patient_column else table.named_like(PATIENT_HEADER)
    of_slides = table.named_like(SLIDE_HEADER)
    matches = [Match(table, name, _by_name(table.columns[name], index)) for name in names]
    if not any(m.rows for m in matches if m.id_column in set(of_slides) - set(of_patients)):
        for name in names:
            rows = _by_patient(table.columns[name], index, patients, name in of_patients)
            matches.append(Match(table, name, rows))

    def merit(match: Match) -> tuple[bool, int, bool]:
        named = match.id_column in (*of_slides, *of_patients)
        return named and bool(match.rows), len(match.rows), match.id_column in of_slides

    best = max(matches, key=merit)
    if not best.rows:
        examples = listing([source.slide_id for source in index.sources], 3)
        raise JigsawError(
            f"No row of {table.name} names one of the slides ({examples}). Check the names, or "
            "give --id-column, --slide-table or --patient-pattern."
        )
    if rivals := [m.id_column for m in matches if merit(m) == merit(best) and m.rows != best.rows]:
        raise JigsawError(
            f"In {table.name}, {best.id_column} and {rivals[0]} could both name the slides. "
            "Choose with --id-column."
        )
    _check_namesakes(best, index)
    return best


def _by_name(cells: list[str], index: SlideIndex) -> dict[int, list[int]]:
    rows: dict[int, list[int]] = {}
    best: dict[int, int] = {}
    found = {cell: index.find(cell) for cell in set(cells)}
    for row, cell in enumerate(cells):
        fit, numbers = found[cell]
        for number in numbers:
            if fit > best.get(number, -1):
                best[number], rows[number] = fit, []
            if fit == best[number] or not re.search(r"[\\/]", cell):
                rows[number].append(row)
    return rows


def _by_patient(
    cells: list[str], index: SlideIndex, patients: Mapping[int, str], by_prefix: bool
) -> dict[int, list[int]]:
    """Match known patients; in a column of patients, also ``P7`` to the slide ``P7_b``."""
    rows = defaultdict(list)
    for row, cell in enumerate(cells):
        rows[fold(cell)].append(row)
    found = {}
    for number, source in enumerate(index.sources):
        keys = []
        if number in patients:
            keys = [fold(patients[number])]
        elif by_prefix:
            stem = fold(source.stem)
            keys = [stem[: gap.start()] for gap in re.finditer(r"[\s_.\-]|$", stem)][::-1]
        if key := next((key for key in keys if key and key in rows), None):
            found[number] = rows[key]
    return found


def _check_namesakes(match: Match, index: SlideIndex) -> None:
    for row in {row for rows in match.rows.values() for row in rows}:
        cell = match.table.columns[match.id_column][row]
        if len(numbers := index.find(cell)[1]) > 1:
            names = listing([index.sources[number].slide_id for number in numbers])
            raise JigsawError(
                f"{match.table.name}, row {match.table.lines[row]}: {cell!r} could be {names}. "
                "Write the name in full."
            )
