"""A small picture of a whole slide, read in bounded memory."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from napari_jigsaw_mil.errors import DamagedRegionError
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.slides.slide import Slide

_BLOCK_PX = 2048
_SMALLEST_BLOCK_PX = 64


@dataclass(frozen=True)
class Overview:
    """``pixels[row, column]`` covers ``downsample`` level-0 pixels each way from the origin."""

    pixels: Pixels
    damaged: NDArray[np.bool_]
    downsample: float


def read_overview(slide: Slide, downsample: float, progress: Progress) -> Overview:
    """Read the whole slide at a downsample."""
    rows, columns = slide.shape_at(downsample)
    return read_area(slide, 0, 0, columns, rows, downsample, progress)


def read_area(
    slide: Slide,
    column: int,
    row: int,
    columns: int,
    rows: int,
    downsample: float,
    progress: Progress,
) -> Overview:
    """Read an area given in downsampled pixels. What cannot be decoded is white, and marked."""
    pixels = np.full((rows, columns, 3), 255, np.uint8)
    damaged = np.zeros((rows, columns), bool)
    ratio = downsample / slide.level_for(downsample).downsample

    def fill(top: int, left: int, bottom: int, right: int, edge: int) -> None:
        for y, x in product(range(top, bottom, edge), range(left, right, edge)):
            progress.check()
            height, width = min(edge, bottom - y), min(edge, right - x)
            area = np.s_[y : y + height, x : x + width]
            try:
                pixels[area] = slide.read(
                    (column + x) * downsample, (row + y) * downsample, width, height, downsample
                )
            except DamagedRegionError:
                if edge >= 8 and edge * ratio > _SMALLEST_BLOCK_PX:
                    fill(y, x, y + height, x + width, edge // 4)
                else:
                    damaged[area] = True

    fill(0, 0, rows, columns, max(1, int(_BLOCK_PX / ratio)))
    return Overview(pixels, damaged, downsample)
