"""Work out where the labels are, when the user has not said."""

import re
from collections.abc import Iterable

from napari_jigsaw_mil.cohort.classes import class_key
from napari_jigsaw_mil.cohort.matching import Match
from napari_jigsaw_mil.cohort.tables import (
    MPP_HEADER,
    PATIENT_HEADER,
    SLIDE_HEADER,
    Table,
    header_key,
    is_missing,
)
from napari_jigsaw_mil.errors import JigsawError

_LABEL_HEADER = re.compile(r"(label|target)s?")
_BOOKKEEPING = re.compile(
    r"split|fold|set|dataset|site|cent(er|re)|scanner|batch|notes?|comments?|index|unnamed:?\d*"
)


def infer_target(
    match: Match, used: Iterable[str | None], numeric: bool, usual: str | None
) -> str | None:
    """Return the one column that could be the label, or None where the table has none."""
    table = match.table
    if usual and table.named(usual):
        return table.column(usual)
    taken = {match.id_column}.union(
        *map(table.named_like, (SLIDE_HEADER, PATIENT_HEADER, MPP_HEADER)),
        *map(table.named, filter(None, used)),
    )
    free = [name for name in table.columns if name not in taken]
    candidates = [name for name in free if not _is_bookkeeping(table, name)]
    if not candidates:
        return None
    plausible = [name for name in candidates if _could_be_labels(table.columns[name], numeric)]
    named = [name for name in table.named_like(_LABEL_HEADER) if not numeric or name in plausible]
    for choice in (candidates, named, plausible):
        if len(choice) == 1:
            return choice[0]
    raise JigsawError(
        f"Which column of {table.name} is the label? Give --target, one of: {', '.join(free)}."
    )


def _is_bookkeeping(table: Table, name: str) -> bool:
    if name.startswith("column "):  # Unnamed, as row numbers often are.
        rows = range(len(table.lines))
        return any(table.columns[name] == [str(first + n) for n in rows] for first in (0, 1))
    return bool(_BOOKKEEPING.fullmatch(header_key(name)))


def _could_be_labels(cells: list[str], numeric: bool) -> bool:
    values = [class_key(cell) for cell in cells if not is_missing(cell)]
    if not numeric:
        return 2 <= len(set(values)) <= min(20, len(values) / 2)
    numbers = sum(not re.search(r"[a-df-z]", value) for value in values)
    return len(set(values)) > 2 and numbers > len(values) / 2
