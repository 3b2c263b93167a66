"""The labels and the metrics of a cohort that a model is applied to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.evaluation.calibration import Calibration
from napari_jigsaw_mil.evaluation.held_out import HeldOutPredictions
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.labelling import LabelledSlides, LabelSearch, label_slides
from napari_jigsaw_mil.prediction.rows import Result
from napari_jigsaw_mil.runs.added_value import added_value
from napari_jigsaw_mil.runs.cohort import OWN_PATIENT, few_patients, labels_of
from napari_jigsaw_mil.runs.run import FORMAT_VERSION
from napari_jigsaw_mil.settings import Labelling
from napari_jigsaw_mil.training.folds import TEST
from napari_jigsaw_mil.training.model import Model
from napari_jigsaw_mil.wording import listing


def covariate_kinds(model: Model) -> dict[str, bool]:
    """Tell of each of a model's covariates whether it is a number."""
    return {covariate.name: not covariate.categories for covariate in model.covariates}


def label_for_model(model: Model, sources: list[Source], labelling: Labelling) -> LabelledSlides:
    """Label the slides from a table, or from folders that are named as the model's classes."""
    search = LabelSearch(
        model.task.reader,
        model_target=model.target.name,
        model_classes=model.classes,
        model_columns=model.target.columns,
    )
    labelled = label_slides(sources, labelling, search, covariate_kinds(model))
    labels = sorted(set(labels_of(labelled.sources)))
    names = model.task.recognise(labels)
    if unknown := [label for label in labels if label not in names]:
        if labelled.target:
            raise JigsawError(
                f"The labels {listing(unknown)} of the column {labelled.target!r} are not classes "
                f"of the model ({', '.join(model.classes)}). Rename them, leave them out with "
                "--classes, or give --target."
            )
        names = {}  # The folders are not classes.
    renamed = [
        source if source.label is None else replace(source, label=names.get(source.label))
        for source in labelled.sources
    ]
    return replace(labelled, sources=renamed)


def score_cohort(
    model: Model, results: Sequence[Result], target: str | None
) -> dict[str, Any] | None:
    """Return the metrics of the results that have a label and are new to the model, if any are."""
    labelled = [result for result in results if result.status == "ok" and result.label is not None]
    new = [result for result in labelled if not result.in_training]
    if not new:
        return None
    held_out = _held_out(model, new, [result.calibration for result in new])
    cautions = [] if any(result.patient for result in results) else [str(OWN_PATIENT)]
    if seen := len(labelled) - len(new):
        cautions.append(
            f"{seen} of {len(labelled)} are left out of these figures, as the model was trained on "
            "them or on their patients. They are marked as in training."
        )
    cautions += map(str, few_patients(model.task, held_out.targets, held_out.patients))
    if model.covariates and (lacking := sum(not result.covariates for result in new)):
        cautions.append(
            f"{lacking} of {len(new)} have none of the model's covariates, and were scored by the "
            "image only."
        )
    return held_out.summary(seed=0) | {
        **_added_value(model, new, held_out),
        "model": model.identifier,
        "target": target,
        "n_scored": len(new),
        "n_not_scored": len(results) - len(new),
        "n_in_training": seen,
        **model.task.summary(),
        "cautions": cautions,
        "format_version": FORMAT_VERSION,
    }


def _added_value(
    model: Model, results: Sequence[Result], both: HeldOutPredictions
) -> dict[str, Any]:
    rows, clinical = [result.covariates for result in results], model.target.clinical
    if not (clinical and any(rows)):
        return {}
    return {"covariates": list(covariate_kinds(model))} | added_value(
        model.task,
        both=both,
        clinical=_held_out(model, results, list(map(clinical.given, rows))),
        image=_held_out(model, results, [model.target.calibration] * len(results)),
        rows=rows,
        seed=0,
    )


def _held_out(
    model: Model, results: Sequence[Result], calibrations: Sequence[Calibration]
) -> HeldOutPredictions:
    """One model scored them all, so its calibrated logits can rank the slides."""
    pairs = list(zip(calibrations, results, strict=True))
    logits = np.array([[own.logits(result.raw) for own, result in pairs]])
    outputs = np.array([[own.outputs(result.raw) for own, result in pairs]])
    decisions = [own.decide(row) for own, row in zip(calibrations, outputs[0], strict=True)]
    return HeldOutPredictions(
        task=model.task,
        targets=model.task.encode([r.label for r in results if r.label is not None]),
        patients=np.array([result.patient or result.name for result in results]),
        folds=np.full((1, len(results)), TEST),
        scores=model.task.scores(logits),
        outputs=outputs,
        decisions=np.array([decisions]),
    )
