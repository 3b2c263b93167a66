"""Steps on the masks of an overview, which may have millions of cells."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import remove_small_objects

Mask = NDArray[np.bool_]

MIN_TISSUE_SHARE = 0.25


@dataclass(frozen=True)
class Sizes:
    """In an overview's cells: a tile's edge, the step between tiles, and the area of dust."""

    tile: float
    step: float
    dust: int


def grown(mask: Mask, cells: int) -> Mask:
    """Dilate by a square. Shifted slices are several times faster than SciPy's filters."""
    result = mask.copy()
    for view in (result, result.T):
        for _ in range(cells):
            view[1:] |= view[:-1].copy(order="K")
            view[:-1] |= view[1:].copy(order="K")
    return result


def shrunk(mask: Mask, cells: int) -> Mask:
    """Erode by a square, but not from the picture's border."""
    return ~grown(~mask, cells)


def closed(mask: Mask) -> Mask:
    return shrunk(grown(mask, 1), 1)


def even(channel: NDArray[np.uint8], step: int) -> Mask:
    """Mark the cells within ``step`` grey levels of those to their right and below."""
    result = np.ones(channel.shape, bool)
    for values, view in ((channel, result), (channel.T, result.T)):
        here, beyond = values[:-1], values[1:]
        view[:-1] &= np.maximum(here, beyond) - np.minimum(here, beyond) <= step
    return result


def solid(mask: Mask, tile_cells: float) -> Mask:
    """Keep the areas that are larger than a tile, unlike a dark nucleus."""
    area = int(tile_cells**2)
    if np.count_nonzero(mask) <= area:
        return np.zeros_like(mask)
    return remove_small_objects(mask, max_size=area)


def joined_to(seeds: Mask, mask: Mask) -> Mask:
    """Keep the pieces of a mask that hold a seed."""
    pieces, count = ndimage.label(mask)
    seeded = np.zeros(count + 1, bool)
    seeded[pieces[seeds & mask]] = True
    return seeded[pieces]
