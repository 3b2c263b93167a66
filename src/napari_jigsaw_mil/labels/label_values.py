"""Read each slide's label from its column or its folder, and say where it came from."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.class_folders import folder_labels
from napari_jigsaw_mil.labels.classes import class_key
from napari_jigsaw_mil.labels.matching import BARCODE, Match
from napari_jigsaw_mil.tables.table import Table, is_unknown
from napari_jigsaw_mil.wording import listing

# TCGA's sample codes 10 to 19 stand for normal tissue.
_NORMAL_SAMPLE = re.compile(rf"{BARCODE.pattern}-1\d(?!\d)", re.IGNORECASE)
_UNDECIDED = re.compile(r"equivocal|indeterminate|inconclusive|uncertain|unclear|nd|p?[tnmg]x")


@dataclass(frozen=True)
class Label:
    """A slide's label and its origin. Without a value, ``origin`` says why there is none."""

    value: str | float | None
    origin: str


class Wanted:
    """Which labels count: those of ``--classes``, or else all but the words for "not known"."""

    def __init__(self, names: Sequence[str], model_classes: Collection[str]) -> None:
        self.names = names
        self.keys = set(map(class_key, names))
        self._of_model = set(map(class_key, model_classes))

    def is_unknown(self, text: str) -> bool:
        """Tell whether text means "not known", and was not made a class on purpose."""
        return is_unknown(text) and class_key(text) not in self.keys | self._of_model

    def label(self, text: str, origin: str) -> Label:
        """Return text as a label, if it is one of those wanted."""
        if self.keys and class_key(text) not in self.keys:
            return Label(None, f"not among --classes: {origin}")
        return Label(text, origin)

    def check_among(self, labels: Collection[str], where: str) -> None:
        """Refuse a name in ``--classes`` that is no label, as a misspelling would lose a class."""
        known = {*map(class_key, labels), *self._of_model} if labels else set()
        if absent := [name for name in self.names if class_key(name) not in known]:
            raise JigsawError(
                f"--classes names {absent[0]!r}, which is not among the labels of {where}: "
                f"{listing(sorted(labels), 20) or 'there are none'}."
            )


def from_folders(sources: Sequence[Source], wanted: Wanted) -> list[Label]:
    """Label slides by the folders that they lie in."""
    folders = folder_labels(sources)
    wanted.check_among({name for name in folders if name}, "the folders")

    def label(name: str | None) -> Label:
        if name is None:
            return Label(None, "in no class folder")
        if wanted.is_unknown(name):
            return Label(None, f"not known: folder {name!r}")
        return wanted.label(name, f"folder {name!r}")

    return [label(name) for name in folders]


def from_column(
    sources: Sequence[Source],
    match: Match,
    column: str,
    wanted: Wanted,
    read: Callable[[int, str], Label],
) -> list[Label]:
    """Label slides by a column of the table that they are matched to.

    ``read`` gives the label in a row, from its number and its place in words.
    """
    table, cells = match.table, match.table.columns[column]
    table.check_calculated(column)
    table.check_legible([*cells, column])  # A model would store them.
    texts = set(cells) - {""}
    wanted.check_among(texts, f"the column {column!r}")
    unknown = set(filter(wanted.is_unknown, texts))

    def label(number: int, source: Source) -> Label:
        if number not in match.rows:
            return Label(None, _why_unmatched(match, number))
        first = match.rows[number][0]
        if match.by_patient and _is_normal_sample(source.stem) > _is_normal_sample(
            match.ids[first]
        ):
            return Label(
                None, "a TCGA sample of normal tissue, which its patient's label is not about"
            )
        row = match.row_of(source, number, column, class_key, unknown.__contains__)
        origin = (
            f"column {column!r} of {table.name}, row {table.lines[first if row is None else row]}"
        )
        if row is None:
            return Label(
                None, f"{cells[first]!r} in {origin}" if cells[first] else f"nothing in {origin}"
            )
        return read(row, origin)

    return [label(number, source) for number, source in enumerate(sources)]


def encoding_note(table: Table, column: str | None) -> Iterator[str]:
    """Name an assumed encoding. Other columns may hold names, so they show a letter at most."""
    if not table.is_encoding_assumed:
        return
    shown = [*table.columns.get(column or "", []), *table.columns]
    letters = (c for cells in table.columns.values() for c in "".join(cells))
    sample = next((text for texts in (shown, letters) for text in texts if not text.isascii()), "")
    yield (
        f"{table.name} is not Unicode, and was read as Windows-1252"
        + (f", which gives {sample!r}" if sample else "")
        + ". If that is wrong, give --encoding."
    )


def undecided_note(labels: Sequence[Label]) -> Iterator[str]:
    """Point out labels that may be a class or the lack of a result."""
    texts = {label.value for label in labels if isinstance(label.value, str)}
    if undecided := sorted(text for text in texts if _UNDECIDED.fullmatch(class_key(text))):
        yield (
            f"{undecided[0]!r} counts as a class. To leave such slides out, name the other classes "
            "with --classes."
        )


def _is_normal_sample(name: str) -> bool:
    return bool(_NORMAL_SAMPLE.search(name))


def _why_unmatched(match: Match, number: int) -> str:
    if number in match.elsewhere:
        line = match.table.lines[match.elsewhere[number]]
        return f"{match.table.name}, row {line} names a slide of this name in another folder"
    return f"not in {match.table.name}"
