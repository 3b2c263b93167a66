"""Find marker: strong colour without the detail of tissue."""

import numpy as np
from scipy import ndimage

from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.tiling.colour_masks import ColourMasks
from napari_jigsaw_mil.tiling.morphology import (
    Mask,
    block_numbers,
    close_gaps,
    connected_to,
    dilate,
    erode,
    larger_than_tile,
    low_gradient,
)
from napari_jigsaw_mil.tiling.texture import MAX_FLAT_DETAIL, DetailProbe

# A stroke's rim blends with the glass into colours that would pass for stain.
_RIM_CELLS = 2
_SAME_INK = 45
_MAX_EVEN_STEP = 6
# The least share of the outline that lies on glass, for a dot and for a stroke.
_DOT_ON_GLASS, _STROKE_ON_GLASS = 0.5, 0.25


def find_marker(
    pixels: Pixels, colours: ColourMasks, black: Mask, tile_cells: float, detail: DetailProbe
) -> Mask:
    """Return the cells under marker. Tissue whose detail shows through it is not among them.

    ``black`` marks the large areas through which no light came.
    """
    padding = _padding(pixels, black)
    inky, stainlike = colours.inky & ~padding, colours.vivid & ~colours.inky
    flat = _flat_areas(pixels, inky, erode(inky, 1), tile_cells, detail)
    marker = larger_than_tile(flat, tile_cells)
    marker |= _on_glass(flat & ~marker, ~colours.coloured, _DOT_ON_GLASS)
    # Much of H&E is stainlike, so close-ups are taken only where the overview is even as well.
    probed = erode(stainlike & low_gradient(pixels[..., 1], _MAX_EVEN_STEP), 1)
    doubtful = _flat_areas(pixels, stainlike, probed, tile_cells, detail)
    doubtful = larger_than_tile(doubtful, tile_cells)
    if doubtful.any():
        # With no sharper tissue beside it, it may be a section that was scanned out of focus.
        sharper = colours.coloured & ~dilate(doubtful | marker, 3)
        if larger_than_tile(sharper, tile_cells).any():
            marker |= _on_glass(doubtful, ~colours.coloured, _STROKE_ON_GLASS)
    return dilate(marker | black & ~padding, _RIM_CELLS) & ~padding


def _padding(pixels: Pixels, black: Mask) -> Mask:
    """Tell black marker from padding, which is pure black, and from an eyepiece's surround."""
    if not black.any():
        return black
    border = np.ones_like(black)
    border[2:-2, 2:-2] = False
    seeds = np.zeros_like(black)
    seeds[border] = pixels[border].max(1) <= 2
    seeds[:2, :2] = seeds[:2, -2:] = seeds[-2:, :2] = seeds[-2:, -2:] = True
    return dilate(connected_to(seeds, black), 1)


def _flat_areas(
    pixels: Pixels, candidates: Mask, probed: Mask, tile_cells: float, detail: DetailProbe
) -> Mask:
    """Take one close-up per tile among ``probed``, and extend flat ones over their own colour."""
    if not probed.any():
        return probed
    block = max(1, round(tile_cells))
    flat, textured = np.zeros_like(candidates), np.zeros_like(candidates)
    for row, column in _evenest_per_block(pixels[..., 1], probed, block).tolist():
        if detail(row, column) > MAX_FLAT_DETAIL:
            top, left = row - row % block, column - column % block
            textured[top : top + block, left : left + block] = True
            continue
        near = np.s_[max(0, row - block) : row + block, max(0, column - block) : column + block]
        difference = np.abs(pixels[near].astype(np.int16) - pixels[row, column])
        flat[near] |= difference.max(2) <= _SAME_INK
    # Detail in one tile alone is a speck under the marker, or the stroke's own edge.
    return close_gaps(flat & candidates & ~larger_than_tile(textured, block))


def _evenest_per_block(channel: Pixels, mask: Mask, block: int) -> np.ndarray:
    """Return the (row, column) of each block's cell that differs least from its neighbours."""
    cells = np.argwhere(mask)
    last = np.subtract(mask.shape, 1)
    steps = ((0, 0), (-1, -1), (-1, 1), (1, -1), (1, 1))
    around = [channel[tuple((cells + step).clip(0, last).T)] for step in steps]
    cells = cells[np.argsort(np.ptp(around, axis=0), kind="stable")]
    _, first = np.unique(block_numbers(cells, block, mask.shape[1]), return_index=True)
    return cells[first]


def _on_glass(mask: Mask, glass: Mask, share: float) -> Mask:
    """Drop the pieces that lie within tissue, as colloid or a dark nucleus does."""
    if not mask.any():
        return mask
    pieces, count = ndimage.label(dilate(mask, _RIM_CELLS + 1))
    outline = (pieces > 0) & ~dilate(mask, _RIM_CELLS)
    length, on_glass = (
        np.bincount(pieces[cells], minlength=count + 1) for cells in (outline, outline & glass)
    )
    return mask & (on_glass > share * length)[pieces]
