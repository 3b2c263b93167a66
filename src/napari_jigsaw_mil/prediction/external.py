"""The labels, patients and scores of a cohort that a model is applied to."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.export.tables import (
    MIXED_LABELS,
    output_columns,
    patient_means,
    probability_columns,
    result_columns,
    scored_rows,
)
from napari_jigsaw_mil.features.bag import Bag, join_bags
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.classes import class_numbers
from napari_jigsaw_mil.labels.labelling import LabelledSlides, label_slides
from napari_jigsaw_mil.labels.matching import listing
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.runs.cohort import OWN_PATIENT, few_patients
from napari_jigsaw_mil.runs.run import FORMAT_VERSION
from napari_jigsaw_mil.settings import Evaluation, Labelling
from napari_jigsaw_mil.training.model import Model


def label_for_model(model: Model, sources: list[Source], labelling: Labelling) -> LabelledSlides:
    """Label the slides from a table, or from folders that are named as the model's classes."""
    evaluation = Evaluation(task="classification" if model.classes else "regression")
    labelled = label_slides(
        sources, labelling, evaluation, model.target, model_classes=model.classes
    )
    if not model.classes:
        return labelled
    labels = sorted({str(m.label) for m in labelled.sources if m.label is not None})
    numbers = dict(zip(labels, class_numbers(labels, model.classes), strict=True))
    names = {label: model.classes[n] for label, n in numbers.items() if n is not None}
    if unknown := [label for label in labels if label not in names]:
        if labelled.target:
            raise JigsawError(
                f"The labels {listing(unknown)} of the column {labelled.target!r} are not classes "
                f"of the model ({', '.join(model.classes)}). Rename them, leave them out with "
                "--classes, or give --target."
            )
        names = {}  # The folders are not classes.
    sources = [replace(m, label=m.label and names.get(str(m.label))) for m in labelled.sources]
    return replace(labelled, sources=sources)


def add_labels(table: pd.DataFrame, sources: Sequence[Source]) -> None:
    """Insert the patient and label columns, where any are known."""
    if any(source.patient for source in sources):
        patients = [source.patient_id for source in sources]
        table.insert(table.columns.get_loc("n_tiles"), "patient_id", patients)
    if any(source.label is not None for source in sources):
        labels = [source.label for source in sources]
        table.insert(table.columns.get_loc("n_tiles"), "label", labels)


def patient_table(
    model: Model,
    table: pd.DataFrame,
    sources: Sequence[Source],
    bag_of: Callable[[Source], Bag],
    progress: Progress,
) -> pd.DataFrame:
    """Average each patient's slides, or score them as one bag if the model was trained so."""
    slides = table.assign(patient_id=[source.patient_id for source in sources])
    patients = patient_means(slides, ["patient_id"], model.classes)
    outputs = patients[output_columns(model.classes)].to_numpy(copy=True)
    statuses, notes = [], []
    for number, (_, own) in enumerate(slides.groupby("patient_id", sort=False)):
        good = own.index[own["status"] == "ok"]
        mixed = patients["mixed"][number] and not model.patient_bags
        if model.patient_bags and len(good):
            outputs[number] = own.loc[good[0], output_columns(model.classes)]
        if model.patient_bags and len(good) > 1:
            bag = join_bags([bag_of(sources[row]) for row in good])
            outputs[number] = model.predict(bag, progress).outputs
        lost = len(own) - len(good)
        statuses.append("ok" if len(good) else own["status"].iloc[0])
        remarks = {MIXED_LABELS: mixed, f"{lost} of {len(own)} slides gave no result.": lost}
        notes.append(" ".join(text for text, holds in remarks.items() if holds))
    results = result_columns(model.classes, outputs, model.calibration.decide(outputs))
    patients = patients.assign(status=statuses, note=notes, **results)
    patients["prediction"] = patients["prediction"].mask(np.isnan(outputs[:, 0]))
    first = ["patient_id", "status", "prediction", *probability_columns(model.classes)]
    patients["in_training"] = (
        slides.groupby("patient_id", sort=False)["in_training"].any().to_numpy()
    )
    return patients.filter([*first, "label", "n_slides", "in_training", "note"])


def score_cohort(model: Model, table: pd.DataFrame, target: str | None) -> dict[str, Any] | None:
    """Return the metrics of the rows that have a result and a label, and are new to the model."""
    if "label" not in table:
        return None
    labelled = table[(table["status"] == "ok") & table["label"].notna()]
    rows = labelled[~labelled["in_training"]]
    if rows.empty:
        return None
    cautions = [] if "patient_id" in rows else [str(OWN_PATIENT)]
    if seen := len(labelled) - len(rows):
        cautions.append(
            f"{seen} of {len(labelled)} are left out of these figures, as the model was trained on "
            "them or on their patients. They are marked as in training."
        )
    patients = rows["patient_id" if "patient_id" in rows else "slide_id"].to_numpy()
    classes = rows["label"] if model.classes else np.zeros(len(rows))
    cautions += map(str, few_patients(pd.Series(patients).groupby(np.asarray(classes)).nunique()))
    return scored_rows(rows, model.classes, patients).summary(seed=0) | {
        "model": model.identifier,
        "target": target,
        "n_scored": len(rows),
        "n_not_scored": len(table) - len(rows),
        "n_in_training": seen,
        "classes": list(model.classes),
        "cautions": cautions,
        "format_version": FORMAT_VERSION,
    }
