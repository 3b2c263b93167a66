"""Metrics, with bootstrap intervals over patients.

A bootstrap sample is a weight per slide, so each metric is computed for many samples at once.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

RESAMPLES = 2000
_WEIGHTS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class HeldOutPredictions:
    """Held-out results for n bags over R repeats.

    ``outputs`` is (R, n, C) probabilities, or (R, n, 1) values; ``decisions`` is (R, n).
    ``scores``, shaped as ``outputs``, rank the bags. They are not calibrated: each fold has its own
    calibration, which carries the other folds' prevalence and would reorder the pooled bags.
    """

    targets: np.ndarray
    outputs: np.ndarray
    decisions: np.ndarray
    patients: np.ndarray
    scores: np.ndarray

    @property
    def is_regression(self) -> bool:
        return self.outputs.shape[2] == 1

    def of(self, bags: np.ndarray, repeats: slice = slice(None)) -> "HeldOutPredictions":
        """Return the results of some bags."""
        return HeldOutPredictions(
            self.targets[bags],
            self.outputs[repeats, bags],
            self.decisions[repeats, bags],
            self.patients[bags],
            self.scores[repeats, bags],
        )

    def by_repeat(self, weights: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Return each metric as (R, B), for (B, n) weights. What is undefined is NaN."""
        weights = np.ones((1, len(self.targets))) if weights is None else weights
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            repeats = [
                _regression(self.targets, outputs[:, 0], weights)
                if self.is_regression
                else _classification(self.targets, outputs, scores, decisions, weights)
                for outputs, scores, decisions in zip(
                    self.outputs, self.scores, self.decisions, strict=True
                )
            ]
        return {name: np.stack([repeat[name] for repeat in repeats]) for name in repeats[0]}

    def values(self) -> dict[str, float | None]:
        """Return each metric's mean over the repeats."""
        return {name: _number(values.mean()) for name, values in self.by_repeat().items()}

    def bootstrap(self, seed: int) -> dict[str, np.ndarray]:
        """Return each metric on resampled patients. The same seed gives paired samples."""
        parts = [self.by_repeat(weights) for weights in _resamples(self.patients, seed)]
        return {name: np.concatenate([part[name].mean(0) for part in parts]) for name in parts[0]}

    def summary(self, seed: int) -> dict[str, Any]:
        """Return the metrics, and under ``intervals`` their 95% intervals."""
        intervals = {name: interval(samples) for name, samples in self.bootstrap(seed).items()}
        return {**self.values(), "intervals": intervals}


def interval(samples: np.ndarray, alpha: float = 0.05) -> list[float] | None:
    """Return a percentile interval, over the samples in which the value is defined."""
    defined = samples[np.isfinite(samples)]
    return np.quantile(defined, [alpha / 2, 1 - alpha / 2]).tolist() if len(defined) else None


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _resamples(patients: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    unique, patient_of = np.unique(patients, return_inverse=True)
    count, at_once = len(unique), max(1, _WEIGHTS_AT_ONCE // len(patients))
    for start in range(0, RESAMPLES, at_once):
        rows = min(at_once, RESAMPLES - start)
        draws = random.integers(count, size=(rows, count)) + count * np.arange(rows)[:, None]
        counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(rows, count)
        yield counts[:, patient_of].astype(float)


def _auc(positive: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The chance that a positive outranks a negative, ties counting half."""
    order = scores[~positive].argsort()
    negatives = scores[~positive][order]
    below = np.pad(weights[:, np.flatnonzero(~positive)[order]].cumsum(1), ((0, 0), (1, 0)))
    lower, not_higher = (np.searchsorted(negatives, scores[positive], s) for s in ("left", "right"))
    beaten = (below[:, lower] + below[:, not_higher]) / 2
    return (weights[:, positive] * beaten).sum(1) / (weights[:, positive].sum(1) * below[:, -1])


def _classification(
    targets: np.ndarray,
    probabilities: np.ndarray,
    scores: np.ndarray,
    decisions: np.ndarray,
    weights: np.ndarray,
) -> dict[str, np.ndarray]:
    count = probabilities.shape[1]
    truth, called = np.eye(count)[targets], np.eye(count)[decisions]
    total = weights.sum(1)
    hits, actual, predicted = weights @ (truth * called), weights @ truth, weights @ called
    present = np.unique(targets)
    # Two classes are scored for the positive one; more, as the mean over those present.
    scored = [1] if count == 2 else present
    return {
        "auc": np.mean([_auc(targets == c, scores[:, c], weights) for c in scored], axis=0),
        "accuracy": hits.sum(1) / total,
        "balanced_accuracy": (hits / actual)[:, present].mean(1),
        "precision": np.nan_to_num(hits / predicted)[:, scored].mean(1),
        "sensitivity": (hits / actual)[:, scored].mean(1),
        "specificity": (1 - (predicted - hits) / (total[:, None] - actual))[:, scored].mean(1),
        "f1": (2 * hits / (actual + predicted))[:, scored].mean(1),
        "brier": weights @ ((probabilities - truth) ** 2)[:, scored].sum(1) / total,
    }


def _regression(
    targets: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> dict[str, np.ndarray]:
    shares = weights / weights.sum(1, keepdims=True)
    y, x = targets - targets.mean(), values - values.mean()
    y_variance, x_variance = (shares @ v**2 - (shares @ v) ** 2 for v in (y, x))
    return {
        "mae": shares @ np.abs(values - targets),
        "r2": 1 - shares @ (values - targets) ** 2 / y_variance,
        "correlation": (shares @ (x * y) - (shares @ x) * (shares @ y))
        / np.sqrt(x_variance * y_variance),
    }
