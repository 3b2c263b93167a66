"""Classify an overview's cells by their colour against the glass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.tiling.morphology import Mask

MIN_CHROMA = 9
MIN_DARKENING = 25
# The wall of a fat cell fills a small part of an overview's pixel, so it is very faint there.
MIN_WALL_PINK = 1.0
# Colours are judged a band of rows at a time, which stays in the processor's cache.
_BAND_VALUES = 2**18


class ColourMasks(NamedTuple):
    """Masks of an overview's cells.

    ``coloured``, ``strong`` and ``vivid`` have a hue, each deeper than the last. ``inky`` have a
    colour that H&E and DAB lack. ``dark`` may be grey, and ``pinkish`` is the faintest eosin.
    """

    coloured: Mask
    strong: Mask
    vivid: Mask
    inky: Mask
    dark: Mask
    pinkish: Mask


def classify_colours(pixels: Pixels, glass: NDArray[np.float32]) -> ColourMasks:
    """Judge each cell as if the glass were white."""
    bands = np.array_split(pixels, min(len(pixels), pixels.size // _BAND_VALUES + 1))
    return ColourMasks(*np.concatenate([_classify_band(band, glass) for band in bands], axis=1))


def channel_extremes(
    red: np.ndarray, green: np.ndarray, blue: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's lightest and darkest channel."""
    return np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)


def _classify_band(pixels: Pixels, glass: NDArray[np.float32]) -> ColourMasks:
    red, green, blue = (pixels[..., c].astype(np.float32) * (255 / glass[c]) for c in range(3))
    lightest, darkest = channel_extremes(red, green, blue)
    chroma = lightest - darkest
    green_ink = (green > red + 25) & (green > blue - 10)
    blue_ink = (blue > red + 60) & ((green > red + 30) | (red < 0.3 * blue))
    black_ink = (np.maximum(red, blue) < 90) & (chroma < 18)
    # Eosin lets more blue through than red ink does, and DAB less red than orange or yellow ink.
    warm = (red > blue + 60) & (blue - green < 0.25 * chroma)
    red_ink = warm & ((red > 200) | (green < 0.5 * red))
    return ColourMasks(
        # Stain has a hue and takes light away. Shadows and coverslip edges are grey.
        coloured=(chroma > MIN_CHROMA) & (darkest < 255 - MIN_CHROMA),
        strong=(chroma > 15) & (darkest < 200),
        vivid=(chroma > 50) & (darkest < 140),
        inky=(green_ink | blue_ink | black_ink | red_ink) & (darkest < 255 - MIN_DARKENING),
        dark=green < 255 - MIN_DARKENING,
        pinkish=np.minimum(red, blue) > green + MIN_WALL_PINK,
    )
