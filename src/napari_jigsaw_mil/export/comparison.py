"""The table that compares models: as data, and as Markdown for a paper."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from napari_jigsaw_mil.export.report import METRIC_NAMES, metric_text

_IN_PAPER = ("auc", "accuracy", "sensitivity", "specificity", "f1", "mae", "r2", "correlation")
_TESTS = {"p_adjusted": "p", "p_wilcoxon": "Wilcoxon p"}
_GAP = "{difference:+.3f} ({difference_low:+.3f} to {difference_high:+.3f})"


def comparison_table(
    rows: Sequence[Mapping[str, Any]], metrics: Mapping[str, Mapping[str, Any]]
) -> tuple[pd.DataFrame, str]:
    """Join each model's metrics with its difference from the best."""
    best = metrics[rows[0]["model"]]
    names = [name for name in METRIC_NAMES if name in best]
    table = pd.DataFrame(
        {"model": row["model"], **_with_bounds(metrics[row["model"]], names), **row} for row in rows
    )
    shown = [name for name in names if name in _IN_PAPER]
    tests = [test for test in _TESTS if test in table]
    difference = "Δ AUC" if "auc" in best else "Δ R²"
    header = ["Model", *(METRIC_NAMES[n] for n in shown), difference, *(_TESTS[t] for t in tests)]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        figures = [metric_text(metrics[row["model"]], name) for name in shown]
        gap = _GAP.format(**row) if "p_adjusted" in row else "best"
        p_values = [f"{row[test]:.2g}" if test in row else "" for test in tests]
        lines.append([row["model"], *figures, gap, *p_values])
    markdown = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return table, "\n\n".join([markdown, _caption(best), *best["cautions"]]) + "\n"


def _caption(best: Mapping[str, Any]) -> str:
    return (
        f"{best['evaluated_on'].capitalize()}; {best['n_folds']} folds × {best['n_repeats']}, "
        "the same for every model. In brackets: 95% bootstrap intervals over patients. Δ is the "
        "paired difference from the best model; its interval (Bonferroni) and p (Holm) are "
        "corrected over all pairs of models."
    )


def _with_bounds(metrics: Mapping[str, Any], names: Sequence[str]) -> dict[str, float | None]:
    values: dict[str, float | None] = {}
    for name in names:
        low, high = metrics["intervals"][name] or (None, None)
        values |= {name: metrics[name], f"{name}_low": low, f"{name}_high": high}
    return values
