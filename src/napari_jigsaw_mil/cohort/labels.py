"""Give each slide its label, patient and scale, from folders and tables."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from napari_jigsaw_mil.cohort.classes import class_key
from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.cohort.feature_file import read_notes
from napari_jigsaw_mil.cohort.matching import (
    Match,
    SlideIndex,
    listing,
    match_table,
    patient_in_name,
)
from napari_jigsaw_mil.cohort.tables import (
    PATIENT_HEADER,
    SLIDE_HEADER,
    Table,
    fold,
    header_key,
    is_missing,
    read_table,
)
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.settings import PLAUSIBLE_MPP, Evaluation, Labelling, flag

_MPP_HEADER = re.compile(r"(slide|scan)?(mpp|(microns?|[uμ]m)(per|/)(pixel|px))")
_LABEL_HEADER = re.compile(r"(label|target)s?")
_BOOKKEEPING = re.compile(
    r"split|fold|set|dataset|site|cent(er|re)|scanner|batch|notes?|comments?|index|unnamed:?\d*"
)


@dataclass(frozen=True)
class Member:
    """A slide of a cohort. ``label`` is text for classes and a number for regression."""

    source: Source
    label: str | float | None = None
    patient: str | None = None
    group: str | None = None
    split: str | None = None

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

    def read(self, match: Match, column: str, attribute: str, numeric: bool = False) -> None:
        """Copy a column to the members that the table has a value for."""
        same = class_key if attribute in {"label", "mpp"} else fold
        spellings: dict[str, str] = {}
        for number, member in enumerate(self.members):
            row = match.row_of(member.source, number, column, same, is_id=column == match.id_column)
            if row is None:
                continue
            cell = match.table.columns[column][row]
            if attribute == "mpp":
                self.members[number] = replace(
                    member, source=replace(member.source, mpp=_scale(match.table, column, row))
                )
            else:
                value: Any = (
                    match.table.number(column, row)
                    if numeric
                    else cell
                    if attribute == "label"
                    else spellings.setdefault(fold(cell), cell)
                )
                self.members[number] = replace(member, **{attribute: value})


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
    index = SlideIndex(sources)
    matches = [
        _join(result, path, index, labelling, last)
        for path, last in (
            (labelling.slide_table, labelling.labels is None),
            (labelling.labels, True),
        )
        if path
    ]
    for name in ("target", "id_column", "patient_column"):
        if getattr(labelling, name) and not matches:
            raise JigsawError(f"{flag(name)} names a column, so it needs a table: give --labels.")
    if labelling.patient_column:
        _holder(matches, labelling.patient_column)
    if labelling.points:
        result.members = _with_points(result.members, labelling.points, index)
    if evaluation is None:
        return result
    used = {labelling.patient_column, evaluation.group_column, evaluation.split_column}
    for attribute, wanted in (
        ("group", evaluation.group_column),
        ("split", evaluation.split_column),
    ):
        if wanted:
            result.read(*_holder(matches, wanted), attribute)
    numeric = evaluation.task == "regression"
    if labelling.target:
        match, result.target = _holder(matches, labelling.target)
    elif labelling.labels:
        match = matches[-1]
        result.target = _infer_target(
            match, {header_key(name) for name in used if name}, numeric, usual_target
        )
    if result.target:
        result.notes.append(f"Labels come from the column {result.target!r} of {match.table.name}.")
        result.read(match, result.target, "label", numeric)
    elif not numeric:
        result.members = [
            replace(m, label=label)
            for m, label in zip(result.members, _folder_labels(sources), strict=True)
        ]
    return result


def _join(
    result: Labelled, path: Path, index: SlideIndex, labelling: Labelling, is_main: bool
) -> Match:
    """Match one table to the slides, and take its patients and scales."""
    table = read_table(path, lambda cell: bool(index.find(cell)[1]))
    named = labelling.patient_column
    of_patients = (
        [c for c in table.columns if header_key(c) == header_key(named)]
        if named
        else table.named_like(PATIENT_HEADER)
    )
    known = {number: m.patient for number, m in enumerate(result.members) if m.patient}
    id_column = labelling.id_column if is_main or _has(table, labelling.id_column) else None
    if is_main and labelling.slide_table and labelling.labels and not _has(table, id_column):
        id_column = None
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
        result.read(match, column, "patient")
    for column in table.named_like(_MPP_HEADER)[:1]:
        result.notes.append(f"Slide scales come from the column {column!r}.")
        result.read(match, column, "mpp")
    return match


def _with_points(members: Sequence[Member], path: Path, index: SlideIndex) -> list[Member]:
    table = read_table(path, lambda cell: bool(index.find(cell)[1]))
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


def _has(table: Table, wanted: str | None) -> bool:
    return wanted is not None and header_key(wanted) in map(header_key, table.columns)


def _holder(matches: Sequence[Match], wanted: str) -> tuple[Match, str]:
    """Return the table that has a column, and the column's name there."""
    if not matches:
        raise JigsawError(f"The column {wanted!r} needs a table: give --labels.")
    match = next((m for m in reversed(matches) if _has(m.table, wanted)), matches[-1])
    return match, match.table.column(wanted)


def _scale(table: Table, column: str, row: int) -> float:
    mpp = table.number(column, row)
    if not PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]:
        raise JigsawError(
            f"{table.name}, row {table.lines[row]}: {mpp:g} µm/px is implausible for a scan."
        )
    return mpp


def _infer_target(match: Match, used: set[str], numeric: bool, usual: str | None) -> str | None:
    """Return the one column that could be the label, or None where the table has none."""
    table = match.table
    if usual and _has(table, usual):
        return table.column(usual)
    taken = {match.id_column}.union(
        *map(table.named_like, (SLIDE_HEADER, PATIENT_HEADER, _MPP_HEADER))
    )
    free = [name for name in table.columns if name not in taken and header_key(name) not in used]

    def plausible(name: str) -> bool:
        values = [class_key(cell) for cell in table.columns[name] if not is_missing(cell)]
        if numeric:
            return (
                len(set(values)) > 2
                and sum(not re.search(r"[a-df-z]", v) for v in values) > len(values) / 2
            )
        return 2 <= len(set(values)) <= min(20, len(values) / 2)

    counters = [[str(n + first) for n in range(len(table.lines))] for first in (0, 1)]
    row_numbers = [
        name for name in free if name.startswith("column ") and table.columns[name] in counters
    ]
    candidates = [
        n for n in free if not _BOOKKEEPING.fullmatch(header_key(n)) and n not in row_numbers
    ]
    if not candidates:
        return None
    for choice in (
        candidates,
        [n for n in table.named_like(_LABEL_HEADER) if not numeric or plausible(n)],
        list(filter(plausible, candidates)),
    ):
        if len(choice) == 1:
            return choice[0]
    raise JigsawError(
        f"Which column of {table.name} is the label? Give --target, one of: {', '.join(free)}."
    )


def _folder_labels(sources: Sequence[Source]) -> list[str | None]:
    """Take the first folder in which the slides' paths differ. Our feature files recall theirs."""
    folders = [source.folders for source in sources]
    if all(source.features and not source.slide for source in sources) and not all(folders):
        recalled = [read_notes(source.path).get("folders") for source in sources]
        folders = [
            tuple(r.split("/")) if r else own for r, own in zip(recalled, folders, strict=True)
        ]
    depth = len(os.path.commonprefix([parts for parts in folders if parts]))  # noqa: RUF071
    labels = [parts[depth] if len(parts) > depth else None for parts in folders]
    if {fold(label) for label in labels if label} & {"train", "training"} and all(
        len(p) > depth + 1 for p in folders if p
    ):
        raise JigsawError(
            "The sub-folders are a split, not classes. Give the training folder itself, or a "
            "table with --labels."
        )
    return labels
