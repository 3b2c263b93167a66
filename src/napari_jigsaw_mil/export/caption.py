"""The caption of a comparison: all that a reader needs to judge its figures."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from napari_jigsaw_mil.training.metrics import RESAMPLES


def caption(
    metrics: Mapping[str, Any], record: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]
) -> str:
    """Describe the cohort, the design and the statistics, from the run of the first model."""
    sentences = [
        *_cohort(metrics, record),
        *_design(metrics, record["settings"]),
        *_statistics(metrics, rows),
        *_models([row["model"] for row in rows]),
        *(re.sub(r": give --.*", ".", caution) for caution in metrics["cautions"]),
    ]
    return " ".join(sentences)


def _cohort(metrics: Mapping[str, Any], record: Mapping[str, Any]) -> Iterator[str]:
    classes, counts = metrics["classes"], metrics["cohort"]
    slides = f"{sum(count['slides'] for count in counts.values()):,} slides"
    if classes:
        each = [f"{name}: {counts[name]['slides']:,}" for name in classes]
        slides += f" ({', '.join(each)})"
    yield f"Prediction of {record['target'] or 'the class'} on {slides}."
    if record["left_out"]:
        yield f"Slides left out for lack of a label or of features: {len(record['left_out']):,}."
    if len(classes) == 2:
        yield f"The positive class is {classes[1]}."
    elif classes:
        yield "Per-class figures are averaged over the classes."


def _design(metrics: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[str]:
    unit = "patient" if settings["patient_bags"] else "slide"
    grouped = "patient" + (f" and {settings['group_column']}" if settings["group_column"] else "")
    folds = f"{metrics['n_folds']}-fold cross-validation, grouped by {grouped}"
    if metrics["n_repeats"] > 1:
        folds += f" and repeated {metrics['n_repeats']} times"
    if "cross_validation" in metrics:
        yield f"Figures are per {unit}, on the test set, from the ensemble of a {folds}."
    else:
        yield f"Figures are per {unit}, from the pooled held-out predictions of {folds}."
    if settings["split_column"]:
        yield f"The split is that of the column {settings['split_column']}."
    most = "at most " if settings["patience"] else ""
    yield f"All models had the same folds, and trained for {most}{settings['epochs']} epochs."
    if metrics["classes"]:
        fitted = "Calibration and thresholds" if settings["calibrate"] else "Thresholds"
        aim = f", for a sensitivity of {settings['sensitivity']}" if settings["sensitivity"] else ""
        yield f"{fitted} were set without the slides that they score{aim}."


def _statistics(metrics: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    yield f"In brackets are 95% intervals from {RESAMPLES:,} bootstrap samples of patients."
    yield (
        f"Δ is the difference from the model with the highest {'AUC' if 'auc' in metrics else 'R²'}"
        "; its interval (Bonferroni) and two-sided p (Holm) come from the paired bootstrap, and "
        "are corrected over all pairs of models."
    )
    if "p_wilcoxon" in rows[-1]:
        yield (
            "Wilcoxon p is the uncorrected signed-rank test over repeats, which can give no value "
            f"below {2 / 2 ** metrics['n_repeats']:.3g}."
        )


def _models(names: Sequence[str]) -> Iterator[str]:
    if any(name.startswith("jigsaw") for name in names):
        yield "The jigsaw objective is that of Chen and others (2025); the backbone is not."
    if any(name.startswith("torchmil") for name in names):
        yield "The torchmil models ran at the width, and on the schedule, tuned for the others."
