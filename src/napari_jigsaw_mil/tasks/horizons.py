"""The times at which survival is reported."""

import math

import numpy as np

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.options import split_names

_YEAR_IN = {"days": 365, "weeks": 52, "months": 12, "years": 1}
_YEARS = (1, 3, 5)
# The share of patients that must be followed past a time for it to be reported unasked.
_STILL_FOLLOWED = 0.05


def given_horizons(text: str, times: np.ndarray) -> tuple[float, ...]:
    """Read ``--horizons``."""
    try:
        horizons = sorted({float(f"{float(name):g}") for name in split_names(text)})
    except ValueError:
        horizons = []
    if not horizons or not all(0 < horizon < times.max() for horizon in horizons):
        raise JigsawError(
            f"--horizons must be numbers above 0 and below the longest time, {times.max():g}, "
            f"not {text!r}."
        )
    return tuple(horizons)


def usual_horizons(unit: str, times: np.ndarray, events: np.ndarray) -> tuple[float, ...]:
    """Return 1, 3 and 5 years if the unit is known and the times reach, or else round times."""
    first, last = times[events].min(), np.quantile(times, 1 - _STILL_FOLLOWED)
    if unit:
        in_years = [float(years * _YEAR_IN[unit]) for years in _YEARS]
        if usable := tuple(time for time in in_years if first <= time < last):
            return usable
    quartiles = np.quantile(times[events], [0.25, 0.5, 0.75])
    rounded = sorted({_rounded(time) for time in quartiles if time > 0})
    return tuple(time for time in rounded if time < times.max()) or (_rounded(times.max() / 2),)


def _rounded(time: float) -> float:
    return round(float(time), 1 - math.floor(math.log10(time)))
