"""The names of the columns that hold results, in every table."""

from collections.abc import Mapping
from typing import Any, NamedTuple

PREDICTION = "prediction"
SCORE = "score"
RISK = "risk"
RISK_GROUP = "risk_group"


def probability_column(class_name: str) -> str:
    return f"prob_{class_name}"


def score_column(name: str) -> str:
    """Name the uncalibrated score of a slide for one of several classes, or a tile's score."""
    return f"{SCORE}_{name}"


def contribution_column(name: str) -> str:
    return f"contribution_{name}"


def survival_column(horizon: float) -> str:
    return f"survival_{horizon:g}"


class Strength(NamedTuple):
    """The number that goes with a prediction."""

    value: float
    heading: str
    meaning: str


def strength_of(row: Mapping[str, Any]) -> Strength | None:
    """Return the number to show beside the prediction in a row of results, if it has one."""
    if RISK in row:
        return Strength(
            round(row[RISK], 2), "Risk", "The log hazard ratio against the median patient."
        )
    if (column := probability_column(str(row.get(PREDICTION)))) in row:
        return Strength(row[column], "Prob.", "The probability of the predicted class.")
    return None
