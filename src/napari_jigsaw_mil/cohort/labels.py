"""Give each slide its label, patient and scale, from folders and tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from napari_jigsaw_mil.cohort.class_folders import folder_labels
from napari_jigsaw_mil.cohort.classes import class_key
from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.cohort.inference import infer_target
from napari_jigsaw_mil.cohort.matching import (
    Match,
    SlideIndex,
    listing,
    match_table,
    patient_in_name,
)
from napari_jigsaw_mil.cohort.tables import (
    MPP_HEADER,
    PATIENT_HEADER,
    Table,
    fold,
    read_table,
)
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.options import flag
from napari_jigsaw_mil.settings import PLAUSIBLE_MPP, Evaluation, Labelling


@dataclass(frozen=True)
class Member:
    """A slide of a cohort.

    Attributes
    ----------
    label
        Text for classes, and a number for regression.
    links
        Every identifier of the slide's patient or case. Slides that share one are one patient.
    label_from, patient_from
        Where each came from, in words. Without a label, ``label_from`` says why there is none.
    """

    source: Source
    label: str | float | None = None
    patient: str | None = None
    group: str | None = None
    split: str | None = None
    links: tuple[str, ...] = ()
    label_from: str = ""
    patient_from: str = ""

    @property
    def patient_id(self) -> str:
        """The patient, or the slide itself where none is known."""
        return self.patient or self.source.slide_id


@dataclass
class Labelled:
    """Every slide found, with the target's name and the choices made on the way."""

    members: list[Member]
    target: str | None = None
    notes: list[str] = field(default_factory=list)

    def rows(self, match: Match, column: str, same: Callable[[str], str]) -> dict[int, int]:
        """Return, for each member that has a value in a column, the row that holds it."""
        rows = (match.row_of(m.source, n, column, same) for n, m in enumerate(self.members))
        return {number: row for number, row in enumerate(rows) if row is not None}

    def take_names(self, match: Match, column: str, attribute: str) -> None:
        """Copy patients, groups or splits, each in its first spelling."""
        spellings: dict[str, str] = {}
        for number, row in self.rows(match, column, fold).items():
            cell = match.table.columns[column][row]
            change: dict[str, Any] = {attribute: spellings.setdefault(fold(cell), cell)}
            self.members[number] = replace(self.members[number], **change)

    def take_labels(self, match: Match, column: str, *, numeric: bool) -> None:
        table, self.target = match.table, column
        self.notes.append(f"Labels come from the column {column!r} of {table.name}.")
        for number, row in self.rows(match, column, class_key).items():
            label = table.number(column, row) if numeric else table.columns[column][row]
            self.members[number] = replace(self.members[number], label=label)

    def take_scales(self, match: Match, column: str) -> None:
        self.notes.append(f"Slide scales come from the column {column!r}.")
        for number, row in self.rows(match, column, class_key).items():
            source = replace(self.members[number].source, mpp=_scale(match.table, column, row))
            self.members[number] = replace(self.members[number], source=source)


def label_slides(
    sources: Sequence[Source],
    labelling: Labelling,
    evaluation: Evaluation | None,
    usual_target: str | None = None,
) -> Labelled:
    """Join slides with what is known of them. Without ``evaluation``, labels are not looked for."""
    result = Labelled(
        [Member(s, patient=patient_in_name(s, labelling.patient_pattern)) for s in sources]
    )
    matches = _join_tables(result, SlideIndex(sources), labelling)
    if evaluation is None:
        return result
    if evaluation.group_column:
        result.take_names(*_holder(matches, evaluation.group_column), "group")
    if evaluation.split_column:
        result.take_names(*_holder(matches, evaluation.split_column), "split")
    numeric = evaluation.task == "regression"
    used = [labelling.patient_column, evaluation.group_column, evaluation.split_column]
    if labelling.target:
        result.take_labels(*_holder(matches, labelling.target), numeric=numeric)
    elif labelling.labels and (target := infer_target(matches[-1], used, numeric, usual_target)):
        result.take_labels(matches[-1], target, numeric=numeric)
    elif not numeric:
        pairs = zip(result.members, folder_labels(sources), strict=True)
        result.members = [replace(member, label=label) for member, label in pairs]
    return result


def _join_tables(result: Labelled, index: SlideIndex, labelling: Labelling) -> list[Match]:
    """Match the slide table first: it may give the patients by which the labels are listed."""
    paths = [path for path in (labelling.slide_table, labelling.labels) if path]
    for name in ("target", "id_column", "patient_column"):
        if getattr(labelling, name) and not paths:
            raise JigsawError(f"{flag(name)} names a column, so it needs a table: give --labels.")
    matches = [_join(result, path, index, labelling, alone=len(paths) == 1) for path in paths]
    if labelling.patient_column:
        _holder(matches, labelling.patient_column)
    if labelling.points:
        result.members = _with_points(result.members, labelling.points, index)
    return matches


def _join(
    result: Labelled, path: Path, index: SlideIndex, labelling: Labelling, *, alone: bool
) -> Match:
    """Match one table to the slides, and take its patients and scales."""
    table, named = read_table(path, index.knows), labelling.patient_column
    of_patients = table.named(named) if named else table.named_like(PATIENT_HEADER)
    known = {number: m.patient for number, m in enumerate(result.members) if m.patient}
    id_column = labelling.id_column if alone or table.named(labelling.id_column or "") else None
    match = match_table(table, index, known, id_column, of_patients[0] if of_patients else None)
    result.notes.append(
        f"{len(match.rows)} of {len(index.sources)} slides were found in {table.name}, by its "
        f"column {match.id_column!r}."
    )
    if strays := match.unmatched_rows():
        result.notes.append(
            f"{len(strays)} rows of {table.name} match no slide: {listing(strays)}."
        )
    if of_patients and (named or not labelling.patient_pattern):
        # Of a case and a patient column, the coarser one keeps people together.
        column = min(
            of_patients,
            key=lambda name: (not any(table.columns[name]), len(set(table.columns[name]))),
        )
        result.notes.append(f"Patients come from the column {column!r}.")
        result.take_names(match, column, "patient")
        listed = set(map(fold, table.columns[column]))
        if kin := [n for n in known if n not in match.rows and fold(known[n]) in listed]:
            result.notes.append(
                f"{len(kin)} more slides belong to patients in {table.name}. If its labels hold "
                f"for all of a patient's slides, give --id-column {column}."
            )
    if of_scales := table.named_like(MPP_HEADER):
        result.take_scales(match, of_scales[0])
    return match


def _with_points(members: Sequence[Member], path: Path, index: SlideIndex) -> list[Member]:
    table = read_table(path, index.knows)
    rows = match_table(table, index, {}, None, None).rows
    x = table.column("x")
    y = table.column("y")
    points = [
        tuple((table.number(x, row), table.number(y, row)) for row in rows.get(n, []))
        for n in range(len(members))
    ]
    return [
        replace(m, source=replace(m.source, points=p)) for m, p in zip(members, points, strict=True)
    ]


def _holder(matches: Sequence[Match], wanted: str) -> tuple[Match, str]:
    """Return the table that has a column, and the column's name there."""
    if not matches:
        raise JigsawError(f"The column {wanted!r} needs a table: give --labels.")
    match = next((m for m in reversed(matches) if m.table.named(wanted)), matches[-1])
    return match, match.table.column(wanted)


def _scale(table: Table, column: str, row: int) -> float:
    mpp = table.number(column, row)
    if not PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]:
        raise JigsawError(
            f"{table.name}, row {table.lines[row]}: {mpp:g} µm/px is implausible for a scan."
        )
    return mpp
