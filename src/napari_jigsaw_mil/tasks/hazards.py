"""Proportional hazards: the loss that a network learns from, and the curves of its risk."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn.functional import softplus

from napari_jigsaw_mil.evaluation.calibration import Calibration
from napari_jigsaw_mil.evaluation.survival_metrics import KaplanMeier

_BINS = 8
_CURVE_POINTS = 60
# No hazard ratio is past exp of this, which keeps the arithmetic finite.
_LARGEST_RISK = 30


def life_table(times: np.ndarray, events: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return (n, 3, bins): if each bag died in a bin, the share it lived, and the bin's offset.

    The bins lie between quantiles of the training bags' event times, and an offset is the log odds
    that a training bag dies in a bin that it enters.
    """
    seen = times[train][events[train]] if events[train].any() else times[train]
    ends = np.unique(np.quantile(seen, np.arange(1, _BINS + 1) / _BINS))
    starts = np.r_[-np.finfo(float).eps, ends[:-1]]
    died = events[:, None] & (starts < times[:, None]) & (times[:, None] <= ends)
    lived = np.clip((times[:, None] - starts) / (ends - starts), 0, 1) * ~died
    offsets = np.log((died[train].sum(0) + 0.5) / (lived[train].sum(0) + 0.5))
    return np.stack([died, lived, np.broadcast_to(offsets, died.shape)], 1).astype(np.float32)


def discrete_hazard_loss(risks: Tensor, table: Tensor) -> Tensor:
    """Return the cross-entropy of dying in each bin that was entered, summed over the bins."""
    died, lived, offsets = table.unbind(1)
    return (died * softplus(-risks - offsets) + lived * softplus(risks + offsets)).sum(1)


@dataclass(frozen=True)
class HazardCalibration(Calibration):
    """The risk is the log hazard ratio against the median patient: ``S(t) = exp(−H(t) · e^risk)``.

    ``hazards`` holds H at ``times``, and ``cohort`` the Kaplan–Meier survival there. The outputs
    are the risk, and then survival where H is each of ``horizon_hazards``.
    """

    times: tuple[float, ...]
    hazards: tuple[float, ...]
    cohort: tuple[float, ...]
    horizon_hazards: tuple[float, ...]

    def outputs(self, raw: np.ndarray) -> np.ndarray:
        risks = self.logits(raw)
        return np.concatenate([risks, np.exp(-_ratios(risks) * self.horizon_hazards)], axis=-1)

    def curve(self, risk: float) -> np.ndarray:
        """Return survival at ``times``."""
        return np.exp(-_ratios(np.array([risk])) * self.hazards)


def fit_hazards(
    scores: np.ndarray,
    times: np.ndarray,
    events: np.ndarray,
    horizons: tuple[float, ...],
    *,
    with_slope: bool,
) -> HazardCalibration:
    """Fit a Cox model with Breslow's baseline to (n,) held-out scores."""
    order, median = times.argsort(), float(np.median(scores))
    times, events, scores = times[order], events[order], scores[order] - median
    slope = _cox_slope(scores, times, events) if with_slope else 1.0
    cumulative = np.r_[0, (events / _at_risk(slope * scores, times)).cumsum()]
    grid = np.linspace(0, times[-1], _CURVE_POINTS)
    grid = np.sort(np.r_[grid, np.minimum(horizons, times[-1])])
    return HazardCalibration(
        slope=slope,
        intercept=(-slope * median,),
        times=tuple(grid.tolist()),
        hazards=tuple(cumulative[np.searchsorted(times, grid, "right")].tolist()),
        cohort=tuple(KaplanMeier.fit(times, events).survival_at(grid)[0].tolist()),
        horizon_hazards=tuple(cumulative[np.searchsorted(times, horizons, "right")].tolist()),
    )


def _ratios(risks: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(risks, -_LARGEST_RISK, _LARGEST_RISK))


def _at_risk(risks: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return, for each of the sorted times, the summed hazard ratios of those still followed."""
    return _ratios(risks)[::-1].cumsum()[::-1][np.searchsorted(times, times, "left")]


def _cox_slope(scores: np.ndarray, times: np.ndarray, events: np.ndarray) -> float:
    """The slope stays positive, and has a weak pull to 1 for the sake of small cohorts."""
    from scipy.optimize import minimize_scalar

    def loss(log_slope: float) -> float:
        risks = np.exp(log_slope) * scores
        return np.log(_at_risk(risks, times) / _ratios(risks))[events].sum() + log_slope**2 / 2

    return float(np.exp(minimize_scalar(loss, bounds=(-6, 3), method="bounded").x))
