"""``train`` and ``compare``: from labelled slides to cross-validated models."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Unpack, overload

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.commands.check import Check, Inputs, print_check
from napari_jigsaw_mil.commands.planning import architecture_for, check_plan
from napari_jigsaw_mil.encoders.encoder import starting_state
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.evaluation.comparison import compare_models
from napari_jigsaw_mil.export.comparison import comparison_pages, comparison_table
from napari_jigsaw_mil.export.tables import write_csv
from napari_jigsaw_mil.files import StrPath, digest
from napari_jigsaw_mil.inputs.discovery import take_inventory
from napari_jigsaw_mil.keywords import CompareOptions, TrainOptions
from napari_jigsaw_mil.options import split_names
from napari_jigsaw_mil.parallel.mapping import check_devices, map_parallel
from napari_jigsaw_mil.progress import Progress, Step
from napari_jigsaw_mil.runs.cohort import Cohort
from napari_jigsaw_mil.runs.load_cohort import label_for_training, make_cohort, with_features
from napari_jigsaw_mil.runs.results import Results
from napari_jigsaw_mil.runs.run import RUN_FILES, Run, versions
from napari_jigsaw_mil.runs.workspace import Workspace
from napari_jigsaw_mil.settings import Evaluation, Labelling, Runtime, Tiling, Training
from napari_jigsaw_mil.training.crossval import Experiment, fold_file, read_fold, train_fold
from napari_jigsaw_mil.training.store import BagStore
from napari_jigsaw_mil.verbs import Call, check_names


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
def train(
    inputs: Inputs,
    out: StrPath | None = None,
    *,
    check: Literal[True],
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> Check: ...
@overload
def train(
    inputs: Inputs,
    out: StrPath,
    *,
    check: Literal[False] = False,
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> Run: ...
def train(
    inputs: Inputs,
    out: StrPath | None = None,
    *,
    check: bool = False,
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> Run | Check:
    """Cross-validate a model and save the ensemble of its folds. A stopped run resumes.

    Parameters
    ----------
    inputs
        A folder of slides, images or feature files: one sub-folder per class, unless ``labels``
        names a table.
    out
        The run's folder.
    check
        Print what would become of each file, and the time needed. Nothing is trained or written.
    progress
        Receives progress, notes and learning curves, and can cancel.
    **options
        The options of ``jigsaw-mil train``, such as ``model="sa-abmilp"``.

    Returns
    -------
    Run
        With ``metrics`` and ``model_path``. With ``check``, a `Check` instead.

    Examples
    --------
    >>> import napari_jigsaw_mil as jm
    >>> run = jm.train("sample_data/slides", "run", labels="sample_data/slides/labels.csv")
    >>> run.metrics["classes"]
    ['normal', 'lesion']
    """
    check_names("train", options)
    name, progress = Training.pick(options).model, progress or Progress()
    if MODELS[name].compare_only:
        raise JigsawError(f"{name} gives no maps and no model file, so it runs in `compare` only.")
    if check:
        return print_check(inputs, [name], options, progress)
    folder = _folder(out)
    with _trained(inputs, folder, {name: folder}, [], options, progress) as runs:
        return runs[name]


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
    >>> result = jm.compare("sample_data/slides", "models", "jigsaw-cnn,abmilp", **options)
    >>> sorted(result.table["model"])
    ['abmilp', 'jigsaw-cnn']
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
    folder = _folder(out)
    tables = {kind: folder / f"comparison.{kind}" for kind in ("csv", "md", "html", "tex")}
    folders = {name: folder / name for name in names}
    with _trained(inputs, folder, folders, list(tables.values()), options, progress) as runs:
        held_out = {name: run.held_out for name, run in runs.items() if run.held_out}
        rows = compare_models(held_out, Evaluation.pick(options).seed)
        metrics = {name: run.metrics for name, run in runs.items()}
        table = comparison_table(rows, metrics)
        write_csv(table, tables["csv"], overwrite=True)
        pages = comparison_pages(rows, metrics, {name: run.record for name, run in runs.items()})
        for kind, page in pages.items():
            files.write(tables[kind], page, overwrite=True)
    return Comparison(runs, table, pages["md"])


def _folder(out: StrPath | None) -> Path:
    if out is None:
        raise JigsawError("Give a folder for the results with --out.")
    return Path(out).expanduser().absolute()


@contextmanager
def _trained(
    inputs: Inputs,
    out: Path,
    folders: Mapping[str, Path],
    others: list[Path],
    options: Mapping[str, Any],
    progress: Progress,
) -> Iterator[dict[str, Run]]:
    """Train and write each model's run. The folders stay claimed while ``others`` are written."""
    roots = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    runtime, tiling, training = Runtime.pick(options), Tiling.pick(options), Training.pick(options)
    inventory, labelling = take_inventory(roots), Labelling.pick(options)
    labelled = label_for_training(inventory, options)
    cohort = make_cohort(inventory, labelled, options)
    outputs = [*others, *(folder / name for folder in folders.values() for name in RUN_FILES)]
    files.refuse_inputs(outputs, [*labelling.tables, runtime.weights, *inventory.files()])
    check_devices(runtime, progress)
    check_plan(cohort, list(folders), options)
    settings = map(asdict, (labelling, training, cohort.evaluation, tiling))
    job = digest([source.path for source in cohort.sources], list(folders), *settings)
    workspace = Workspace(out, job)
    with workspace.claim(outputs, overwrite=runtime.overwrite):
        for note in [*cohort.notes, *cohort.count_lines()]:
            progress.note(note)
        cohort = with_features(cohort, tiling, runtime, progress)
        for caution in cohort.cautions():
            progress.note(str(caution))
        validate = partial(
            _cross_validate, cohort, cohort.store(runtime.device), workspace, runtime
        )
        results = {name: validate(replace(training, model=name), progress) for name in folders}
        workspace.begin_writing()
        runs = {}
        for done, (name, folder) in enumerate(folders.items()):
            progress.step("Writing results", done, len(folders))
            if MODELS[name].compare_only:
                call = Call("compare", roots, out, {"models": ",".join(folders), **options})
            else:
                acting = {k: v for k, v in options.items() if k not in results[name].idle_options}
                call = Call("train", roots, folder, {**acting, "model": name})
            runs[name] = results[name].write(folder, call, runtime)
        progress.show(Step("Writing results", len(folders), len(folders)))
        yield runs


def _cross_validate(
    cohort: Cohort,
    store: BagStore,
    workspace: Workspace,
    runtime: Runtime,
    training: Training,
    progress: Progress,
) -> Results:
    targets, folds = cohort.targets, cohort.folds
    recipe = cohort.provenance().recipe
    architecture = architecture_for(
        cohort, training, cohort.stored[0].width, recipe.tiling if recipe else None
    )
    start = starting_state(architecture.encoder, runtime.weights) if architecture.encoder else None
    experiment = Experiment(
        store=store,
        task=cohort.task,
        targets=targets,
        folds=folds,
        architecture=architecture,
        training=training,
        evaluation=cohort.evaluation,
        groups=cohort.groups,
        starting_encoder=start,
    )
    data = (
        [stored.content for stored in cohort.stored],
        cohort.bags,
        targets.tolist(),
        folds.assignment.tolist(),
    )
    how = (
        cohort.task.to_dict(),
        runtime.weights,
        asdict(architecture),
        asdict(training),
        cohort.evaluation.seed,
    )
    folder = workspace.folder / f"{training.model}-{digest(data, how, versions())}"
    jobs = [job for job in folds.jobs if not fold_file(folder, job).exists()]
    if finished := len(folds.jobs) - len(jobs):
        progress.note(
            f"Resuming {training.model}: {finished} of {len(folds.jobs)} folds were finished."
        )
    one = partial(train_fold, experiment, folder)
    list(map_parallel(f"Folds of {training.model}", one, jobs, runtime, progress))
    return Results(cohort, experiment, [read_fold(experiment, folder, job) for job in folds.jobs])
