"""The names of the columns that hold results, in every table."""

PREDICTION = "prediction"
SCORE = "score"


def probability_column(class_name: str) -> str:
    return f"prob_{class_name}"


def score_column(name: str) -> str:
    """Name the uncalibrated score of a slide for one of several classes, or a tile's score."""
    return f"{SCORE}_{name}"


def contribution_column(name: str) -> str:
    return f"contribution_{name}"
