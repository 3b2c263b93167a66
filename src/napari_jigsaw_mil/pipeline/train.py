"""``train`` and ``compare``: from labelled slides to cross-validated models."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.catalogue import MODELS, find_encoder
from napari_jigsaw_mil.devices import pick_device
from napari_jigsaw_mil.encoders.encoder import starting_state
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.export.comparison import comparison_pages, comparison_table
from napari_jigsaw_mil.export.tables import write_csv
from napari_jigsaw_mil.files import StrPath, digest
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.pipeline.dataset import Cohort
from napari_jigsaw_mil.pipeline.gathering import read_cohort, with_features
from napari_jigsaw_mil.pipeline.results import Results
from napari_jigsaw_mil.pipeline.runs import RUN_FILES, Run, versions
from napari_jigsaw_mil.pipeline.spreading import spread
from napari_jigsaw_mil.pipeline.workspace import Workspace
from napari_jigsaw_mil.progress import Progress, Step
from napari_jigsaw_mil.settings import Evaluation, Runtime, Tiling, Training
from napari_jigsaw_mil.training.comparison import compare_models
from napari_jigsaw_mil.training.crossval import Experiment, fold_file, read_fold, train_fold
from napari_jigsaw_mil.training.store import BagStore
from napari_jigsaw_mil.verbs import check_names, command_line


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


def train(
    inputs: StrPath | Iterable[StrPath],
    out: StrPath,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Run:
    """Cross-validate a model and save the ensemble of its folds. A stopped run resumes.

    Parameters
    ----------
    inputs
        A folder of slides, images or feature files: one sub-folder per class, unless ``labels``
        names a table.
    out
        The run's folder.
    progress
        Receives progress, notes and learning curves, and can cancel.
    **options
        The options of ``jigsaw-mil train``, such as ``model="sa-abmilp"``.

    Returns
    -------
    Run
        With ``metrics`` and ``model_path``.
    """
    check_names("train", options)
    folder, name = Path(out).expanduser().absolute(), Training.pick(options).model
    if MODELS[name].compare_only:
        raise JigsawError(f"{name} gives no maps and no model file, so it runs in `compare` only.")
    runs, workspace = _train_all(
        inputs, folder, {name: folder}, [], options, progress or Progress()
    )
    workspace.finish()
    return runs[name]


def compare(
    inputs: StrPath | Iterable[StrPath],
    out: StrPath,
    models: str | Sequence[str],
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Comparison:
    """Train several models on identical folds, and test their differences.

    Each model's run goes to ``out/<model>``, and the table to ``out/comparison.csv``. With its
    caption it is also in ``.md``, ``.html`` (to paste into Word) and ``.tex``.

    Parameters
    ----------
    models
        Two or more names, as a list or separated by commas.
    inputs, out, progress, **options
        As for `train`.
    """
    check_names("compare", options)
    folder = Path(out).expanduser().absolute()
    names = [name.strip() for name in (models.split(",") if isinstance(models, str) else models)]
    if unknown := [name for name in names if name not in MODELS]:
        raise JigsawError(f"--models takes {', '.join(MODELS)}, not {unknown[0]!r}.")
    if len(set(names)) < 2:
        raise JigsawError("Give two or more different names to --models.")
    tables = {kind: folder / f"comparison.{kind}" for kind in ("csv", "md", "html", "tex")}
    folders = {name: folder / name for name in names}
    others, progress = list(tables.values()), progress or Progress()
    runs, workspace = _train_all(inputs, folder, folders, others, options, progress)
    scored = {name: run.scored for name, run in runs.items() if run.scored}
    rows = compare_models(scored, Evaluation.pick(options).seed)
    metrics = {name: run.metrics for name, run in runs.items()}
    table = comparison_table(rows, metrics)
    write_csv(table, tables["csv"], overwrite=True)
    pages = comparison_pages(rows, metrics, runs[rows[0]["model"]].record)
    for kind, page in pages.items():
        files.write(tables[kind], page, overwrite=True)
    workspace.finish()
    return Comparison(runs, table, pages["md"])


def _train_all(
    inputs: StrPath | Iterable[StrPath],
    out: Path,
    folders: Mapping[str, Path],
    others: list[Path],
    options: Mapping[str, Any],
    progress: Progress,
) -> tuple[dict[str, Run], Workspace]:
    roots = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    runtime, tiling, training = Runtime.pick(options), Tiling.pick(options), Training.pick(options)
    cohort = read_cohort(roots, options)
    settings = [cohort.labelling, training, cohort.evaluation, tiling]
    workspace = Workspace(
        out, digest([m.source.path for m in cohort.members], list(folders), *map(asdict, settings))
    )
    outputs = [folder / name for folder in folders.values() for name in RUN_FILES]
    workspace.claim([*others, *outputs], overwrite=runtime.overwrite)
    _check_can_run(cohort, [replace(training, model=name) for name in folders], runtime)
    for note in [*cohort.notes, *cohort.count_lines()]:
        progress.note(note)
    cohort = with_features(cohort, tiling, runtime, progress)
    for caution in cohort.cautions():
        progress.note(caution)
    store = cohort.store(runtime.device)
    results = {
        name: _cross_validate(
            cohort, store, replace(training, model=name), workspace, runtime, progress
        )
        for name in folders
    }
    workspace.begin_writing()
    runs = {}
    for done, (name, folder) in enumerate(folders.items()):
        progress.step("Writing results", done, len(folders))
        if MODELS[name].compare_only:
            command = command_line("compare", roots, out, {"models": ",".join(folders), **options})
        else:
            command = command_line("train", roots, folder, {**options, "model": name})
        runs[name] = results[name].write(folder, command, runtime)
    progress.show(Step("Writing results", len(folders), len(folders)))
    return runs, workspace


def architecture_for(
    cohort: Cohort, training: Training, features: int, tiling: Tiling | None
) -> Architecture:
    """Return the network that settings ask for, sized for a cohort."""
    entry = tiling and find_encoder(tiling.encoder)
    encoder = tiling.encoder if tiling and entry and entry.trained else None
    shape = (features, len(cohort.classes) or 1, training.width)
    return Architecture(
        training.model, *shape, training.layout, training.pooling, encoder, training.instance_norm
    )


def _check_can_run(cohort: Cohort, trainings: Sequence[Training], runtime: Runtime) -> None:
    """Refuse a missing device, or a model that cannot do the task, before any slide is encoded."""
    if not runtime.scheduler:
        pick_device(runtime.device)
    for training in trainings:
        network = build_network(architecture_for(cohort, training, 8, None))
        if not (network.additive or cohort.classes):
            raise JigsawError(
                f"{training.model} counts votes for classes, so it cannot do regression."
            )


def _cross_validate(
    cohort: Cohort,
    store: BagStore,
    training: Training,
    workspace: Workspace,
    runtime: Runtime,
    progress: Progress,
) -> Results:
    targets, folds = cohort.targets, cohort.folds
    recipe = cohort.provenance().recipe
    architecture = architecture_for(
        cohort, training, cohort.stored[0].width, recipe.tiling if recipe else None
    )
    start = starting_state(architecture.encoder, runtime.weights) if architecture.encoder else None
    experiment = Experiment(
        store, targets, folds, architecture, training, cohort.evaluation, cohort.groups, start
    )
    data = (
        [stored.content for stored in cohort.stored],
        cohort.bags,
        targets.tolist(),
        folds.assignment.tolist(),
    )
    how = (runtime.weights, asdict(architecture), asdict(training), cohort.evaluation.seed)
    folder = workspace.folder / f"{training.model}-{digest(data, how, versions())}"
    jobs = [job for job in folds.jobs if not fold_file(folder, job).exists()]
    if finished := len(folds.jobs) - len(jobs):
        progress.note(
            f"Resuming {training.model}: {finished} of {len(folds.jobs)} folds were finished."
        )
    one = partial(train_fold, experiment, folder)
    list(spread(f"Folds of {training.model}", one, jobs, runtime, progress))
    return Results(cohort, experiment, [read_fold(experiment, folder, job) for job in folds.jobs])
