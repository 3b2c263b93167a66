"""Estimate the colour of a slide's glass, which a microscope camera may show dim or tinted."""

import numpy as np
from numpy.typing import NDArray

from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.slides.masks import grown, shrunk
from napari_jigsaw_mil.slides.texture import MAX_FLAT_DETAIL, Detail

WHITE = np.full(3, 255, np.float32)
MIN_GLASS_SHARE = 0.03
_SAMPLE_CELLS = 100_000
_CLOSE_UPS = 15


def glass_colour(pixels: Pixels, detail: Detail) -> NDArray[np.float32]:
    """Return the typical colour of the brightest even area, or white if that is not glass."""
    step = max(1, int(np.sqrt(pixels.size / 3 / _SAMPLE_CELLS)))
    # The last row and column run past the slide's edge.
    sample = pixels[:-1:step, :-1:step].astype(np.int16)
    darkest, beside = sample.min(2), pixels[:-1:step, 1::step].min(2)
    # Pure white is the filling of unscanned areas, when there is other glass beside it.
    filling = darkest >= 254
    even = (np.abs(darkest - beside) <= 2) & ~filling & _could_be_lamp(sample)
    fewest = int(MIN_GLASS_SHARE * even.size) + 1
    if even.sum() < fewest:
        return WHITE
    brightest = sample[even][np.argsort(sample[even].sum(1))[-fewest:]]
    found = even & (np.abs(sample - np.median(brightest, axis=0)).max(2) <= 20)
    if not found.any():
        return WHITE
    colour = np.median(sample[found], axis=0).astype(np.float32)
    if _is_clear(colour):
        return colour
    # Stain only takes light away, so nothing on a slide is much lighter than its glass.
    lighter = (sample[..., 1] > colour[1] + 20) & ~grown(filling, 1)
    if lighter.mean() > 0.01 or (_pinkness(colour) > 6 and filling.mean() > MIN_GLASS_SHARE):
        return WHITE
    inner = shrunk(found, 1)  # A close-up at the edge would take in tissue.
    cells = np.argwhere(inner if inner.any() else found) * step
    details = [detail(*cell) for cell in cells[:: len(cells) // _CLOSE_UPS + 1].tolist()]
    return colour if np.median(details) <= MAX_FLAT_DETAIL else WHITE


def _could_be_lamp(colours: np.ndarray) -> np.ndarray:
    lightest, darkest = colours.max(-1), colours.min(-1)
    return (lightest > 80) & (darkest > 0.5 * lightest) & (_pinkness(colours) < 30)


def _is_clear(colour: np.ndarray) -> bool:
    """Tell whether a colour is bright and nearly neutral, as a scanner's glass is."""
    return bool(colour.min() > 170 and np.ptp(colour) < 32 and _pinkness(colour) <= 6)


def _pinkness(colours: np.ndarray) -> np.ndarray:
    """Eosin takes out green above all; a lamp's tint mostly leaves it between red and blue."""
    return np.minimum(colours[..., 0], colours[..., 2]) - colours[..., 1]
