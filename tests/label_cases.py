"""Slides that exist by name alone, and tables for them."""

import openpyxl
import pytest

from napari_jigsaw_mil.errors import AmbiguousError
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.labelling import LabelSearch, label_slides
from napari_jigsaw_mil.settings import Evaluation, Labelling
from napari_jigsaw_mil.tasks.base import find_task


def write_text(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_book(path, sheets, hidden=(), merged=()):
    """Write sheets, each given as rows or as CSV text. Cells are merged on the first."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in (
            [line.split(",") for line in rows.splitlines()] if isinstance(rows, str) else rows
        ):
            sheet.append(row)
    for extent in merged:
        book.worksheets[0].merge_cells(extent)
    book.active = next(n for n, title in enumerate(sheets) if title not in hidden)
    book.save(path)
    return path


def join(folder, names, labels=None, slide_table=None, model=(None, None), **options):
    """Label the slides of some relative paths. Tables are paths, or their content."""
    for name, table in {"labels": labels, "slide_table": slide_table}.items():
        is_content = isinstance(table, str | bytes)
        options[name] = write_text(folder / f"{name}.csv", table) if is_content else table
    sources = [
        _source(folder, name) for name in (names.split() if isinstance(names, str) else names)
    ]
    labelling, evaluation = Labelling.pick(options), Evaluation.pick(options)
    return label_slides(
        sources, labelling, LabelSearch(find_task(evaluation.task).reader, evaluation, *model)
    )


def labels_of(*arguments, **options):
    return [source.label for source in join(*arguments, **options).sources]


def question(*arguments, **options):
    """Return the option and the choices that the user is asked about."""
    with pytest.raises(AmbiguousError) as asked:
        join(*arguments, **options)
    return asked.value.option, asked.value.choices


def _source(folder, name):
    folders = tuple(name.split("/")[:-1])
    if name.endswith(".h5"):
        return Source(name.removesuffix(".h5"), None, folder / name, folders)
    return Source(name, folder / f"{name}.svs", None, folders)
