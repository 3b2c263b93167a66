"""The labels, patients and scores of a cohort that a model is applied to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from napari_jigsaw_mil.cohort.bag import join_bags
from napari_jigsaw_mil.cohort.classes import class_numbers
from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.cohort.labels import Member, label_slides
from napari_jigsaw_mil.cohort.matching import listing
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.export.tables import result_columns
from napari_jigsaw_mil.pipeline.analysis import analyse_source
from napari_jigsaw_mil.pipeline.dataset import OWN_PATIENT
from napari_jigsaw_mil.pipeline.runs import FORMAT_VERSION
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Evaluation, Labelling, Predicting, Runtime
from napari_jigsaw_mil.training.metrics import Scored
from napari_jigsaw_mil.training.model import Model


def labelled_members(
    model: Model, sources: list[Source], labelling: Labelling, progress: Progress
) -> list[Member]:
    """Label the slides from a table, or from folders that are named as the model's classes."""
    evaluation = Evaluation(task="classification" if model.classes else "regression")
    labelled = label_slides(sources, labelling, evaluation, model.target)
    for note in labelled.notes:
        progress.note(note)
    labels = sorted({str(m.label) for m in labelled.members if m.label is not None})
    unknown = [
        label
        for label, n in zip(labels, class_numbers(labels, model.classes), strict=True)
        if n is None
    ]
    if not model.classes or not unknown:
        return labelled.members
    if labelled.target:
        raise JigsawError(
            f"The labels {listing(unknown)} of the column {labelled.target!r} are not classes of "
            f"the model ({', '.join(model.classes)}). Rename them, or give --target."
        )
    return [replace(member, label=None) for member in labelled.members]


def with_labels(
    table: pd.DataFrame, members: Sequence[Member], classes: Sequence[str]
) -> pd.DataFrame:
    """Add the patient and label columns, where any are known."""
    labels = [member.label for member in members]
    if any(member.patient for member in members):
        table.insert(
            len(table.columns) - 2, "patient_id", [member.patient_id for member in members]
        )
    if any(label is not None for label in labels):
        numbers = class_numbers(map(str, labels), classes)
        table.insert(
            len(table.columns) - 2,
            "label",
            [
                label if label is None or n is None else classes[n]
                for label, n in zip(labels, numbers, strict=True)
            ],
        )
    return table


def patient_table(
    model: Model,
    table: pd.DataFrame,
    members: Sequence[Member],
    runtime: Runtime,
    options: Predicting,
    progress: Progress,
) -> pd.DataFrame:
    """Average each patient's slides, or score them as one bag if the model was trained so."""
    rows = []
    values = [f"prob_{name}" for name in model.classes] or ["prediction"]
    for patient, slides in table.groupby(
        pd.Series([member.patient_id for member in members]), sort=False
    ):
        good = slides[slides["status"] == "ok"]
        row = {
            "patient_id": patient,
            "status": "ok" if len(good) else slides["status"].iloc[0],
            "prediction": None,
        }
        if len(good):
            outputs = good[values].to_numpy(float).mean(0)
            if model.patient_bags and len(good) > 1:
                bags = [
                    analyse_source(model, members[n].source, runtime, options, progress).bag
                    for n in good.index
                ]
                outputs = model.predict(join_bags(bags), progress).outputs
            row |= {
                name: column[0]
                for name, column in result_columns(
                    model.classes, outputs[None], model.calibration.decide(outputs[None])
                ).items()
            }
        if "label" in slides:
            row["label"] = (
                labels[0] if len(labels := slides["label"].dropna().unique()) == 1 else None
            )
        lost = len(slides) - len(good)
        rows.append(
            row
            | {
                "n_slides": len(good),
                "note": f"{lost} of {len(slides)} slides gave no result." if lost else "",
            }
        )
    columns = [
        "patient_id",
        "status",
        "prediction",
        *values[: len(model.classes)],
        *["label"] * ("label" in table),
        "n_slides",
        "note",
    ]
    return pd.DataFrame(rows, columns=columns)


def score_cohort(model: Model, table: pd.DataFrame) -> dict[str, Any] | None:
    if (
        "label" not in table
        or (rows := table[(table["status"] == "ok") & table["label"].notna()]).empty
    ):
        return None
    classes = model.classes
    targets, decisions = (
        (rows[c].map(classes.index) if classes else rows[c].astype(float)).to_numpy()
        for c in ("label", "prediction")
    )
    outputs = rows[[f"prob_{name}" for name in classes] or ["prediction"]].to_numpy(float)
    patients = rows["patient_id" if "patient_id" in rows else "slide_id"].to_numpy()
    scores = Scored(targets, outputs[None], decisions[None], patients).summary(seed=0)
    cautions = [] if "patient_id" in rows else [OWN_PATIENT]
    return scores | {
        "n_scored": len(rows),
        "n_not_scored": len(table) - len(rows),
        "classes": list(classes),
        "cautions": cautions,
        "format_version": FORMAT_VERSION,
    }
