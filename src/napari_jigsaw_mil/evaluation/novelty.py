"""Tell when a slide is unlike those that a model was trained on."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

_AXES = 32
_RIDGE = 0.3
_FALSE_ALARMS = 0.02
# The standard deviation of log distances in a usual cohort, and the slides that it is worth.
_USUAL_STD, _USUAL_WEIGHT = 0.16, 5


@dataclass(frozen=True)
class Novelty:
    """The distance of a slide's mean feature from the cohort's, in standard deviations of tiles.

    Along the ``axes`` in which training slides differ most among themselves, distance is discounted
    by ``discounts``. ``limit`` is a distance that about 2% of held-out slides exceed.
    """

    centre: np.ndarray
    std: np.ndarray
    axes: np.ndarray
    discounts: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit(cls, means: np.ndarray, std: np.ndarray) -> "Novelty":
        """Fit to the (n, D) mean features of the training slides."""
        centre = means.mean(0)
        scaled = (means[:: len(means) // 1000 + 1] - centre) / std
        _, sizes, axes = linalg.svd(scaled, full_matrices=False)
        count, variances = min(_AXES, len(scaled) - 1), sizes**2
        # A ridge trusts an axis as far as it stands out, so one that is mere noise counts little.
        discounts = variances[:count] / (variances[:count] + _RIDGE * variances.mean() + 1e-12)
        return cls(centre, std, axes[:count], discounts, limit=np.ones(1))

    def distance(self, means: np.ndarray) -> np.ndarray:
        scaled = (means - self.centre) / self.std
        squares = (scaled**2).sum(-1) - (scaled @ self.axes.T) ** 2 @ self.discounts
        return np.sqrt(np.maximum(squares, 1e-12) / len(self.centre))

    def limited_by(self, held_out: np.ndarray) -> "Novelty":
        """Set the limit from held-out distances: their quantile, or more where they are few."""
        logs, n = np.log(held_out), len(held_out)
        alarms = _FALSE_ALARMS * min(1, n / 40)  # A few slides understate the tail.
        margin = special.stdtrit(n - 1, 1 - alarms) * _moderated_std(logs) * np.sqrt(1 + 1 / n)
        return replace(
            self, limit=np.exp([max(np.quantile(logs, 1 - _FALSE_ALARMS), logs.mean() + margin)])
        )

    def ratio(self, mean: np.ndarray) -> float:
        """Return a slide's distance over the limit: past 1, it is unlike the training data."""
        return float(self.distance(mean) / self.limit[0])


def _moderated_std(logs: np.ndarray) -> float:
    """Draw a small standard deviation towards the usual one.

    That of a dozen slides can by chance be half the true one, and their model would then flag one
    ordinary slide in seven.
    """
    variance, freedom = logs.var(ddof=1), len(logs) - 1
    pooled = (freedom * variance + _USUAL_WEIGHT * _USUAL_STD**2) / (freedom + _USUAL_WEIGHT)
    return float(np.sqrt(max(variance, pooled)))
