"""Metrics of censored times under (B, n) weights, each as (B,). See `metrics` for the weights."""

from dataclasses import dataclass

import numpy as np

_EVENTS_AT_ONCE = 512


def concordance(
    times: np.ndarray, events: np.ndarray, risks: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Harrell's c-index: the chance that, of two, the one with the earlier event has more risk."""
    agreeing, comparable = np.zeros((2, len(weights)))
    cases = np.flatnonzero(events)
    for part in np.array_split(cases, len(cases) // _EVENTS_AT_ONCE + 1):
        time, risk = times[part], risks[part]
        outlives = (times[:, None] > time) | ((times[:, None] == time) & ~events[:, None])
        credit = (1 + np.sign(risk - risks[:, None])) / 2
        agreeing += ((weights @ (outlives * credit)) * weights[:, part]).sum(1)
        comparable += ((weights @ outlives) * weights[:, part]).sum(1)
    return agreeing / comparable


@dataclass(frozen=True)
class KaplanMeier:
    """Product-limit estimates of survival, and of staying in follow-up.

    Each is (B, 1 + T): 1, and then its value after each of the T distinct ``times``.
    """

    times: np.ndarray
    survival: np.ndarray
    follow_up: np.ndarray

    @classmethod
    def fit(
        cls, times: np.ndarray, events: np.ndarray, weights: np.ndarray | None = None
    ) -> "KaplanMeier":
        weights = np.ones((1, len(times))) if weights is None else weights
        order = times.argsort()
        distinct, starts = np.unique(times[order], return_index=True)
        leaving = np.add.reduceat(weights[:, order], starts, axis=1)
        dying = np.add.reduceat((weights * events)[:, order], starts, axis=1)
        at_risk = leaving[:, ::-1].cumsum(1)[:, ::-1]
        # At one time, events come before censoring.
        follow_up = _product_limit(leaving - dying, at_risk - dying)
        return cls(distinct, _product_limit(dying, at_risk), follow_up)

    def survival_at(self, time: float | np.ndarray) -> np.ndarray:
        return self.survival[:, np.searchsorted(self.times, time, "right")]

    def median_follow_up(self) -> float | None:
        """Return the reverse Kaplan–Meier median, or None where too few are censored."""
        below = self.times[self.follow_up[0, 1:] <= 0.5 + 1e-12]
        return float(below[0]) if len(below) else None

    def inverse_censoring(
        self, times: np.ndarray, events: np.ndarray, horizon: float
    ) -> np.ndarray:
        """Return (B, n) factors by which those of known state stand in for the censored ones."""
        before_own = np.searchsorted(self.times, times, "left")
        at_horizon = np.searchsorted(self.times, horizon, "right")
        followed = self.follow_up[:, np.where(times > horizon, at_horizon, before_own)]
        is_known = events | (times > horizon)
        return np.divide(is_known, followed, out=np.zeros_like(followed), where=followed > 0)


def _product_limit(leaving: np.ndarray, at_risk: np.ndarray) -> np.ndarray:
    hazards = np.divide(leaving, at_risk, out=np.zeros_like(leaving), where=at_risk > 0)
    return np.pad((1 - hazards).cumprod(1), ((0, 0), (1, 0)), constant_values=1)
