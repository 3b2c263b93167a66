"""The work of ``train`` and ``compare``: cross-validate each model, and write its run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from napari_jigsaw_mil import files
from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.commands.check import Inputs
from napari_jigsaw_mil.commands.planning import architecture_for, check_plan, training_for
from napari_jigsaw_mil.encoders.encoder import starting_state
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import StrPath, digest
from napari_jigsaw_mil.inputs.discovery import take_inventory
from napari_jigsaw_mil.parallel.mapping import check_devices, map_parallel
from napari_jigsaw_mil.progress import Progress, Step
from napari_jigsaw_mil.runs.cohort import Cohort
from napari_jigsaw_mil.runs.load_cohort import label_for_training, make_cohort, with_features
from napari_jigsaw_mil.runs.results import Results
from napari_jigsaw_mil.runs.run import RUN_FILES, Run, versions
from napari_jigsaw_mil.runs.workspace import Workspace
from napari_jigsaw_mil.settings import Labelling, Runtime, Tiling, Training
from napari_jigsaw_mil.training.crossval import Experiment, fold_file, read_fold, train_fold
from napari_jigsaw_mil.training.store import BagStore
from napari_jigsaw_mil.verbs import Call


def output_folder(out: StrPath | None) -> Path:
    if out is None:
        raise JigsawError("Give a folder for the results with --out.")
    return Path(out).expanduser().absolute()


@contextmanager
def trained_runs(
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
        results = {
            name: validate(training_for(cohort, training, name), progress) for name in folders
        }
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
