"""CSV files, in which users' text stays text."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.evaluation.metrics import HeldOutPredictions

MIXED_LABELS = "The slides differ in label, so they are not averaged. See each slide's result."

_FORMULA = re.compile(r"\s*[=+\-@\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def inert(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def csv_text(table: pd.DataFrame) -> str:
    """Return a table as CSV, in which no text is a formula."""
    text = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: text[name].map(inert) for name in text})
    return safe.to_csv(index=False, lineterminator="\n")


def write_csv(table: pd.DataFrame, path: Path, *, overwrite: bool) -> None:
    """Write a table atomically, as UTF-8."""
    files.write(path, csv_text(table), overwrite=overwrite)


def probability_columns(classes: Sequence[str]) -> list[str]:
    """Return ``prob_<class>`` for each class."""
    return [f"prob_{name}" for name in classes]


def output_columns(classes: Sequence[str]) -> list[str]:
    """Return the columns that hold a model's outputs: the probabilities, or the number."""
    return probability_columns(classes) or ["prediction"]


def score_columns(classes: Sequence[str]) -> dict[str, int]:
    """Return the columns of uncalibrated scores, each with its class's number."""
    if len(classes) == 2:
        return {"score": 1}
    return {f"score_{name}": number for number, name in enumerate(classes)}


def result_columns(
    classes: Sequence[str], outputs: np.ndarray, decisions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return ``prediction`` and any probabilities, for (n, C) outputs."""
    decided = {"prediction": np.array(classes)[decisions]} if classes else {}
    return decided | dict(zip(output_columns(classes), outputs.T, strict=True))


def scored_rows(
    table: pd.DataFrame, classes: Sequence[str], patients: np.ndarray, repeats: int = 1
) -> HeldOutPredictions:
    """Undo `result_columns` for labelled rows, which come one repeat after another."""

    def numbers(column: str) -> np.ndarray:
        values = table[column].map(classes.index) if classes else table[column].astype(float)
        return values.to_numpy().reshape(repeats, -1)

    outputs = table[output_columns(classes)].to_numpy(float).reshape(repeats, len(patients), -1)
    # The probabilities of one model share one calibration, so they can rank its slides.
    scores = outputs.copy()
    for column, number in score_columns(classes).items():
        if column in table:
            scores[..., number] = table[column].to_numpy(float).reshape(repeats, -1)
    return HeldOutPredictions(numbers("label")[0], outputs, numbers("prediction"), patients, scores)


def patient_means(slides: pd.DataFrame, keys: list[str], classes: Sequence[str]) -> pd.DataFrame:
    """Average the results of the slides that share keys.

    Where their labels differ, ``mixed`` is true and there is neither a label nor a mean: benign
    slides would outvote a malignant one.
    """
    columns = output_columns(classes) + [name for name in score_columns(classes) if name in slides]
    grouped = slides.astype(dict.fromkeys(columns, float)).groupby(keys, sort=False)
    patients = grouped[columns].mean().assign(n_slides=grouped[columns[0]].count(), mixed=False)
    if "label" in slides:
        patients["mixed"] = grouped["label"].nunique() > 1
        patients["label"] = grouped["label"].first().mask(patients["mixed"])
        patients.loc[patients["mixed"], columns] = np.nan
    return patients.reset_index()
