"""Find tissue by its colour against the glass.

The thresholds are absolute. One that adapts, such as Otsu's, always splits the picture in two:
it finds tissue on blank glass, and glass in an image that is all tissue.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from skimage.morphology import remove_small_holes, remove_small_objects

from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.slides.arrays import not_brightfield
from napari_jigsaw_mil.slides.overview import Overview
from napari_jigsaw_mil.tiling.clusters import with_room_for_clusters
from napari_jigsaw_mil.tiling.colour_masks import ColourMasks, channel_extremes, classify_colours
from napari_jigsaw_mil.tiling.glass import glass_colour
from napari_jigsaw_mil.tiling.marker import find_marker
from napari_jigsaw_mil.tiling.morphology import (
    CellSizes,
    Mask,
    block_numbers,
    close_gaps,
    connected_to,
    dilate,
    erode,
    larger_than_tile,
    low_gradient,
)
from napari_jigsaw_mil.tiling.texture import DetailProbe

BLACK = 35
MIN_WALL_DARKENING = 3
MIN_GREY_GRAIN = 3


@dataclass(frozen=True)
class Tissue:
    """Masks with one cell per ``downsample`` level-0 pixels, from the slide's origin."""

    mask: Mask
    ink: Mask
    downsample: float

    def covers(self, points: np.ndarray) -> Mask:
        """Tell which (N, 2) level-0 (x, y) points lie on tissue."""
        cells = (points[:, ::-1] / self.downsample).T
        return ndimage.map_coordinates(self.mask, np.floor(cells), order=0)

    @property
    def marker_share(self) -> float:
        """The share of the area that is not glass which is left out as marker."""
        marker, kept = int((self.ink & ~self.mask).sum()), int(self.mask.sum())
        return marker / max(1, marker + kept)


def find_tissue(
    name: str, overview: Overview, detail: DetailProbe, sizes: CellSizes, rule: str
) -> Tissue:
    """Mark tissue in the overview of one scene."""
    pixels = overview.pixels
    nothing = np.zeros(pixels.shape[:2], bool)
    if rule in {"all", "points"}:
        return Tissue(~nothing, nothing, overview.downsample)
    lightest, darkest = channel_extremes(*np.moveaxis(pixels, 2, 0))
    if rule == "not-white":
        return Tissue(darkest < 220, nothing, overview.downsample)
    _check_brightfield(name, lightest[:-1, :-1], darkest[:-1, :-1])
    black = lightest < BLACK
    blacked_out = larger_than_tile(black, sizes.tile)
    colours = classify_colours(pixels, glass_colour(pixels, detail))
    if (lightest - darkest).max() <= 2:
        stained = _stained_in_grey(pixels[..., 1], colours) & ~dilate(blacked_out, 1)
    else:
        stained = _stained(pixels[..., 1], colours, black, sizes)
    ink = nothing
    if rule == "auto":
        ink = find_marker(pixels, colours, blacked_out, sizes.tile, detail)
    # In a finer overview, the camera's noise would pass for walls.
    walls = colours.pinkish & _thin_lines(pixels[..., 1]) if overview.downsample >= 8 else nothing
    mask = _tidied(stained & ~ink, walls & ~ink, sizes) & ~ink & ~blacked_out
    mask = with_room_for_clusters(mask, colours.strong, dilate(ink | blacked_out, 1), sizes)
    # Damaged areas are tiled, so that the loss is counted and not passed off as glass.
    return Tissue(mask | overview.damaged, ink, overview.downsample)


def _check_brightfield(name: str, lightest: Pixels, darkest: Pixels) -> None:
    """Light that has passed through glass or stain is never dark in all of one channel."""
    signal = lightest > 12
    dark_field = (lightest < BLACK).sum() > 0.3 * lightest.size
    if dark_field and signal.sum() > 16 and np.median(darkest[signal]) < 20:
        raise not_brightfield(name, "it shows light on a dark background")


def _stained(green: Pixels, colours: ColourMasks, black: Mask, sizes: CellSizes) -> Mask:
    grey = colours.dark & ~colours.coloured & ~black
    stained = colours.coloured & ~black | _grainy(green, grey, sizes.tile)
    # The last cells run past the slide's edge into white, which on tinted glass gives them a hue.
    if min(stained.shape) > 1:
        stained[-1] &= stained[-2]
        stained[:, -1] &= stained[:, -2]
    return stained


def _stained_in_grey(grey: Pixels, colours: ColourMasks) -> Mask:
    """Mark what is dark, unless the glass fades into it, as in the corners of a camera's field."""
    return colours.dark & ~connected_to(~colours.dark, erode(low_gradient(grey, 3), 1))


def _grainy(channel: Pixels, grey: Mask, tile_cells: float) -> Mask:
    """Keep the grey that varies both across and down, unlike a shadow or a coverslip's edge."""
    block = max(4, round(tile_cells))
    blocks = block_numbers(np.argwhere(grey), block, grey.shape[1])
    blocks, counts = np.unique(blocks, return_counts=True)
    kept = np.zeros_like(grey)
    for index in blocks[counts > block**2 / 2].tolist():
        top, left = (block * place for place in divmod(index, grey.shape[1]))
        values = channel[top : top + block, left : left + block].astype(np.int16)
        down, across = (np.median(np.abs(np.diff(values, axis=axis))) for axis in (0, 1))
        if min(down, across) >= MIN_GREY_GRAIN:
            kept[max(0, top - block) : top + 2 * block, max(0, left - block) : left + 2 * block] = 1
    return kept & grey


def _thin_lines(channel: Pixels) -> Mask:
    """Mark what is darker than both its sides, unlike a tint of the glass."""
    return ndimage.black_tophat(channel, 3) >= MIN_WALL_DARKENING


def _tidied(mask: Mask, walls: Mask, sizes: CellSizes) -> Mask:
    """Drop dust, and fill the cells of fat beside the rest, but no larger hole."""
    if mask.all():
        return mask
    mask = close_gaps(remove_small_objects(mask, max_size=sizes.dust, connectivity=2))
    filled = remove_small_holes(close_gaps(mask | walls), max_size=int(2 * sizes.tile**2))
    # Walls count only where they enclose an area, and only in one piece with stained tissue.
    return connected_to(mask, mask | dilate(erode(filled, 2), 2))
