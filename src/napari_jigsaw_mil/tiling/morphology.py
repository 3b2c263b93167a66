"""Binary morphology on the masks of an overview, which may have millions of cells."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import remove_small_objects

from napari_jigsaw_mil.imports import import_cleanly

Mask = NDArray[np.bool_]

MIN_TISSUE_SHARE = 0.25


@dataclass(frozen=True)
class CellSizes:
    """In an overview's cells: a tile's edge, the step between tiles, and the area of dust."""

    tile: float
    step: float
    dust: int


def dilate(mask: Mask, cells: int) -> Mask:
    """Dilate by a square."""
    square = np.ones((2 * cells + 1, 2 * cells + 1), np.uint8)
    return import_cleanly("cv2").dilate(mask.view(np.uint8), square).view(bool)


def erode(mask: Mask, cells: int) -> Mask:
    """Erode by a square, but not from the picture's border."""
    return ~dilate(~mask, cells)


def close_gaps(mask: Mask) -> Mask:
    """Return the morphological closing by a square of three cells."""
    return erode(dilate(mask, 1), 1)


def low_gradient(channel: NDArray[np.uint8], step: int) -> Mask:
    """Mark the cells within ``step`` grey levels of those to their right and below."""
    result = np.ones(channel.shape, bool)
    for values, view in ((channel, result), (channel.T, result.T)):
        here, beyond = values[:-1], values[1:]
        view[:-1] &= np.maximum(here, beyond) - np.minimum(here, beyond) <= step
    return result


def larger_than_tile(mask: Mask, tile_cells: float) -> Mask:
    """Keep the areas that are larger than a tile, unlike a dark nucleus."""
    area = int(tile_cells**2)
    if np.count_nonzero(mask) <= area:
        return np.zeros_like(mask)
    return remove_small_objects(mask, max_size=area)


def connected_to(seeds: Mask, mask: Mask) -> Mask:
    """Keep the pieces of a mask that hold a seed."""
    pieces, count = ndimage.label(mask)
    seeded = np.zeros(count + 1, bool)
    seeded[pieces[seeds & mask]] = True
    return seeded[pieces]


def block_numbers(cells: NDArray[np.intp], block: int, width: int) -> NDArray[np.intp]:
    """Return ``row * width + column`` of the square of ``block`` cells in which each cell lies."""
    rows, columns = (cells // block).T
    return rows * width + columns
