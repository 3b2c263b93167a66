"""Find tissue by its colour against the glass.

The thresholds are absolute. One that adapts, such as Otsu's, always splits the picture in two:
it finds tissue on blank glass, and glass in an image that is all tissue.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import remove_small_holes, remove_small_objects

from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.slides.arrays import not_brightfield
from napari_jigsaw_mil.slides.overview import Overview

Mask = NDArray[np.bool_]

BLACK = 35
MIN_CHROMA = 9
MIN_DARKENING = 25
# The wall of a fat cell fills a small part of an overview's pixel, so it is very faint there.
MIN_WALL_PINK, MIN_WALL_DARKENING = 1.0, 3
# Colours are judged a band of rows at a time, which stays in the processor's cache.
_BAND_VALUES = 2**18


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


def find_tissue(name: str, overview: Overview, tile_cells: float, rule: str = "auto") -> Tissue:
    """Mark tissue in an overview in which a tile's edge spans ``tile_cells`` pixels."""
    pixels = overview.pixels
    nothing = np.zeros(pixels.shape[:2], bool)
    if rule in {"all", "points"}:
        return Tissue(~nothing, nothing, overview.downsample)
    lightest, darkest = _extremes(*np.moveaxis(pixels, 2, 0))
    if rule == "not-white":
        return Tissue(darkest < 220, nothing, overview.downsample)
    black = lightest < BLACK
    padding = _solid(black, tile_cells)
    _check_brightfield(name, lightest[:-1, :-1], darkest[:-1, :-1])
    glass = _glass_colour(pixels, lightest, darkest)
    bands = np.array_split(pixels, min(len(pixels), pixels.size // _BAND_VALUES + 1))
    colours = np.concatenate([_colours(band, glass) for band in bands], axis=1)
    coloured, darkened, inky, pinkish = colours
    is_grey_scan = (lightest - darkest).max() <= 2
    stained = darkened & ~_grown(padding, 1) if is_grey_scan else coloured & ~black
    # Marker comes in solid strokes.
    ink = _grown(_solid(inky, tile_cells), 2) & ~black if rule == "auto" else nothing
    # In a finer overview, the camera's noise would pass for walls.
    walls = pinkish & _thin_lines(pixels[..., 1]) if overview.downsample >= 8 else nothing
    mask = _tidied(stained & ~ink, walls & ~ink, tile_cells) & ~ink & ~padding
    # Damaged areas are tiled, so that the loss is counted and not passed off as glass.
    return Tissue(mask | overview.damaged, ink, overview.downsample)


def _extremes(
    red: np.ndarray, green: np.ndarray, blue: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)


def _check_brightfield(name: str, lightest: Pixels, darkest: Pixels) -> None:
    """Light that has passed through glass or stain is never dark in all of one channel."""
    signal = lightest > 12
    dark_field = (lightest < BLACK).sum() > 0.3 * lightest.size
    if dark_field and signal.sum() > 16 and np.median(darkest[signal]) < 20:
        raise not_brightfield(name, "it shows light on a dark background")


def _glass_colour(pixels: Pixels, lightest: Pixels, darkest: Pixels) -> NDArray[np.float32]:
    """Return the typical colour of bright, smooth, nearly neutral pixels, or white if few are."""
    step = max(1, int(np.sqrt(darkest.size / 100_000)))
    here, beside = np.s_[::step, :-1:step], np.s_[::step, 1::step]
    smooth = np.abs(darkest[here].astype(np.int16) - darkest[beside]) <= 2
    sample = pixels[here].astype(np.int16)
    # Eosin takes out green above all; a lamp's tint leaves it between red and blue.
    pink = np.minimum(sample[..., 0], sample[..., 2]) - sample[..., 1] > 6
    bright = (darkest[here] > 170) & (lightest[here] - darkest[here] < 32) & smooth & ~pink
    # Pure white is the filling of unscanned areas, when there is other glass beside it.
    scanned = bright & (darkest[here] < 254)
    if scanned.sum() <= 0.03 * scanned.size:
        return np.full(3, 255, np.float32)
    return np.median(sample[scanned], axis=0).astype(np.float32)


def _colours(pixels: Pixels, glass: NDArray[np.float32]) -> Mask:
    """Return four masks: coloured like a stain, dark, coloured like ink, and faintly pink."""
    red, green, blue = (pixels[..., c].astype(np.float32) * (255 / glass[c]) for c in range(3))
    lightest, darkest = _extremes(red, green, blue)
    chroma = lightest - darkest
    # Stain has a hue and takes light away. Shadows and coverslip edges are grey.
    coloured = (chroma > MIN_CHROMA) & (darkest < 255 - MIN_CHROMA)
    # These are colours that H&E and DAB do not have.
    green_ink = (green > red + 25) & (green > blue - 10)
    blue_ink = (blue > red + 60) & ((green > red + 30) | (red < 0.3 * blue))
    black_ink = (np.maximum(red, blue) < 90) & (chroma < 18)
    inky = green_ink | blue_ink | black_ink
    pinkish = np.minimum(red, blue) > green + MIN_WALL_PINK
    return np.stack([coloured, green < 255 - MIN_DARKENING, inky, pinkish])


def _thin_lines(channel: Pixels) -> Mask:
    """Mark what is darker than both its sides, unlike a tint of the glass."""
    return ndimage.black_tophat(channel, 3) >= MIN_WALL_DARKENING


def _solid(mask: Mask, tile_cells: float) -> Mask:
    """Keep the areas that are larger than a tile, unlike a dark nucleus."""
    return remove_small_objects(mask, max_size=int(tile_cells**2)) if mask.any() else mask


def _grown(mask: Mask, cells: int) -> Mask:
    return ndimage.maximum_filter(mask, 2 * cells + 1) if mask.any() else mask


def _tidied(mask: Mask, walls: Mask, tile_cells: float) -> Mask:
    """Drop dust, and fill the cells of fat beside the rest, but no larger hole."""
    if mask.all():
        return mask
    mask = remove_small_objects(mask, max_size=int(tile_cells**2 / 16), connectivity=2)
    mask = _closed(mask)
    filled = remove_small_holes(_closed(mask | walls), max_size=int(2 * tile_cells**2))
    # Walls count only where they enclose an area, and only in one piece with stained tissue.
    pieces, count = ndimage.label(mask | ndimage.grey_opening(filled, 5))
    anchored = np.zeros(count + 1, bool)
    anchored[pieces[mask]] = True
    return anchored[pieces]


def _closed(mask: Mask) -> Mask:
    return ndimage.minimum_filter(_grown(mask, 1), 3)
