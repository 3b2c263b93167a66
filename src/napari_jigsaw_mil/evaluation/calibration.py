"""Turn logits into calibrated probabilities, and those into decisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from napari_jigsaw_mil.settings import Evaluation

# Past this ratio of largest to smallest class, the likeliest class is too seldom the small one.
UNBALANCED = 1.5


@dataclass(frozen=True)
class Calibration:
    """``p = softmax(slope · logits + intercept)``; the class with most ``p / cutoff`` is predicted.

    With two classes, ``cutoffs[1]`` is the threshold on the positive class's probability.
    """

    slope: float
    intercept: tuple[float, ...]
    cutoffs: tuple[float, ...]

    @classmethod
    def identity(cls, outputs: int) -> "Calibration":
        return cls(1.0, (0.0,) * outputs, (1 / outputs,) * outputs)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        return cls(float(stored["slope"]), tuple(stored["intercept"]), tuple(stored["cutoffs"]))

    def logits(self, raw: np.ndarray) -> np.ndarray:
        return self.slope * np.asarray(raw, float) + self.intercept

    def outputs(self, raw: np.ndarray) -> np.ndarray:
        """Return (..., C) probabilities, or (..., 1) values for regression."""
        logits = self.logits(raw)
        return softmax(logits, axis=-1) if len(self.intercept) > 1 else logits

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Return class numbers. A probability on the threshold counts as positive."""
        if len(self.cutoffs) == 2:
            return (probabilities[..., 1] >= self.cutoffs[1]).astype(int)
        return (probabilities / self.cutoffs).argmax(-1)


def ranking_scores(logits: np.ndarray) -> np.ndarray:
    """Return each class's uncalibrated log odds against the rest, or a regression's values."""
    count = logits.shape[-1]
    if count == 1:
        return logits
    rests = [logsumexp(np.delete(logits, own, axis=-1), axis=-1) for own in range(count)]
    return logits - np.stack(rests, axis=-1)


def fit_calibration(
    logits: np.ndarray, targets: np.ndarray, evaluation: Evaluation, *, additive: bool
) -> Calibration:
    """Fit to (n, C) held-out logits of models that were trained with balanced classes."""
    outputs = logits.shape[1]
    result = Calibration.identity(outputs)
    if outputs == 1:
        return result
    if evaluation.calibrate and additive:
        counts = np.maximum(np.bincount(targets, minlength=outputs), 0.5)
        shares = tuple((counts / counts.sum()).tolist())
        cutoffs = shares if counts.max() > UNBALANCED * counts.min() else result.cutoffs
        result = Calibration(*_slope_and_intercept(logits, targets, counts), cutoffs)
    if evaluation.sensitivity is not None and (targets == 1).any():
        threshold = _threshold(result.outputs(logits[targets == 1])[:, 1], evaluation.sensitivity)
        result = Calibration(result.slope, result.intercept, (1 - threshold, threshold))
    return result


def _slope_and_intercept(
    logits: np.ndarray, targets: np.ndarray, counts: np.ndarray
) -> tuple[float, tuple[float, ...]]:
    """Platt's softened targets and a weak prior keep a few slides from giving certainty."""
    from scipy.optimize import minimize

    doubt = (1 / (counts[targets] + 2))[:, None]
    soft = np.where(np.eye(len(counts), dtype=bool)[targets], 1 - doubt, doubt / (len(counts) - 1))
    prior = np.log(counts)

    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        slope = np.exp(theta[0])
        log_p = log_softmax(slope * logits + prior + theta[1:], axis=1)
        excess = np.exp(log_p) - soft
        stiffness = np.r_[1.0, np.full(len(counts), 8.0)]
        gradient = np.r_[slope * (excess * logits).sum(), excess.sum(0)] + stiffness * theta
        return -(soft * log_p).sum() + stiffness @ theta**2 / 2, gradient

    start = np.zeros(len(counts) + 1)
    theta = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-10, 10)] * len(start)).x
    intercept = prior + theta[1:]
    return float(np.exp(theta[0])), tuple((intercept - intercept.mean()).tolist())


def _threshold(positives: np.ndarray, sensitivity: float) -> float:
    """The k-th lowest of n positives is passed by a new one with chance 1 − k / (n + 1)."""
    rank = int((1 - sensitivity) * (len(positives) + 1) + 1e-9)
    return float(np.sort(positives)[max(rank, 1) - 1])
