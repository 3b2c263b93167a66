"""Compare models that were tested on the same folds."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from scipy import stats

from napari_jigsaw_mil.evaluation.held_out import HeldOutPredictions, interval

WILCOXON_REPEATS = 5


def compare_models(results: Mapping[str, HeldOutPredictions], seed: int) -> list[dict[str, Any]]:
    """Return a row per model, best first, with its difference from the best in the headline metric.

    The best is picked by the same data, so intervals (Bonferroni) and p-values (Holm) are corrected
    over all pairs of models, not only those shown.
    """
    metric = next(iter(results.values())).task.headline
    repeats = {name: scored.by_repeat()[metric][:, 0] for name, scored in results.items()}
    samples = {name: scored.bootstrap(seed)[metric] for name, scored in results.items()}
    best, *others = sorted(results, key=lambda name: -repeats[name].mean())
    pairs = list(combinations([best, *others], 2))
    p_values = dict(
        zip(pairs, holm([_p_value(samples[a] - samples[b]) for a, b in pairs]), strict=True)
    )
    rows: list[dict[str, Any]] = [{"model": best, "difference": 0.0}]
    for name in others:
        gaps = repeats[name] - repeats[best]
        low, high = interval(samples[name] - samples[best], 0.05 / len(pairs)) or (np.nan, np.nan)
        row = {
            "model": name,
            "difference": gaps.mean(),
            "difference_low": low,
            "difference_high": high,
            "p_adjusted": p_values[best, name],
            # No sample fell on the other side, so more samples would give a smaller p.
            "p_is_floor": not (samples[name] >= samples[best]).any(),
        }
        if len(gaps) >= WILCOXON_REPEATS:
            row["p_wilcoxon"] = stats.wilcoxon(gaps).pvalue if gaps.any() else 1.0
        rows.append(row)
    return rows


def holm(p_values: list[float]) -> list[float]:
    """Adjust p-values by Holm's step-down method."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[order.argsort()].tolist()


def _p_value(differences: np.ndarray) -> float:
    defined = differences[np.isfinite(differences)]
    rarer = min((defined <= 0).sum(), (defined >= 0).sum())
    return min(1.0, 2 * (rarer + 1) / (len(defined) + 1))
