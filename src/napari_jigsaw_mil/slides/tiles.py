"""Lay tiles on a lattice that starts at the slide's origin, whatever the tissue."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from napari_jigsaw_mil.errors import JigsawError, ScaleError
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Tiling
from napari_jigsaw_mil.slides.overview import read_overview
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.slides.tissue import Mask, Tissue, find_tissue

Coords = NDArray[np.int64]

MAX_TILES = 2_000_000
MAX_LATTICE_CELLS = 50_000_000
MAX_ENLARGEMENT = 4.1
MIN_TISSUE_SHARE = 0.25
_MASK_CELLS_PER_TILE = 10
_MAX_MASK_CELLS = 16_000_000


@dataclass(frozen=True)
class Lattice:
    """Tiles of ``size`` level-0 pixels, one every ``step``, read as ``tile_px`` pixels."""

    size: int
    step: int
    tile_px: int

    def read(self, slide: Slide, x: int, y: int) -> Pixels:
        """Read the tile whose top-left corner is at level-0 (x, y)."""
        return slide.read(x, y, self.tile_px, self.tile_px, self.size / self.tile_px)


def lattice_for(slide: Slide, tiling: Tiling, mpp: float | None) -> Lattice:
    """Turn a tiling in microns into level-0 pixels of a slide scanned at ``mpp``."""
    if tiling.native:
        size = tiling.tile_px
    elif mpp is None:
        raise ScaleError(
            f"The scale of {slide.name} is unknown: {slide.scale_fault}. Give its microns per "
            "pixel with --slide-mpp, or use the pixels as they are with --native."
        )
    elif mpp > MAX_ENLARGEMENT * tiling.mpp:
        raise JigsawError(
            f"{slide.name} was scanned at {mpp:.3g} µm/px, too coarse for tiles at "
            f"{tiling.mpp:g} µm/px. Use a finer scan, or train with a larger --mpp."
        )
    else:
        size = round(tiling.tile_px * tiling.mpp / mpp)
    lattice = Lattice(size, max(1, round(size * (1 - tiling.overlap))), tiling.tile_px)
    _check_count(slide, slide.size[0] * slide.size[1] // lattice.step**2, MAX_LATTICE_CELLS)
    return lattice


def detect_tissue(slide: Slide, lattice: Lattice, rule: str, progress: Progress) -> Tissue:
    """Find tissue at a resolution that suits the tiles."""
    width, height = slide.size
    finest = max(lattice.size / _MASK_CELLS_PER_TILE, np.sqrt(width * height / _MAX_MASK_CELLS), 1)
    # A power of two is a stored level in most pyramids, and the same in every container.
    downsample = float(2 ** np.round(np.log2(finest)))
    if rule == "not-white" and width * height <= _MAX_MASK_CELLS:
        downsample = 1.0  # The paper's rule counts single pixels.
    overview = read_overview(slide, downsample, progress)
    return find_tissue(slide.name, overview, lattice.size / downsample, rule)


def tiles_on(slide: Slide, lattice: Lattice, mask: Mask, downsample: float) -> Coords:
    """Return level-0 (x, y), in raster order, of the tiles that a mask covers enough of."""
    xs, left, right = _spans(slide.size[0], lattice, downsample, mask.shape[1])
    ys, top, bottom = _spans(slide.size[1], lattice, downsample, mask.shape[0])
    table = np.pad(mask.cumsum(1, dtype=np.int32).cumsum(0, dtype=np.int32), ((1, 0), (1, 0)))
    bands = table[bottom] - table[top]
    covered = bands[:, right] - bands[:, left]
    rows, columns = np.nonzero(covered >= MIN_TISSUE_SHARE * np.outer(bottom - top, right - left))
    _check_count(slide, len(rows), MAX_TILES)
    return np.column_stack([xs[columns], ys[rows]])


def tiles_at(slide: Slide, lattice: Lattice, points: np.ndarray) -> Coords:
    """Return the corners of tiles centred on (N, 2) level-0 points, in raster order."""
    if ((points < -1) | (points > np.add(slide.size, 1))).any():
        raise JigsawError(f"Some points lie outside {slide.name}. Give them in level-0 pixels.")
    _check_count(slide, len(points), MAX_TILES)
    corners = np.floor(points - lattice.size / 2 + 0.5).astype(np.int64)
    return np.unique(corners[:, ::-1], axis=0)[:, ::-1].copy()


def _spans(
    length: int, lattice: Lattice, downsample: float, cells: int
) -> tuple[Coords, Coords, Coords]:
    """Along one axis: tiles at least a quarter on the slide, and the mask cells that they span."""
    starts = np.arange(0, max(length - lattice.size // 4, 0) + 1, lattice.step, dtype=np.int64)
    first = np.minimum(np.round(starts / downsample).astype(np.int64), cells - 1)
    last = np.round((starts + lattice.size) / downsample).astype(np.int64)
    return starts, first, np.clip(last, first + 1, cells)


def _check_count(slide: Slide, count: int, limit: int) -> None:
    if count > limit:
        raise JigsawError(
            f"{slide.name} would give {count:,} tile positions; the limit is {limit:,}. "
            "Use a larger --mpp or --tile-px, or less --overlap."
        )


def reading_order(coords: Coords, lattice: Lattice, *, coarse_first: bool) -> NDArray[np.intp]:
    """Order tiles in compact blocks, so that neighbours share decoded pixels.

    With ``coarse_first``, every 16th row and column comes first, then every 8th, and so on.
    """
    column, row = (coords // lattice.step).T
    keys = [column, row, column // 8, row // 8]
    if coarse_first:
        bits = column | row | 16
        keys.append(-(bits & -bits))
    return np.lexsort(keys)
