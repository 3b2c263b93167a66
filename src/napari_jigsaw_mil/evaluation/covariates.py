"""Linear models of a patient's covariates, with or without the image's logits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.evaluation.calibration import Calibration
from napari_jigsaw_mil.inputs.discovery import Covariates
from napari_jigsaw_mil.labels.classes import class_key

Value = float | str | None
_FAR_STDS = 6


@dataclass(frozen=True)
class Covariate:
    """How one clinical column becomes numbers: standardised, or with a column per category.

    Each has its training mean taken off, so a value that is missing or new counts as average.
    """

    name: str
    categories: tuple[str, ...]
    means: tuple[float, ...]
    std: float = 1.0

    @classmethod
    def fit(cls, name: str, values: Sequence[Value], is_number: bool) -> Self:
        known = [value for value in values if value is not None]
        if is_number:
            numbers = np.array(known or [0], float)
            return cls(name, (), (float(numbers.mean()),), float(numbers.std()) or 1.0)
        names, counts = np.unique(np.array(known or [""], str), return_counts=True)
        return cls(name, tuple(names.tolist()), tuple((counts / counts.sum()).tolist()))

    def columns(self, value: Value) -> np.ndarray:
        if value is not None and not self.categories:
            return (float(value) - np.array(self.means)) / self.std
        is_it = np.array([class_key(name) == class_key(str(value)) for name in self.categories])
        return (
            is_it - self.means if value is not None and is_it.any() else np.zeros(len(self.means))
        )

    def checked(self, value: Value) -> Value:
        """Return a value that a user typed as it would come from a table."""
        if value is None or self.categories:
            return value if value is None else str(value)
        try:
            if math.isfinite(number := float(str(value).replace(",", "."))):
                return number
        except ValueError:
            pass
        raise JigsawError(f"The covariate {self.name} must be a number, not {value!r}.")

    def notes(self, value: Value) -> Iterator[str]:
        """Say where a value is not one that the model knows how to weigh."""
        if value is None:
            yield f"The covariate {self.name} is missing, and counts as average."
        elif self.categories and class_key(str(value)) not in map(class_key, self.categories):
            yield f"The model knows no {self.name} {value!r}, so it counts as average."
        elif not self.categories and abs(self.columns(value)[0]) > _FAR_STDS:
            yield f"The covariate {self.name} is far from its training values. Check its unit."


def fit_covariates(rows: Sequence[Covariates], train: np.ndarray) -> tuple[Covariate, ...]:
    """Fit to the rows numbered ``train``. The others only tell numbers from categories."""
    return tuple(
        Covariate.fit(
            name,
            [rows[number].get(name) for number in train],
            is_number=not any(isinstance(row.get(name), str) for row in rows),
        )
        for name in dict.fromkeys(name for row in rows for name in row)
    )


def design_matrix(covariates: Sequence[Covariate], rows: Sequence[Covariates]) -> np.ndarray:
    """Return (n, d) numbers for n rows of values."""
    return np.array([np.hstack([c.columns(row.get(c.name)) for c in covariates]) for row in rows])


@dataclass(frozen=True)
class Combination:
    """``image_weight · image logits + design @ weights + bias``, and that sum's calibration."""

    covariates: tuple[Covariate, ...]
    image_weight: float
    weights: list[list[float]]
    bias: list[float]
    calibration: Calibration

    def logits(self, image: np.ndarray, rows: Sequence[Covariates]) -> np.ndarray:
        """Return the uncalibrated (n, C) sum."""
        clinical = design_matrix(self.covariates, rows) @ self.weights
        return self.image_weight * image + clinical + self.bias

    def given(self, row: Covariates) -> Calibration:
        """Return the calibration of the image's logits for one patient, so that maps stay exact."""
        intercept = self.calibration.logits(self.logits(np.zeros(len(self.bias)), [row])[0])
        slope = self.calibration.slope * self.image_weight
        return replace(self.calibration, slope=slope, intercept=tuple(intercept.tolist()))

    @classmethod
    def mean(cls, repeats: Sequence[Self]) -> Self:
        """Average fits to the same patients."""
        calibrations = [one.calibration for one in repeats]
        return replace(
            repeats[0],
            image_weight=float(np.mean([one.image_weight for one in repeats])),
            weights=np.mean([one.weights for one in repeats], axis=0).tolist(),
            bias=np.mean([one.bias for one in repeats], axis=0).tolist(),
            calibration=calibrations[0].mean(calibrations),
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], calibration_type: type[Calibration]) -> Self:
        """Undo `dataclasses.asdict` and JSON."""
        covariates = tuple(
            Covariate(own["name"], tuple(own["categories"]), tuple(own["means"]), own["std"])
            for own in stored["covariates"]
        )
        return cls(
            covariates=covariates,
            image_weight=float(stored["image_weight"]),
            weights=stored["weights"],
            bias=stored["bias"],
            calibration=calibration_type.from_dict(stored["calibration"]),
        )
