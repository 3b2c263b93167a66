"""Work out which column holds the labels, when the user has not said."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from napari_jigsaw_mil.errors import AmbiguousError
from napari_jigsaw_mil.labels.classes import MAX_CLASSES, class_key
from napari_jigsaw_mil.labels.id_column import is_row_counter
from napari_jigsaw_mil.labels.matching import Match
from napari_jigsaw_mil.labels.patients import patient_columns
from napari_jigsaw_mil.tables.headers import (
    BOOKKEEPING_HEADER,
    COVARIATE_HEADER,
    LABEL_HEADER,
    MPP_HEADER,
    SLIDE_HEADER,
)
from napari_jigsaw_mil.tables.table import Table, header_key, is_unknown
from napari_jigsaw_mil.tables.workbooks import UNCALCULATED

# Any column could hold these, so finding them there says nothing.
_ANSWERS = re.compile(
    r"-?\d+|[-+]|yes|no|y|n|true|false|(pos|neg)(itive|ative)?|low|high|absent|present"
)
_WITHOUT_LABELS = "If the table holds no labels, give it as --slide-table."


def free_columns(match: Match, used: Collection[str]) -> list[str]:
    """Return the columns that do not name slides, patients or scales, and have no other use."""
    table = match.table
    taken = {match.id_column, *patient_columns(table, None)}.union(
        *map(table.named_like, (SLIDE_HEADER, MPP_HEADER)), *map(table.named, used)
    )
    return [name for name in table.columns if name not in taken]


def infer_class_column(table: Table, free: list[str], *, has_folders: bool) -> str | None:
    """Return the one column that could hold the classes, or None where the table has none."""
    candidates = _candidates(table, free)
    if len(named := _named_as_label(candidates)) == 1:
        return named[0]
    if not candidates or (len(candidates) == 1 and not has_folders):
        return candidates[0] if candidates else None
    values = _values_by_column(table, candidates, free)
    possible = [name for name in candidates if _could_be_classes(values[name])]
    if len(possible) == 1 and not COVARIATE_HEADER.fullmatch(header_key(possible[0])):
        own = values[possible[0]]
        if len(candidates) == 1 or len(own) <= min(20, own.total() / 2):
            return possible[0]
    raise _ask(table, free, _WITHOUT_LABELS if has_folders else "")


def infer_number_column(table: Table, free: list[str]) -> str | None:
    """Return the one column that could hold the numbers, or None where the table has none."""
    candidates = _candidates(table, free)
    if len(candidates) < 2:
        return candidates[0] if candidates else None
    values = _values_by_column(table, candidates, free)
    possible = [name for name in candidates if _are_measures(values[name])]
    if len(named := _named_as_label(candidates)) == 1 and named[0] in possible:
        return named[0]
    if len(possible) == 1:
        return possible[0]
    raise _ask(table, free)


def _named_as_label(names: list[str]) -> list[str]:
    return [name for name in names if LABEL_HEADER.fullmatch(header_key(name))]


def _values_by_column(table: Table, names: list[str], free: list[str]) -> dict[str, Counter[str]]:
    if any(UNCALCULATED in table.columns[name] for name in names):
        raise _ask(table, free)  # There is no telling what such a column holds.
    return {name: _values(table.columns[name]) for name in names}


def target_for_model(
    table: Table, free: list[str], target: str | None, classes: Sequence[str], kept: Collection[str]
) -> str | None:
    """Return the column to score a model against, in a table that lacks the model's own.

    A model of class folders has none of its own. ``kept`` holds the keys of ``--classes``.
    """
    if not (candidates := _candidates(table, free)):
        return None
    if target:
        raise _ask(
            table, free, f"The model predicts {target!r}, which is not there. {_WITHOUT_LABELS}"
        )
    keys = set(map(class_key, classes))
    fitting = _named_as_label(candidates)
    if not fitting and not all(map(_ANSWERS.fullmatch, keys)):
        for name in candidates:
            values = {key for key in _values(table.columns[name]) if not kept or key in kept}
            fitting += [name] if values and values <= keys else []
    if len(fitting) == 1:
        return fitting[0]
    raise _ask(table, free, f"The model's classes are {', '.join(classes)}. {_WITHOUT_LABELS}")


def ask_time(table: Table, free: list[str], usual: str | None, *, is_needed: bool) -> None:
    """Ask for the column of times, unless a model is given a table that has nothing to score."""
    if usual and not (is_needed or _candidates(table, free)):
        return
    advice = (
        f" The model predicts {usual!r}, which is not there. {_WITHOUT_LABELS}" if usual else ""
    )
    raise AmbiguousError(
        f"Which column of {table.name} is the time to the event or the last contact? Give --time, "
        f"one of: {', '.join(free)}.{advice}",
        "time",
        free,
    )


def _candidates(table: Table, free: list[str]) -> list[str]:
    return [
        name
        for name in free
        if not (BOOKKEEPING_HEADER.fullmatch(header_key(name)) or is_row_counter(table, name))
    ]


def _ask(table: Table, free: list[str], advice: str = "") -> AmbiguousError:
    question = (
        f"Which column of {table.name} is the label? Give --target, one of: {', '.join(free)}."
    )
    return AmbiguousError(f"{question} {advice}".strip(), "target", free)


def _values(cells: list[str]) -> Counter[str]:
    values: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        if not is_unknown(cell):
            values[class_key(cell)] += count
    return values


def _are_numbers(values: Counter[str]) -> bool:
    numbers = sum(count for value, count in values.items() if not re.search(r"[^\W\de]", value))
    return numbers > values.total() / 2


def _are_measures(values: Counter[str]) -> bool:
    return len(values) > 2 and _are_numbers(values)


def _could_be_classes(values: Counter[str]) -> bool:
    """Tell classes from measurements, ids and free text, which seldom repeat."""
    most = 20 if _are_numbers(values) else MAX_CLASSES
    return 2 <= len(values) <= min(most, max(2, 0.75 * values.total()))
