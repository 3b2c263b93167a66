"""Estimate the colour of a slide's glass, which a microscope camera may show dim or tinted."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.tiling.colour_masks import MIN_CHROMA
from napari_jigsaw_mil.tiling.morphology import Mask, dilate, erode
from napari_jigsaw_mil.tiling.texture import DetailProbe

WHITE = np.full(3, 255, np.float32)
MIN_GLASS_SHARE = 0.03
MAX_GLASS_DETAIL = 1.8
_BRIGHT, _SAME_GLASS = 225, 20
_SAMPLE_CELLS = 100_000
_CLOSE_UPS = 15


def glass_colour(pixels: Pixels, detail: DetailProbe) -> NDArray[np.float32]:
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
    alike = (np.abs(sample - np.median(brightest, axis=0)).max(2) <= _SAME_GLASS) & ~filling
    if not (found := even & alike).any():
        return WHITE
    colour = np.median(sample[found], axis=0).astype(np.float32)
    if np.ptp(colour) <= MIN_CHROMA and colour.min() >= _BRIGHT:
        return colour
    # Dim or tinted, it may as well be pale tissue or marker.
    is_glass = (
        _is_lightest(colour, sample, filling)
        and _surrounds_the_tissue(even, filling)
        and _is_featureless(alike, step, detail)
    )
    return colour if is_glass else WHITE


def _is_lightest(colour: np.ndarray, sample: np.ndarray, filling: Mask) -> bool:
    """Stain only takes light away, so nothing on a slide is much lighter than its glass."""
    lighter = (sample[..., 1] > colour[1] + _SAME_GLASS) & ~dilate(filling, 1)
    return bool(lighter.mean() <= MIN_GLASS_SHARE)


def _surrounds_the_tissue(even: Mask, filling: Mask) -> bool:
    """Where tissue borders on pure white instead, that white is the glass."""
    around = dilate(erode(~even & ~filling, 1), 3)
    return bool((around & even).sum() >= (around & filling).sum())


def _is_featureless(area: Mask, step: int, detail: DetailProbe) -> bool:
    # A close-up near the area's edge would take in tissue.
    depth = ndimage.distance_transform_cdt(np.pad(area, 1))[1:-1, 1:-1]
    cells = np.argwhere(depth >= 0.75 * depth.max()) * step
    details = [detail(*cell) for cell in cells[:: len(cells) // _CLOSE_UPS + 1].tolist()]
    return bool(np.median(details) <= MAX_GLASS_DETAIL)


def _could_be_lamp(colours: np.ndarray) -> np.ndarray:
    """Eosin takes out green above all; a lamp's tint mostly leaves it between red and blue."""
    lightest, darkest = colours.max(-1), colours.min(-1)
    pinkness = np.minimum(colours[..., 0], colours[..., 2]) - colours[..., 1]
    return (lightest > 80) & (darkest > 0.4 * lightest) & (pinkness < 30)
