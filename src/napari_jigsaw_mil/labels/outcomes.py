"""Survival outcomes: a time, and whether it ended in the event.

As a label, an outcome is its time, with a plus sign where it is censored: ``144`` or ``1939+``.
"""

import difflib
import re
from collections.abc import Sequence

from napari_jigsaw_mil.errors import AmbiguousError, JigsawError
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.classes import class_key
from napari_jigsaw_mil.labels.label_values import Label, Wanted, from_column
from napari_jigsaw_mil.labels.matching import Column, Match
from napari_jigsaw_mil.tables.headers import EVENT_HEADER, TIME_HEADER
from napari_jigsaw_mil.tables.table import Table, header_key, is_unknown
from napari_jigsaw_mil.wording import listing

_ANSWERS = {
    **dict.fromkeys(("1", "yes", "y", "true", "t"), True),
    **dict.fromkeys(("0", "no", "n", "false", "f"), False),
}
# These say by themselves whether the event happened, in whichever kind of column.
_STATES = {
    **dict.fromkeys(("dead", "deceased", "died", "death", "event", "uncensored"), True),
    **dict.fromkeys(("progression", "progressed", "recurred", "recurred/progressed"), True),
    **dict.fromkeys(("recurrence", "relapse", "relapsed"), True),
    **dict.fromkeys(("alive", "living", "censored", "no event"), False),
    **dict.fromkeys(("diseasefree", "disease free", "progressionfree", "progression free"), False),
}


def time_unit(column: str) -> str:
    """Return the unit that a column's name gives, such as ``days``, or else empty text."""
    found = re.findall("day|week|month|year", column.casefold())
    return f"{found[-1]}s" if found else ""


def refuse_other_unit(column: str, of_model: str) -> None:
    """Refuse times whose column names another unit than that which a model was trained on."""
    own, needed = time_unit(column), time_unit(of_model)
    if own and needed and own != needed:
        raise JigsawError(
            f"The column {column!r} seems to be in {own}, but the model was trained on {needed}. "
            f"Give --time a column in {needed}."
        )


def outcome_label(time: float, event: bool) -> str:
    return f"{time:.12g}{'' if event else '+'}"


def time_and_event(label: str) -> tuple[float, bool]:
    """Undo `outcome_label`."""
    return float(label.removesuffix("+")), not label.endswith("+")


def read_outcomes(
    sources: Sequence[Source], time: Column, status: Column, *, is_censoring: bool
) -> list[Label]:
    """Return each slide's outcome. One that lacks its time or its status has none."""
    if time == status:
        raise JigsawError(f"--time and the event are both the column {time[1]!r}. Name two.")
    times, events = _times(sources, *time), _events(sources, *status, is_censoring)
    labels = [
        Label(None, (when if when.value is None else event).origin)
        if when.value is None or event.value is None
        else Label(outcome_label(float(when.value), bool(event.value)), when.origin)
        for when, event in zip(times, events, strict=True)
    ]
    _refuse_two_outcomes(sources, labels)
    return labels


def _times(sources: Sequence[Source], match: Match, column: str) -> list[Label]:
    table, negative = match.table, {}

    def read(row: int, origin: str) -> Label:
        if (time := table.number(column, row)) < 0:
            negative[row] = f"{time:g} in row {table.lines[row]}"
        return Label(abs(time), origin)

    labels = from_column(sources, match, column, Wanted((), ()), read)
    if negative:
        found = listing([negative[row] for row in sorted(negative)], 10)
        raise JigsawError(
            f"{table.name} has negative times in {column!r}: {found}. Correct them, or leave them "
            "empty."
        )
    return labels


def _events(
    sources: Sequence[Source], match: Match, column: str, is_censoring: bool
) -> list[Label]:
    table = match.table

    def read(row: int, origin: str) -> Label:
        cell = table.columns[column][row]
        if (happened := _happened(cell, is_censoring)) is None:
            one = "was not seen" if is_censoring else "happened"
            raise JigsawError(
                f"{table.name}, row {table.lines[row]}: {column} is {cell!r}. Write 1 or yes where "
                f"the event {one} and otherwise 0 or no, or write dead and alive."
            )
        return Label(float(happened), origin)

    return from_column(sources, match, column, Wanted((), ()), read)


def _happened(cell: str, is_censoring: bool) -> bool | None:
    """Read ``1``, ``dead`` or ``1:DECEASED``. None is for other text, and for a contradiction."""
    parts = [class_key(part) for part in cell.split(":", 1)]
    readings = {_STATES[part] for part in parts if part in _STATES}
    if parts[0] in _ANSWERS:
        readings.add(_ANSWERS[parts[0]] != is_censoring)
    elif len(parts) > 1:
        return None
    return readings.pop() if len(readings) == 1 else None


def _refuse_two_outcomes(sources: Sequence[Source], labels: Sequence[Label]) -> None:
    firsts: dict[str, Label] = {}
    for source, label in zip(sources, labels, strict=True):
        if label.value is None:
            continue
        if (first := firsts.setdefault(source.patient_id, label)).value != label.value:
            raise JigsawError(
                f"The patient {source.patient_id} has two outcomes: {_in_words(first)} and "
                f"{_in_words(label)}. Keep one."
            )


def _in_words(label: Label) -> str:
    time, event = time_and_event(str(label.value))
    return f"{'an event' if event else 'censored'} at {time:g} ({label.origin})"


def ask_event(table: Table, free: list[str]) -> AmbiguousError:
    """Return the question of which column tells events from censored times."""
    return AmbiguousError(
        f"Which column of {table.name} says whether the event happened? Give --event, one of: "
        f"{', '.join(free)}. If 1 means that it was not seen, give that column as --censored.",
        "event",
        free,
    )


def refuse_censored_time(match: Match, column: str) -> None:
    """Refuse to take a time as a plain number, where the table says that some are censored."""
    table = match.table
    if not TIME_HEADER.fullmatch(header_key(column)):
        return
    found = [name for name in table.named_like(EVENT_HEADER) if _is_status(table.columns[name])]
    if found:
        status = difflib.get_close_matches(column, found, 1, cutoff=0)[0]
        option = "--censored" if re.search("cens", header_key(status)) else "--event"
        raise JigsawError(
            f"{column!r} looks like a survival time, with {status!r} beside it. A regression would "
            f"take censored times for events: use --task survival with --time {column} and "
            f"{option} {status}. If the two are unrelated, rename either column."
        )


def _is_status(cells: list[str]) -> bool:
    return {_happened(cell, False) for cell in set(cells) if not is_unknown(cell)} == {True, False}
