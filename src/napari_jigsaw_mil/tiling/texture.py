"""Tell tissue from glass and marker by its fine detail, which an overview is too coarse to show.

Marker lies on top of the coverslip, far out of focus. However blotchy, it has no detail at the
scale of cells.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from napari_jigsaw_mil.errors import DamagedRegionError
from napari_jigsaw_mil.slides.slide import Slide

# The detail at an overview's (row, column), in grey levels.
DetailProbe = Callable[[int, int], float]

MAX_FLAT_DETAIL = 3.0
_PATCH_PX = 12
_PATCH_CELLS = 3
# Averaging this many pixels each way quietens the camera's noise.
_MIN_DOWNSAMPLE = 2.0


def detail_at(slide: Slide, downsample: float, row: int, column: int) -> float:
    """Return the RMS of what blurring takes from a close-up of an overview's cell."""
    zoom = max(_MIN_DOWNSAMPLE, downsample * _PATCH_CELLS / _PATCH_PX)
    edge = zoom * _PATCH_PX
    centre = (np.array([column, row]) + 0.5) * downsample
    x, y = np.minimum(centre - edge / 2, np.subtract(slide.size, edge)).clip(0).tolist()
    try:
        patch = slide.read(x, y, _PATCH_PX, _PATCH_PX, zoom).astype(np.float32)
    except DamagedRegionError:
        return np.inf  # As tissue it is tiled, and then counted as damaged.
    sharp = patch - ndimage.uniform_filter(patch, (5, 5, 1))
    return float(sharp[1:-1, 1:-1].std(axis=(0, 1)).max())
