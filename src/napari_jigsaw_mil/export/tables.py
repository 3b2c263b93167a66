"""CSV files, in which users' text stays text."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.cohort.bag import Bag
from napari_jigsaw_mil.training.model import Prediction

_FORMULA = re.compile(r"\s*[=+\-@\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def inert(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if risky else value


def write_csv(table: pd.DataFrame, path: Path, *, overwrite: bool) -> None:
    """Write a table atomically, as UTF-8."""
    text = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: text[name].map(inert) for name in text})
    files.write(path, safe.to_csv(index=False, lineterminator="\n"), overwrite=overwrite)


def result_columns(
    classes: Sequence[str], outputs: np.ndarray, decisions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return ``prediction`` and ``prob_<class>`` columns for (n, C) outputs."""
    if not classes:
        return {"prediction": outputs[:, 0]}
    return {
        "prediction": np.array(classes)[decisions],
        **{f"prob_{name}": column for name, column in zip(classes, outputs.T, strict=True)},
    }


def tile_table(bag: Bag, prediction: Prediction) -> pd.DataFrame:
    """Return a row per tile: its place in level-0 pixels, attention, scores and contributions."""
    x, y = np.asarray(bag.coords).T
    columns = {"x": x, "y": y, "size": bag.tile_size, "attention": prediction.attention}
    for kind, values in (("score", prediction.scores), ("contribution", prediction.contributions)):
        columns |= {
            f"{kind}_{name}": column.astype(np.float32)
            for name, column in zip(prediction.columns, values.T, strict=True)
        }
    return pd.DataFrame(columns)
