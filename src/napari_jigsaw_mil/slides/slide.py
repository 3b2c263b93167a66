"""An open slide: a pyramid of levels that can be read at any scale."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from napari_jigsaw_mil.errors import DamagedRegionError, JigsawError
from napari_jigsaw_mil.pixels import Pixels, resize
from napari_jigsaw_mil.scene import Scene

# A level up to this much coarser than asked is enlarged, which spares four times the pixels.
LEVEL_TOLERANCE = 1.08


@dataclass(frozen=True)
class Level:
    """One resolution. ``read(x, y, width, height)`` takes its own pixels, inside its bounds."""

    width: int
    height: int
    downsample: float
    read: Callable[[int, int, int, int], Pixels]


@dataclass
class Slide:
    """A brightfield image as 8-bit RGB. Reading is safe from several threads.

    Attributes
    ----------
    levels
        Finest first.
    mpp
        Microns per level-0 pixel, or None where the file gives no plausible value.
    scale_fault
        Why ``mpp`` is None.
    origin
        Level-0 (x, y) of the scanned area, to which QuPath crops.
    """

    name: str
    levels: list[Level]
    mpp: float | None = None
    scale_fault: str = "its file records no scale"
    origin: tuple[int, int] = (0, 0)
    close: Callable[[], object] = field(default=lambda: None)
    scenes: tuple[Scene, ...] = ()
    doubted_mpp: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def size(self) -> tuple[int, int]:
        """Level-0 (width, height)."""
        return self.levels[0].width, self.levels[0].height

    @property
    def boxes(self) -> list[tuple[int, int, int, int]]:
        """Level-0 (x, y, width, height) of each scene. Between them is nothing but white."""
        return [(s.x, s.y, s.width, s.height) for s in self.scenes] or [(0, 0, *self.size)]

    def level_for(self, downsample: float) -> Level:
        """Return the coarsest level that is fine enough."""
        fine = [level for level in self.levels if level.downsample <= downsample * LEVEL_TOLERANCE]
        return fine[-1] if fine else self.levels[0]

    def read(self, x: float, y: float, width: int, height: int, downsample: float = 1) -> Pixels:
        """Read (height, width, 3) output pixels from level-0 (x, y), white beyond the edge."""
        level = self.level_for(downsample)
        ratio = downsample / level.downsample
        box = (x / level.downsample, y / level.downsample, width * ratio, height * ratio)
        left, top, across, down = (round(value) for value in box)
        return resize(self._padded(level, left, top, max(across, 1), max(down, 1)), width, height)

    def _padded(self, level: Level, x: int, y: int, width: int, height: int) -> Pixels:
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + width, level.width), min(y + height, level.height)
        if right <= left or bottom <= top:
            return np.full((height, width, 3), 255, np.uint8)
        try:
            inside = level.read(left, top, right - left, bottom - top)
        except (JigsawError, MemoryError):
            raise
        except Exception as error:  # The decoders' errors have no common base.
            if isinstance(error, OSError) and error.errno:
                raise  # A disk or network fault may pass, so it is not recorded as damage.
            where = f"x={round(left * level.downsample)}, y={round(top * level.downsample)}"
            raise DamagedRegionError(f"{self.name} is damaged at {where}: {error}") from error
        if inside.shape[:2] == (height, width):
            return inside
        padded = np.full((height, width, 3), 255, np.uint8)
        padded[top - y : bottom - y, left - x : right - x] = inside
        return padded

    def shape_at(self, downsample: float) -> tuple[int, int]:
        """Return the (rows, columns) that cover the slide at a downsample."""
        width, height = self.size
        return math.ceil(height / downsample), math.ceil(width / downsample)
