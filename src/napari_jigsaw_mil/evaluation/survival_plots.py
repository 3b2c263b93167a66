"""Plots of survival. A target is a time and an event; outputs are a risk, then survival."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from napari_jigsaw_mil.evaluation.plots import COLOURS, unit_square
from napari_jigsaw_mil.evaluation.survival_metrics import KaplanMeier

_GROUP_COLOURS = (COLOURS[0], COLOURS[5])
_ROW_HEIGHT = 0.13
_SHARES = (0, 0.5, 1)


def risk_groups(
    axes: Axes, times: np.ndarray, events: np.ndarray, groups: Mapping[str, np.ndarray]
) -> None:
    """Draw each group's Kaplan–Meier curve, and below them the numbers at risk."""
    ticks = [t for t in MaxNLocator(4).tick_values(0, times.max()) if 0 <= t <= times.max()]
    rows = -_ROW_HEIGHT * (np.arange(len(groups)) + 1)
    for (name, own), row, colour in zip(groups.items(), rows, _GROUP_COLOURS, strict=True):
        for tick in ticks:
            count = (times[own] >= tick).sum()
            axes.text(tick, row, str(count), ha="center", va="center", color=colour, size="small")
        if own.any():
            curve, lost = KaplanMeier.fit(times[own], events[own]), times[own & ~events]
            steps = np.r_[0, curve.times], curve.survival[0]
            axes.step(*steps, where="post", color=colour, label=f"{name} risk")
            axes.plot(lost, curve.survival_at(lost)[0], "|", color=colour, ms=4, mew=0.6)
    axes.axhline(-0.04, color="grey", lw=0.6)
    axes.set_yticks([*_SHARES, *rows], [*(f"{share:g}" for share in _SHARES), *groups])
    axes.set(ylabel="Survival", xticks=ticks)
    axes.set(ylim=(rows[-1] - 0.08, 1.03), xlim=(-0.07 * times.max(), 1.05 * times.max()))
    axes.legend(frameon=False, fontsize="small", loc="upper right")


def calibration(
    axes: Axes,
    times: np.ndarray,
    events: np.ndarray,
    predicted: np.ndarray,
    horizons: Sequence[float],
) -> None:
    """Draw Kaplan–Meier survival against the (n, horizons) predicted, for groups of patients."""
    count = int(np.clip(len(times) // 40, 2, 5))
    for number, (horizon, chances) in enumerate(zip(horizons, predicted.T, strict=True)):
        points = [
            (chances[own].mean(), KaplanMeier.fit(times[own], events[own]).survival_at(horizon)[0])
            for own in np.array_split(chances.argsort(), count)
            if len(own) and (times[own].max() >= horizon or events[own][times[own].argmax()])
        ]
        colour = COLOURS[number % len(COLOURS)]
        axes.plot(*np.reshape(points, (-1, 2)).T, "o-", color=colour, label=f"at {horizon:g}")
    unit_square(axes, "Calibration", "Predicted survival", "Observed survival")


def patient_curve(
    axes: Axes, times: Sequence[float], patient: np.ndarray, cohort: Sequence[float]
) -> None:
    """Draw a patient's predicted survival against that of the training cohort."""
    axes.plot(times, patient, color=COLOURS[1], lw=2, label="This patient")
    axes.plot(times, cohort, "--", color=COLOURS[4], label="Training cohort")
    axes.set(ylim=(0, 1.03), xlim=(0, None))
    axes.legend(frameon=False, fontsize="small")
