"""Draw per-tile values on a small grid, never on an array the size of the slide."""

from dataclasses import dataclass

import numpy as np
import shapely

_MAX_CELLS_PER_EDGE = 8
_MAX_COVERED_CELLS = 4_000_000
_MAX_GRID_EDGE = 8192
# However far apart the tiles lie, the grid has at most this many cells, and so many more per tile.
_SPARE_CELLS, _CELLS_PER_TILE = 2_000_000, 64


@dataclass(frozen=True)
class Raster:
    """A grid of square cells, ``cell`` level-0 pixels wide, from the level-0 (x, y) ``origin``.

    Tiles on a lattice cover whole cells. Others are placed to an eighth of a tile, or less finely
    where few tiles span a large slide. Where tiles overlap, their values are averaged.
    """

    origin: tuple[int, int]
    cell: float
    shape: tuple[int, int]
    covered: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, coords: np.ndarray, size: float) -> "Raster":
        """Lay out tiles with (N, 2) top-left corners."""
        origin = coords.min(0)
        offsets = coords - origin
        exact = int(size) // int(np.gcd.reduce(offsets.ravel(), initial=int(size)))
        width, height = offsets.max(0) + float(size)
        finest = max(
            np.sqrt(width * height / (_SPARE_CELLS + _CELLS_PER_TILE * len(coords))),
            max(width, height) / _MAX_GRID_EDGE,
        )
        affordable = min(np.sqrt(_MAX_COVERED_CELLS / len(coords)), size / finest)
        span = max(1, min(exact, _MAX_CELLS_PER_EDGE, int(affordable)))
        cell = float(max(size / span, finest))
        column, row = np.round(offsets / cell).astype(np.int64).T
        shape = (int(row.max()) + span, int(column.max()) + span)
        within = (np.arange(span)[:, None] * shape[1] + np.arange(span)).ravel()
        covered = (row * shape[1] + column)[:, None] + within
        counts = np.bincount(covered.ravel(), minlength=shape[0] * shape[1]).astype(np.float32)
        return cls(
            (int(origin[0]), int(origin[1])), cell, shape, covered, np.where(counts, counts, np.nan)
        )

    def paint(self, values: np.ndarray) -> np.ndarray:
        """Return (rows, columns) values, NaN where there is no tile."""
        totals = np.bincount(
            self.covered.ravel(), np.repeat(values, self.covered.shape[1]), len(self.counts)
        )
        return (totals / self.counts).astype(np.float32).reshape(self.shape)

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """Level-0 (left, right, bottom, top)."""
        (x, y), (rows, columns) = self.origin, self.shape
        return x, x + columns * self.cell, y + rows * self.cell, y


def outline(coords: np.ndarray, size: float) -> shapely.Geometry:
    """Return the exact area of tiles, in the unit of their (N, 2) top-left corners."""
    x, y = coords[np.lexsort(coords.T)].T
    # Joining runs of tiles costs far less than joining every tile.
    breaks = (np.diff(y) != 0) | (np.diff(x) > size)
    first, last = np.r_[True, breaks], np.r_[breaks, True]
    runs = shapely.box(x[first], y[first], x[last] + size, y[last] + size)
    return shapely.union_all(runs).simplify(0)


def tile_at(coords: np.ndarray, size: float, x: float, y: float) -> int | None:
    """Return the tile that holds a level-0 point; of several, the one centred nearest."""
    distance = np.maximum(
        np.abs(coords[:, 0] + (size / 2 - x)), np.abs(coords[:, 1] + (size / 2 - y))
    )
    nearest = int(distance.argmin())
    return nearest if distance[nearest] <= size / 2 else None
