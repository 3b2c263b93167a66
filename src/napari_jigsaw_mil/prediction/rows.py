"""The result of each slide, and of each patient, in a batch of predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from napari_jigsaw_mil.evaluation.calibration import Calibration
from napari_jigsaw_mil.evaluation.patients import MIXED_LABELS, Patients
from napari_jigsaw_mil.features.bag import Bag, join_bags
from napari_jigsaw_mil.inputs.discovery import Covariates, Source
from napari_jigsaw_mil.labels.covariates import known
from napari_jigsaw_mil.prediction.analysis import SAME_SLIDE, Analysis
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.tasks.base import Label
from napari_jigsaw_mil.training.model import Model


@dataclass(kw_only=True)
class Result:
    """What a model says of a slide or a patient. ``outputs`` and ``raw`` are NaN for no result.

    ``calibration`` holds the ``covariates``, if any. ``details`` are further columns of its row.
    """

    name: str
    status: str
    outputs: np.ndarray
    raw: np.ndarray
    calibration: Calibration
    covariates: Covariates = field(default_factory=dict)
    note: str = ""
    in_training: bool = False
    label: Label | None = None
    patient: str | None = None
    details: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, analysis: Analysis) -> Self:
        prediction = analysis.prediction
        return cls(
            name=analysis.slide_id,
            status="ok",
            outputs=prediction.outputs,
            raw=prediction.raw,
            calibration=prediction.calibration,
            covariates=analysis.model.patient or {},
            note=" ".join(analysis.notes),
            in_training=SAME_SLIDE in analysis.notes,
            details={
                "uncertainty": prediction.uncertainty,
                "unlike_training": prediction.unfamiliar,
                "n_tiles": len(analysis.bag),
            },
        )

    @classmethod
    def missing(cls, model: Model, name: str, status: str, note: str) -> Self:
        outputs, raw = (np.full(n, np.nan) for n in (model.task.n_outputs, model.task.n_logits))
        details = {"uncertainty": np.nan, "unlike_training": np.nan, "n_tiles": 0}
        return cls(
            name=name,
            status=status,
            outputs=outputs,
            raw=raw,
            calibration=model.calibration,
            note=note,
            details=details,
        )

    @property
    def decision(self) -> int:
        return int(self.calibration.decide(self.outputs))

    def mark_in_training(self, reason: str) -> None:
        if not self.in_training:
            self.in_training, self.note = True, f"{self.note} {reason}".strip()


def slide_table(model: Model, slides: Sequence[Result]) -> pd.DataFrame:
    """Return a row per slide, with the same columns whatever failed."""
    table = _table(model, "slide_id", slides).assign(model=model.identifier)
    if any(slide.patient for slide in slides):
        table["patient_id"] = [slide.patient or slide.name for slide in slides]
    last = ["uncertainty", "unlike_training", "in_training", "patient_id", "label", "n_tiles"]
    return _ending_with(table, [*last, "model", "note"])


def slide_row(model: Model, slide: Result) -> dict[str, Any]:
    """Return the cells of one slide's row that are not empty."""
    return slide_table(model, [slide]).iloc[0].dropna().to_dict()


def patient_table(model: Model, patients: Sequence[Result]) -> pd.DataFrame:
    """Return a row per patient."""
    table = _table(model, "patient_id", patients)
    return _ending_with(table, ["label", "n_slides", "in_training", "note"])


def _table(model: Model, id_column: str, results: Sequence[Result]) -> pd.DataFrame:
    outputs = np.stack([result.outputs for result in results])
    columns = {
        id_column: [result.name for result in results],
        "status": [result.status for result in results],
        **model.task.result_columns(outputs, np.array([result.decision for result in results])),
        "in_training": [result.in_training for result in results],
        "note": [result.note for result in results],
        **{name: [result.details[name] for result in results] for name in results[0].details},
    }
    if any(result.label is not None for result in results):
        columns["label"] = [result.label for result in results]
    return pd.DataFrame(columns)


def _ending_with(table: pd.DataFrame, last: list[str]) -> pd.DataFrame:
    return table.filter([*(name for name in table if name not in last), *last])


def patient_results(
    model: Model,
    sources: Sequence[Source],
    slides: Sequence[Result],
    bag_of: Callable[[Source], Bag],
    progress: Progress,
) -> list[Result]:
    """Average each patient's slides, or score them as one bag if the model was trained so."""
    patients = Patients(sources, [slide.label for slide in slides])
    outputs = patients.mean(np.stack([slide.outputs for slide in slides]))
    raw = patients.mean(np.stack([slide.raw for slide in slides]))
    results = []
    for number, (name, own) in enumerate(patients.slides.items()):
        good = [slide for slide in own if slides[slide].status == "ok"]
        given = model.given(known(*(slides[slide].covariates for slide in good)))
        if model.patient_bags and len(good) > 1:
            pooled = given.predict(join_bags([bag_of(sources[slide]) for slide in good]), progress)
            outputs[number], raw[number] = pooled.outputs, pooled.raw
        elif model.patient_bags and good:
            outputs[number], raw[number] = slides[good[0]].outputs, slides[good[0]].raw
        notes = [MIXED_LABELS] if patients.mixed[number] and not model.patient_bags else []
        notes += given.covariate_notes() if good else []
        if len(good) < len(own):
            notes.append(f"{len(own) - len(good)} of {len(own)} slides gave no result.")
        result = Result(
            name=name,
            status="ok" if good else slides[own[0]].status,
            outputs=outputs[number],
            raw=raw[number],
            calibration=given.calibration,
            covariates=given.patient or {},
            note=" ".join(notes),
            in_training=any(slides[slide].in_training for slide in own),
            label=patients.common_labels[number],
            patient=sources[own[0]].patient,
            details={"n_slides": len(good)},
        )
        results.append(result)
    return results
