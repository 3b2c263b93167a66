"""``compare``: several models on identical folds, and tests of their differences."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Unpack, overload

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.commands.check import Check, Inputs, print_check
from napari_jigsaw_mil.commands.training_job import output_folder, trained_runs
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.evaluation.comparison import compare_models
from napari_jigsaw_mil.export.comparison import comparison_pages, comparison_table
from napari_jigsaw_mil.export.tables import write_csv
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.keywords import CompareOptions
from napari_jigsaw_mil.options import split_names
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.runs.run import Run
from napari_jigsaw_mil.settings import Evaluation
from napari_jigsaw_mil.verbs import check_names


@dataclass(frozen=True)
class Comparison:
    """Each model's run, and a row per model, best first: as data and as Markdown."""

    runs: dict[str, Run]
    table: pd.DataFrame
    markdown: str

    def __repr__(self) -> str:
        return self.markdown

    def _repr_markdown_(self) -> str:
        return self.markdown


@overload
def compare(
    inputs: Inputs,
    out: StrPath | None,
    models: str | Sequence[str],
    *,
    check: Literal[True],
    progress: Progress | None = None,
    **options: Unpack[CompareOptions],
) -> Check: ...
@overload
def compare(
    inputs: Inputs,
    out: StrPath,
    models: str | Sequence[str],
    *,
    check: Literal[False] = False,
    progress: Progress | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison: ...
def compare(
    inputs: Inputs,
    out: StrPath | None,
    models: str | Sequence[str],
    *,
    check: bool = False,
    progress: Progress | None = None,
    **options: Unpack[CompareOptions],
) -> Comparison | Check:
    """Train several models on identical folds, and test their differences.

    Each model's run goes to ``out/<model>``, and the table to ``out/comparison.csv``. With its
    caption it is also in ``.md``, ``.html`` (to paste into Word) and ``.tex``.

    Parameters
    ----------
    models
        Two or more names, as a list or separated by commas.
    inputs, out, check, progress, **options
        As for `train`.

    Examples
    --------
    >>> import napari_jigsaw_mil as jm
    >>> options = {"labels": "sample_data/slides/labels.csv", "folds": 3}
    >>> result = jm.compare("sample_data/slides", "models", "jigsaw-sa,abmilp", **options)
    >>> sorted(result.table["model"])
    ['abmilp', 'jigsaw-sa']
    """
    check_names("compare", options)
    names = list(dict.fromkeys(split_names(models) if isinstance(models, str) else models))
    if unknown := [name for name in names if name not in MODELS]:
        raise JigsawError(f"--models takes {', '.join(MODELS)}, not {unknown[0]!r}.")
    if len(names) < 2:
        raise JigsawError("Give two or more different names to --models.")
    progress = progress or Progress()
    if check:
        return print_check(inputs, names, options, progress)
    folder = output_folder(out)
    tables = {kind: folder / f"comparison.{kind}" for kind in ("csv", "md", "html", "tex")}
    folders = {name: folder / name for name in names}
    with trained_runs(inputs, folder, folders, list(tables.values()), options, progress) as runs:
        held_out = {name: run.held_out for name, run in runs.items() if run.held_out}
        rows = compare_models(held_out, Evaluation.pick(options).seed)
        metrics = {name: run.metrics for name, run in runs.items()}
        table = comparison_table(rows, metrics)
        write_csv(table, tables["csv"], overwrite=True)
        pages = comparison_pages(rows, metrics, {name: run.record for name, run in runs.items()})
        for kind, page in pages.items():
            files.write(tables[kind], page, overwrite=True)
    return Comparison(runs, table, pages["md"])
