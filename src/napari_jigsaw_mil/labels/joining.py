"""Read the tables that the options name, and match each to the slides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.labels.id_column import IdSearch, KnownPatients
from napari_jigsaw_mil.labels.matching import Match
from napari_jigsaw_mil.labels.patients import Identifier, identifier_in_column, patient_columns
from napari_jigsaw_mil.labels.slide_index import SlideIndex, is_absolute
from napari_jigsaw_mil.options import flag
from napari_jigsaw_mil.settings import Labelling
from napari_jigsaw_mil.tables.headers import PATIENT_HEADER, SLIDE_HEADER
from napari_jigsaw_mil.tables.table import (
    Table,
    ask_sheet,
    header_key,
    make_table,
    normalise_text,
    table_sheets,
    titled,
)
from napari_jigsaw_mil.tables.table_files import Sheet, codec_name, read_sheets
from napari_jigsaw_mil.wording import listing

_TOP_ROWS = 50  # A header is looked for in these.


@dataclass
class JoinedTables:
    """The user's tables, matched to the slides.

    Attributes
    ----------
    matches
        Those of the slide table and of the label table, in that order.
    identifiers
        Every source of patients so far.
    """

    index: SlideIndex
    labelling: Labelling
    identifiers: list[Identifier]
    matches: list[Match] = field(default_factory=list)
    points: Match | None = None
    notes: list[str] = field(default_factory=list)

    def join(self, value_columns: Sequence[str]) -> None:
        """Match the slide table first: it may give the patients by which the labels are listed."""
        labelling = self.labelling
        paths = [labelling.slide_table, labelling.labels, labelling.points]
        files = {path: read_sheets(path, labelling.encoding) for path in {*paths} if path}
        _check_options_act(labelling, [files[path] for path in paths if path])
        for role, path in (("slide_table", paths[0]), ("labels", paths[1])):
            if path:
                self._add(self._table(files[path], path, role), value_columns)
        if labelling.patient_column:
            self.holder(labelling.patient_column, "patient_column")
        if path := labelling.points:
            table = self._table(files[path], path, "points")
            search = IdSearch(
                table, self.index, {}, other_uses=[table.column("x"), table.column("y")]
            )
            self.points = search.match(self._id_column(table))
        if labelling.id_column and not (self.points and self._id_column(self.points.table)):
            self.holder(labelling.id_column, "id_column")

    def has(self, wanted: str) -> bool:
        """Tell whether any table has a column."""
        return any(match.table.named(wanted) for match in self.matches)

    def holder(self, wanted: str, option: str) -> tuple[Match, str]:
        """Return the table that has a column, and the column's name there."""
        if not self.matches:
            raise JigsawError(f"{flag(option)} names a column, so it needs a table: give --labels.")
        match = next((m for m in reversed(self.matches) if m.table.named(wanted)), self.matches[-1])
        column = match.table.column(wanted, option)
        match.table.check_calculated(column)
        return match, column

    def _table(self, sheets: list[Sheet], path: Path, role: str) -> Table:
        """Return the table on the sheet that the user named, or on the only one that fits."""
        labelling = self.labelling
        # Where one workbook holds several of the tables, --sheet is that of the labels.
        is_second = role != "labels" and path == labelling.labels
        chosen = titled(sheets, labelling.sheet)
        if is_second or not chosen:
            options = [s for s in table_sheets(sheets) if not any(s is c for c in chosen)] or chosen
            chosen = self._fitting(options, role) if len(options) > 1 else options
        if len(chosen) > 1 and labelling.sheet:
            raise JigsawError(
                f"{path.name} has several tables that could be the {flag(role)}, and --sheet names "
                "another. Save that table as a file of its own."
            )
        if len(chosen) > 1:
            raise ask_sheet(chosen)
        return make_table(chosen[0], self.index.knows)

    def _fitting(self, sheets: list[Sheet], role: str) -> list[Sheet]:
        """Keep the sheets that mention the slides or their patients, and the user's columns."""
        patients = {key for one in self.identifiers for key in one.keys.values()}
        starts = {key for n in range(len(self.index.sources)) for key in self.index.beginnings(n)}

        def mentions_slides(sheet: Sheet) -> bool:
            by_start = any(map(PATIENT_HEADER.fullmatch, _top_keys(sheet)))
            keys = patients | starts if by_start else patients
            cells = (cell for _, cells in sheet.rows for cell in cells if cell)
            return any(normalise_text(cell) in keys or self.index.knows(cell) for cell in cells)

        sheets = [sheet for sheet in sheets if mentions_slides(sheet)] or sheets
        wanted = {"labels": self.labelling.target or self.labelling.time, "points": "x"}.get(role)
        return [s for s in sheets if wanted and header_key(wanted) in _top_keys(s)] or sheets

    def _add(self, table: Table, value_columns: Sequence[str]) -> None:
        """Match one table to the slides, and take its identifiers of patients."""
        chosen, sources = self.labelling.patient_column, self.index.sources
        of_patients = patient_columns(table, chosen)
        other_uses = [name for wanted in value_columns for name in table.named(wanted)]
        search = IdSearch(table, self.index, self._known(), of_patients, other_uses)
        id_column = self._id_column(table)
        is_slide_table = self.labelling.slide_table and self.labelling.labels and not self.matches
        # The labels may be listed by patient, but the slide table still lists slides.
        if is_slide_table and id_column in of_patients and table.named_like(SLIDE_HEADER):
            id_column = None
        match = search.match(id_column)
        columns = [
            identifier_in_column(
                match, name, sources, is_chosen=bool(chosen) and name in table.named(chosen or "")
            )
            for name in of_patients
        ]
        self.notes.extend(self._notes_on(match, columns))
        self.matches.append(match)
        self.identifiers.extend(column for column in columns if any(column.cells))

    def _id_column(self, table: Table) -> str | None:
        """Return the user's id column. Of several tables, one is enough to have it."""
        labelling, wanted = self.labelling, self.labelling.id_column
        is_alone = sum(map(bool, (labelling.labels, labelling.slide_table, labelling.points))) == 1
        if wanted and (is_alone or table.named(wanted)):
            return table.column(wanted, "id_column")
        return None

    def _known(self) -> KnownPatients:
        """Return the patients by each column so far. Names fill gaps, and are under ``""``."""
        in_names: dict[int, str] = {}
        for identifier in reversed([one for one in self.identifiers if not one.match]):
            in_names.update(identifier.values)
        known = {
            header_key(i.header): {**in_names, **i.values} for i in self.identifiers if i.match
        }
        return known | ({"": in_names} if in_names else {})

    def _notes_on(self, match: Match, columns: Sequence[Identifier]) -> Iterator[str]:
        name = match.table.name
        yield (
            f"{len(match.rows)} of {len(self.index.sources)} slides were found in {name}, by its "
            f"column {match.id_column!r}."
        )
        if strays := match.unmatched_rows():
            yield f"{len(strays)} rows of {name} match no slide: {_strays(match, strays, columns)}."
        for column in columns if not match.by_patient else []:
            listed = set(map(normalise_text, set(column.cells)))
            kin = {n for one in self.identifiers for n, key in one.keys.items() if key in listed}
            if kin := kin - match.rows.keys():
                yield (
                    f"{len(kin)} more slides belong to patients in {name}. If its labels hold "
                    f"for all of a patient's slides, give --id-column {column.header}."
                )
                break


def _top_keys(sheet: Sheet) -> set[str]:
    return {header_key(cell) for _, cells in sheet.rows[:_TOP_ROWS] for cell in cells}


def _strays(match: Match, rows: list[int], columns: Sequence[Identifier]) -> str:
    """List rows for a report that may be shared: without a patient's id or an absolute path."""
    shown = [match.ids[row] for row in rows[:5]]
    patients = [normalise_text(c.cells[row]) for c in columns for row in rows[:5] if c.cells[row]]
    names_patient = any(patient in normalise_text(cell) for patient in patients for cell in shown)
    if match.by_patient or names_patient:
        lines = listing([match.table.lines[row] for row in rows])
        return f"rows {lines}" if len(rows) > 1 else f"row {lines}"
    cells = (match.ids[row] for row in rows)
    return listing([PureWindowsPath(cell).name if is_absolute(cell) else cell for cell in cells])


def _check_options_act(labelling: Labelling, files: Sequence[list[Sheet]]) -> None:
    sheets = [sheet for file in files for sheet in file]
    if labelling.sheet and not titled(sheets, labelling.sheet):
        if workbooks := [file for file in files if file[0].title]:
            raise ask_sheet(
                table_sheets(workbooks[-1]), f"has no table on a sheet {labelling.sheet!r}"
            )
        raise JigsawError("--sheet needs a workbook: give an .xlsx as --labels, or leave it out.")
    if labelling.encoding:
        given = codec_name(labelling.encoding)
        used = {sheet.encoding for sheet in sheets if sheet.encoding}
        if not used & {given, "ascii"} and not (used and given.startswith("utf")):
            raise JigsawError(
                "--encoding is for text tables that are not Unicode. None is given: leave it out."
            )
