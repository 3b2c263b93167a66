"""Format 1 of models and runs stored no task. It was a regression where there were no classes."""

from collections.abc import Mapping, Sequence
from typing import Any


def task_of(classes: Sequence[str]) -> dict[str, Any]:
    """Return the task as it is stored today."""
    return {"kind": "classification" if classes else "regression", "classes": classes}


def calibration_of(classes: Sequence[str], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a calibration as it is stored today. A regression's had a cutoff that did nothing."""
    return {name: value for name, value in stored.items() if classes or name != "cutoffs"}
