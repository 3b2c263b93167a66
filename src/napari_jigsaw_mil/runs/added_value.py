"""What the image adds to the covariates, for ``metrics.json``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_jigsaw_mil.evaluation.covariates import design_matrix, fit_covariates
from napari_jigsaw_mil.evaluation.held_out import HeldOutPredictions, interval
from napari_jigsaw_mil.inputs.discovery import Covariates
from napari_jigsaw_mil.tasks.base import Task


def added_value(
    task: Task,
    *,
    both: HeldOutPredictions,
    clinical: HeldOutPredictions,
    image: HeldOutPredictions,
    rows: Sequence[Covariates],
    seed: int,
) -> dict[str, Any]:
    """Compare three records of the same bags, whose covariates are ``rows``."""
    values = [one.values()[task.headline] for one in (both, clinical)]
    gains = both.bootstrap(seed)[task.headline] - clinical.bootstrap(seed)[task.headline]
    gain = None if values[0] is None or values[1] is None else values[0] - values[1]
    return {
        "baselines": {"clinical": clinical.summary(seed), "image": image.summary(seed)},
        "gain": {"metric": task.headline, "value": gain, "interval": interval(gains)},
        "image_effects": _image_effects(task, image, rows),
    }


def _image_effects(
    task: Task, image: HeldOutPredictions, rows: Sequence[Covariates]
) -> list[dict[str, Any]]:
    """A patient's slides of one label are averaged, as they are not independent."""
    patients = np.unique(image.patients, return_inverse=True)[1]
    keys = np.column_stack([patients, image.targets])
    _, firsts, own, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True, axis=0
    )

    def mean(values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(firsts), values.shape[1]))
        np.add.at(sums, own.ravel(), values)
        return sums / counts[:, None]

    design = mean(design_matrix(fit_covariates(rows, np.arange(len(rows))), rows))
    targets, folds = image.targets[firsts], image.folds[0, firsts]
    effects = task.adjusted_effects(targets, mean(image.scores[0]), _independent(design), folds)
    undefined = {"value": None, "interval": None}
    return [{"title": title, **(effect or undefined)} for title, effect in effects.items()]


def _independent(design: np.ndarray) -> np.ndarray:
    """Return columns that span the same as those of the design, with none to spare."""
    axes, sizes, _ = np.linalg.svd(design - design.mean(0), full_matrices=False)
    return axes[:, sizes > 1e-8] * np.sqrt(len(design))
