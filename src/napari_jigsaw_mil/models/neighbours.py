"""Each tile's neighbours among those that exist, so that cost follows tissue."""

import math
from collections.abc import Sequence

import numpy as np

from napari_jigsaw_mil.models.batch import Cells


def lay_out(cells: Cells | None, size: int, layout: str) -> Cells:
    """Return a bag's (sheet, row, column), with no two tiles in one cell."""
    if cells is None or layout == "square":
        rank = np.arange(size) if cells is None else np.lexsort(cells.T[::-1]).argsort()
        return np.column_stack([np.zeros_like(rank), *np.divmod(rank, math.isqrt(size - 1) + 1)])
    cells = cells - cells.min(0)
    keys = np.ravel_multi_index(tuple(cells.T), tuple(cells.max(0) + 1))
    order = keys.argsort(kind="stable")
    # Off-lattice tiles can share a cell. The second of each goes on a sheet of its own, and so on.
    repeat = np.arange(size) - np.searchsorted(keys[order], keys[order])
    cells[order, 0] += repeat * (cells[:, 0].max() + 1)
    return cells


def neighbour_table(bags: Sequence[Cells], radius: int) -> np.ndarray:
    """Return (N, (2r+1)²) indices of each tile's surroundings in raster order; N marks a gap."""
    first_sheets = np.cumsum([0] + [bag[:, 0].max() + 1 for bag in bags[:-1]])
    sheet, row, column = np.concatenate(bags).T
    sheet = sheet + np.repeat(first_sheets, [len(bag) for bag in bags])
    rows, columns = row.max() + radius + 1, column.max() + radius + 1
    keys = (sheet * rows + row) * columns + column
    steps = np.arange(-radius, radius + 1)
    order = keys.argsort()
    ranked = keys[order]
    wanted = (steps[:, None] * columns + steps).reshape(-1, 1) + ranked
    found = np.searchsorted(ranked, wanted).clip(max=len(keys) - 1)
    table = np.empty(wanted.shape[::-1], np.int64)
    table[order] = np.where(ranked[found] == wanted, order[found], len(keys)).T
    return table
