"""The grade of TCGA's gliomas, as ordered classes and as plain classes, on the same folds."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import cohen_kappa_score

import napari_jigsaw_mil as jm
from benchmarks.common import header, real_data, row


def figures(work: Path, task: str, seed: int) -> list[float]:
    """Return kappa, accuracy, balanced accuracy, and the slides that are two grades off."""
    data, out = real_data() / "tcga_glioma", work / f"glioma-{task}-{seed}"
    labels = data / "labels.csv"
    run = jm.train(
        data / "bags", out, labels=labels, target="grade", task=task, seed=seed, overwrite=True
    )
    table = pd.read_csv(out / "cv_predictions.csv")
    return [
        cohen_kappa_score(table["label"], table["prediction"], weights="quadratic"),
        run.metrics["accuracy"],
        run.metrics["balanced_accuracy"],
        ((table["label"] - table["prediction"]).abs() == 2).sum(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the runs")
    work = parser.parse_args().work
    header("Task | Weighted kappa | Accuracy | Balanced accuracy | Slides two grades off")
    for task in ("ordinal", "classification"):
        seeds = np.array([figures(work, task, seed) for seed in range(3)])
        row(task, *(f"{own.mean():.3f} ({own.min():.3f} to {own.max():.3f})" for own in seeds.T))


if __name__ == "__main__":
    main()
