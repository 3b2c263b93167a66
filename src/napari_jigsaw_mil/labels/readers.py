"""The ways in which labels are written. A task names the reader of its own."""

from collections.abc import Sequence
from typing import Protocol

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.label_column import infer_class_column, infer_number_column
from napari_jigsaw_mil.labels.label_values import Label, Wanted, from_column, from_folders
from napari_jigsaw_mil.labels.matching import Match
from napari_jigsaw_mil.tables.table import Table

Column = tuple[Match, str]


class LabelReader(Protocol):
    def infer_column(self, table: Table, free: list[str], sources: Sequence[Source]) -> str | None:
        """Return the one of the ``free`` columns that could hold such labels."""

    def read(self, sources: Sequence[Source], column: Column | None, wanted: Wanted) -> list[Label]:
        """Return each slide's label, from a column if there is one."""


class ClassReader:
    """Names, in a column or as the slides' folders."""

    def infer_column(self, table: Table, free: list[str], sources: Sequence[Source]) -> str | None:
        has_folders = len({source.folders for source in sources}) > 1
        return infer_class_column(table, free, has_folders=has_folders)

    def read(self, sources: Sequence[Source], column: Column | None, wanted: Wanted) -> list[Label]:
        if column is None:
            return from_folders(sources, wanted)
        match, name = column
        cells = match.table.columns[name]
        return from_column(
            sources, match, name, wanted, lambda row, origin: wanted.label(cells[row], origin)
        )


class NumberReader:
    """Numbers, in a column."""

    def infer_column(self, table: Table, free: list[str], sources: Sequence[Source]) -> str | None:
        return infer_number_column(table, free)

    def read(self, sources: Sequence[Source], column: Column | None, wanted: Wanted) -> list[Label]:
        if wanted.names:
            raise JigsawError("--classes picks classes, and a regression has none. Leave it out.")
        if column is None:
            return [Label(None, "no table gives its value")] * len(sources)
        match, name = column

        def number(row: int, origin: str) -> Label:
            return Label(match.table.number(name, row), origin)

        return from_column(sources, match, name, wanted, number)
