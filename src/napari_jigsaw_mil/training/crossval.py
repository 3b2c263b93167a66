"""Train each fold, then score and assemble the folds. No fold's test bags shape its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from napari_jigsaw_mil.evaluation.calibration import Calibration
from napari_jigsaw_mil.evaluation.held_out import HeldOutPredictions
from napari_jigsaw_mil.evaluation.novelty import Novelty
from napari_jigsaw_mil.models.base import Architecture, Network
from napari_jigsaw_mil.progress import Epoch, Progress
from napari_jigsaw_mil.settings import Evaluation, Training
from napari_jigsaw_mil.tasks.base import Task
from napari_jigsaw_mil.training.fit import FoldData, evaluate, fit
from napari_jigsaw_mil.training.folds import TEST, Folds, inner_split
from napari_jigsaw_mil.training.model import combine_folds
from napari_jigsaw_mil.training.model_file import (
    read_tensors,
    restore_network,
    under,
    write_tensors,
)
from napari_jigsaw_mil.training.store import BagStore


@dataclass(frozen=True)
class Experiment:
    """One model to be cross-validated on one cohort."""

    store: BagStore
    task: Task
    targets: np.ndarray
    folds: Folds
    architecture: Architecture
    training: Training
    evaluation: Evaluation
    groups: np.ndarray
    starting_encoder: dict[str, torch.Tensor] | None = None


@dataclass(frozen=True)
class FoldResult:
    """A fold's network, and what it says of ``bags``: its own test bags and any `TEST` set.

    ``top_tiles`` gives, for each bag and class, the tile that contributes most.
    """

    network: Network
    bags: np.ndarray
    logits: np.ndarray
    top_tiles: np.ndarray
    curve: list[Epoch]


_ARRAYS = ("bags", "logits", "top_tiles")


def fold_file(folder: Path, job: tuple[int, int]) -> Path:
    """Return where a finished (repeat, fold) is kept."""
    return folder / f"repeat{job[0]}-fold{job[1]}.safetensors"


def train_fold(
    experiment: Experiment, folder: Path, job: tuple[int, int], progress: Progress
) -> tuple[int, int]:
    """Train one (repeat, fold) and store it. Its seed is its own, so order does not matter."""
    train, test = experiment.folds.split(*job)
    seed, stopping = experiment.evaluation.seed, None
    if experiment.training.patience:
        train, stopping = inner_split(
            experiment.task, train, experiment.targets, experiment.groups, (seed, job[1])
        )
    data = FoldData(
        store=experiment.store,
        task=experiment.task,
        targets=experiment.targets,
        train=train,
        held_out=test,
        job=job,
        seed=seed,
        stopping=stopping,
        starting_encoder=experiment.starting_encoder,
    )
    network, curve = fit(experiment.architecture, data, experiment.training, progress)
    bags = np.concatenate([test, np.flatnonzero(experiment.folds.assignment[0] == TEST)])
    arrays = (torch.from_numpy(bags), *evaluate(network, experiment.store, bags, progress))
    tensors = {f"network.{name}": value for name, value in network.state_dict().items()}
    write_tensors(
        fold_file(folder, job),
        tensors | dict(zip(_ARRAYS, arrays, strict=True)),
        {"curve": [vars(epoch) for epoch in curve]},
    )
    return job


def read_fold(experiment: Experiment, folder: Path, job: tuple[int, int]) -> FoldResult:
    """Read what `train_fold` stored."""
    tensors, stored = read_tensors(fold_file(folder, job))
    network = restore_network(experiment.architecture, under("network.", tensors))
    bags, logits, tiles = (tensors[name].numpy() for name in _ARRAYS)
    return FoldResult(network, bags, logits, tiles, [Epoch(**epoch) for epoch in stored["curve"]])


@dataclass(frozen=True)
class Assessment:
    """Every bag's held-out result, the model's calibration, and that of each fold.

    ``logits`` are (R, n, C), before calibration.
    """

    held_out: HeldOutPredictions
    logits: np.ndarray
    calibration: Calibration
    fold_calibrations: list[Calibration]


def assess(
    experiment: Experiment, results: Sequence[FoldResult], patients: np.ndarray
) -> Assessment:
    """Calibrate each fold on the other folds' predictions, and a `TEST` set on all of them."""
    task, targets, assignment = experiment.task, experiment.targets, experiment.folds.assignment
    additive, inner = results[0].network.additive, assignment[0] != TEST
    calibrate = partial(task.calibrate, evaluation=experiment.evaluation, additive=additive)
    logits = np.zeros((*assignment.shape, task.n_logits))
    for (repeat, _), result in zip(experiment.folds.jobs, results, strict=True):
        logits[repeat, result.bags] = result.logits
    outputs = np.zeros((*assignment.shape, task.n_outputs))
    decisions, used = np.zeros(assignment.shape, int), []
    for repeat, fold in experiment.folds.jobs:
        others, own = experiment.folds.split(repeat, fold)
        used.append(calibration := calibrate(logits[repeat, others], targets[others]))
        outputs[repeat, own] = calibration.outputs(logits[repeat, own])
        decisions[repeat, own] = calibration.decide(outputs[repeat, own])
    final = task.calibration_type.mean([calibrate(row[inner], targets[inner]) for row in logits])
    if not inner.all():
        folds = np.stack([result.logits[~inner[result.bags]] for result in results])
        logits[:, ~inner] = combine_folds(folds, additive)
        outputs[:, ~inner] = final.outputs(logits[:, ~inner])
        decisions[:, ~inner] = final.decide(outputs[:, ~inner])
    held_out = HeldOutPredictions(
        task=task,
        targets=targets,
        patients=patients,
        folds=assignment,
        scores=task.scores(logits),
        outputs=outputs,
        decisions=decisions,
    )
    return Assessment(held_out, logits, final, used)


def fit_novelty(store: BagStore, folds: Folds) -> Novelty:
    """Fit to the training bags, with a limit from the distances of held-out ones."""
    means = np.stack([summary.mean for summary in store.summaries])

    def fitted(bags: np.ndarray) -> Novelty:
        return Novelty.fit(means[bags], store.statistics(bags)[1])

    splits = [folds.split(*job) for job in folds.jobs if job[0] == 0]
    held_out = np.concatenate([fitted(train).distance(means[test]) for train, test in splits])
    return fitted(np.flatnonzero(folds.assignment[0] != TEST)).limited_by(held_out)
