"""Work out how a pyramid's levels lie on each other.

Sizes alone do not say: some writers pad each level to whole tiles. Where they leave a doubt, a
few small patches are compared.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from napari_jigsaw_mil.errors import DamagedRegionError
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.slides.slide import Level, Slide

Size = tuple[int, int]

# Patches of a copy correlate near 1 with their original, and those of other tissue near 0.
MIN_CORRELATION = 0.4
_USUAL_STEPS = (2, 4, 3, 8, 16)
_LARGEST_TILE_PX = 1024
_BLANK_STD, _BLANK_DIFFERENCE = 4, 8
# For each TIFF or EXIF orientation: whether stored x and y run backwards, and are then swapped.
_ORIENTATIONS = {
    2: (True, False, False),
    3: (True, True, False),
    4: (False, True, False),
    5: (False, False, True),
    6: (False, True, True),
    7: (True, True, True),
    8: (True, False, True),
}


def downsample_of(base: Sequence[int], size: Sequence[int]) -> float:
    """Return a level's downsample: the whole number, where only rounding of sizes hides it."""
    ratio = float(max(base) / max(size))
    whole = max(1, round(ratio))
    return float(whole) if abs(max(base) / whole - max(size)) <= 1 else ratio


def aligned(stored: Sequence[Level]) -> list[Level]:
    """Give each level its downsample, cut off its padding, and drop any that fits nowhere."""
    levels = [stored[0]]
    for level in stored[1:]:
        if placed := placed_under(levels, level):
            levels.append(placed)
    return levels


def placed_under(finer: Sequence[Level], level: Level, *, prove: bool = False) -> Level | None:
    """Return a level as the next of a pyramid. To ``prove`` it, sizes are never enough."""
    base = finer[0].size
    candidates = possible_downsamples(base, level.size, finer[-1].downsample)
    by_size = next((d for d in candidates if _is_exact(base, level.size, d) and not prove), None)
    placed = {d: _cropped(level, base, d) for d in candidates}
    if candidates != [by_size]:
        scores = {d: _least_correlation(finer[-1], placed[d]) for d in candidates}
        if scores and max(scores.values()) >= MIN_CORRELATION:
            return placed[max(scores, key=scores.__getitem__)]
    return placed[by_size] if by_size else None


def possible_downsamples(base: Size, size: Size, finer: float) -> list[float]:
    """Return what a level's size allows, after a level at the downsample ``finer``."""
    ratio = downsample_of(base, size)
    exact = [ratio] if ratio > finer and _is_exact(base, size, ratio) else []
    tile = min(math.gcd(*size), _LARGEST_TILE_PX) if math.gcd(*size) % 16 == 0 else 0
    may_be_one_tile = size == (tile, tile)
    if exact and math.log2(ratio).is_integer() and not may_be_one_tile:
        return exact
    padded = [
        finer * step
        for step in _USUAL_STEPS
        if all(abs(s - b / (finer * step)) < tile for b, s in zip(base, size, strict=True))
    ]
    return list(dict.fromkeys(exact + padded))


def _is_exact(base: Size, size: Size, downsample: float) -> bool:
    return all(abs(b / downsample - s) <= 2 for b, s in zip(base, size, strict=True))


def _cropped(level: Level, base: Size, downsample: float) -> Level:
    width, height = (
        min(s, math.ceil(b / downsample)) for b, s in zip(base, level.size, strict=True)
    )
    return replace(level, width=width, height=height, downsample=downsample)


def _least_correlation(fine: Level, coarse: Level) -> float:
    """Return the least correlation of some patches. Without evidence against, it just passes."""
    ratio = coarse.downsample / fine.downsample
    edge = min(int(np.clip(768 / ratio, 8, 32)), *coarse.size)
    original = Slide("", [replace(fine, downsample=1)])
    correlations = []
    with suppress(DamagedRegionError):
        for (x, y), patch in _telling_patches(Slide("", [replace(coarse, downsample=1)]), edge):
            span = math.ceil(edge * ratio)
            area = _grey(original.read(x * ratio, y * ratio, span, span))
            averaged, picked = _reductions(area, edge, ratio)
            if patch.std() >= _BLANK_STD:
                correlations.append(max(_correlation(patch, a) for a in (averaged, picked)))
            elif abs(patch.mean() - averaged.mean()) > _BLANK_DIFFERENCE:
                return 0.0
    return min(correlations, default=MIN_CORRELATION)


def _reductions(area: np.ndarray, edge: int, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """Reduce a square to ``edge`` pixels as writers do: by averaging, and by picking pixels."""
    starts = (np.arange(edge) * ratio).astype(int)
    counts = np.diff(starts, append=len(area))
    sums = np.add.reduceat(np.add.reduceat(area, starts, 0), starts, 1)
    return sums / np.outer(counts, counts), area[np.ix_(starts, starts)]


def _telling_patches(image: Slide, edge: int) -> list[tuple[Size, np.ndarray]]:
    """Return grey patches with their (x, y): the most varied, and the darkest."""
    is_small = math.prod(image.size) <= 2**21
    whole = _grey(image.read(0, 0, *image.size)) if is_small else None
    xs, ys = (
        np.unique(np.linspace(0, length - edge, 24 if is_small else 7).astype(int)).tolist()
        for length in image.size
    )
    patches = {}
    for y, x in product(ys, xs):
        if whole is None:
            patches[x, y] = _grey(image.read(x, y, edge, edge))
        else:
            patches[x, y] = whole[y : y + edge, x : x + edge]
    places, stack = list(patches), np.stack(list(patches.values()))
    varied, dark = np.argsort(-stack.std((1, 2)))[:2], np.argsort(stack.mean((1, 2)))[:2]
    return [(places[number], stack[number]) for number in np.union1d(varied, dark)]


def _grey(pixels: Pixels) -> np.ndarray:
    return (pixels[..., 0].astype(np.float32) + pixels[..., 1] + pixels[..., 2]) / 3


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one.ravel(), other.ravel())[0, 1]) if other.std() > 0.1 else 0.0


def swaps_axes(orientation: int) -> bool:
    """Tell whether an image is stored on its side."""
    return orientation in _ORIENTATIONS and _ORIENTATIONS[orientation][2]


def upright(level: Level, orientation: int) -> Level:
    """Turn a level as its TIFF or EXIF orientation says."""
    if orientation not in _ORIENTATIONS:
        return level
    flip_x, flip_y, swap = _ORIENTATIONS[orientation]

    def read(x: int, y: int, width: int, height: int) -> Pixels:
        if swap:
            x, y, width, height = y, x, height, width
        left = level.width - x - width if flip_x else x
        top = level.height - y - height if flip_y else y
        stored = level.read(left, top, width, height)
        pixels = stored[:: -1 if flip_y else 1, :: -1 if flip_x else 1]
        return np.ascontiguousarray(pixels.swapaxes(0, 1) if swap else pixels)

    width, height = (level.height, level.width) if swap else level.size
    return Level(width, height, level.downsample, read)
