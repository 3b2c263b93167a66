"""Lay tiles on a lattice that starts at the origin of each scene, whatever the tissue."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from napari_jigsaw_mil.errors import JigsawError, ScaleError
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Tiling
from napari_jigsaw_mil.slides.overview import Overview, read_overview
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.tiling.morphology import MIN_TISSUE_SHARE, CellSizes, Mask
from napari_jigsaw_mil.tiling.texture import detail_at
from napari_jigsaw_mil.tiling.tissue import Tissue, find_tissue

Coords = NDArray[np.int64]
Box = tuple[int, int, int, int]

MAX_TILES = 2_000_000
MAX_LATTICE_CELLS = 50_000_000
MAX_ENLARGEMENT = 4.1
# About a disc of 30 µm. A cluster of cells on a cytology slide is larger.
MAX_DUST_UM2 = 700
_MASK_CELLS_PER_TILE = 10
_MAX_MASK_CELLS = 16_000_000


@dataclass(frozen=True)
class Lattice:
    """Tiles of ``size`` level-0 pixels, one every ``step``, read as ``tile_px`` pixels.

    ``mpp`` is the scale of level 0, where it is known.
    """

    size: int
    step: int
    tile_px: int
    mpp: float | None = None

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
    step = max(1, round(size * (1 - tiling.overlap)))
    lattice = Lattice(size=size, step=step, tile_px=tiling.tile_px, mpp=mpp)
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
    sizes = _sizes_in_cells(lattice, downsample)
    mask, ink = np.zeros_like(overview.damaged), np.zeros_like(overview.damaged)

    def detail(top: int, left: int, row: int, column: int) -> float:
        progress.check()
        return detail_at(slide, downsample, top + row, left + column)

    for box in slide.boxes:  # Each scene has its own glass.
        rows, columns = cells = _cells_of(box, downsample)
        scene = Overview(overview.pixels[cells], overview.damaged[cells], downsample)
        close_up = partial(detail, rows.start, columns.start)
        found = find_tissue(slide.name, scene, close_up, sizes, rule)
        mask[cells], ink[cells] = found.mask, found.ink
    return Tissue(mask, ink, downsample)


def _sizes_in_cells(lattice: Lattice, downsample: float) -> CellSizes:
    tile = lattice.size / downsample
    dust = tile**2 / 16
    if lattice.mpp:
        dust = min(dust, max(1, MAX_DUST_UM2 / (lattice.mpp * downsample) ** 2))
    return CellSizes(tile=tile, step=lattice.step / downsample, dust=int(dust))


def _cells_of(box: Box, downsample: float) -> tuple[slice, slice]:
    """Return the rows and columns of a mask that a scene covers."""
    x, y, width, height = box
    rows = slice(int(y / downsample), math.ceil((y + height) / downsample))
    return rows, slice(int(x / downsample), math.ceil((x + width) / downsample))


def tiles_on(slide: Slide, lattice: Lattice, mask: Mask, downsample: float) -> Coords:
    """Return level-0 (x, y) of the tiles that a mask covers enough of, in raster order by scene."""
    scenes = [_tiles_in(box, lattice, mask, downsample) for box in slide.boxes]
    _check_count(slide, sum(map(len, scenes)), MAX_TILES)
    return np.concatenate(scenes)


def _tiles_in(box: Box, lattice: Lattice, mask: Mask, downsample: float) -> Coords:
    x, y, width, height = box
    mask = mask[_cells_of(box, downsample)]
    xs, left, right = _spans(width, lattice, downsample, mask.shape[1])
    ys, top, bottom = _spans(height, lattice, downsample, mask.shape[0])
    summed_area = mask.cumsum(1, dtype=np.int32).cumsum(0, dtype=np.int32)
    summed_area = np.pad(summed_area, ((1, 0), (1, 0)))
    bands = summed_area[bottom] - summed_area[top]
    covered = bands[:, right] - bands[:, left]
    rows, columns = np.nonzero(covered >= MIN_TISSUE_SHARE * np.outer(bottom - top, right - left))
    return np.column_stack([x + xs[columns], y + ys[rows]])


def tiles_at(slide: Slide, lattice: Lattice, points: np.ndarray) -> Coords:
    """Return the corners of tiles centred on (N, 2) level-0 points, in raster order."""
    if ((points < -1) | (points > np.add(slide.size, 1))).any():
        raise JigsawError(f"Some points lie outside {slide.name}. Give them in level-0 pixels.")
    _check_count(slide, len(points), MAX_TILES)
    corners = np.floor(points - lattice.size / 2 + 0.5).astype(np.int64)
    sorted_yx = np.unique(corners[:, ::-1], axis=0)
    return sorted_yx[:, ::-1].copy()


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
        keys.append(-_coarsest_stride(column, row))
    return np.lexsort(keys)


def _coarsest_stride(column: Coords, row: Coords) -> Coords:
    """Return the largest power of two, up to 16, that divides both a tile's column and its row."""
    bits = column | row | 16
    return bits & -bits  # The lowest bit that is set.
