"""Each tile's neighbours among those that exist, so that cost follows tissue."""

import math
from collections.abc import Sequence

import numpy as np

from napari_jigsaw_mil.models.batch import Cells


def grid_cells(cells: Cells | None, size: int, layout: str) -> Cells:
    """Return a bag's (sheet, row, column), with no two tiles in one cell."""
    if cells is None:
        return _square_cells(np.arange(size))
    if layout == "square":
        raster_order = np.lexsort(cells.T[::-1])
        return _square_cells(raster_order.argsort())
    cells = cells - cells.min(0)
    keys = np.ravel_multi_index(tuple(cells.T), tuple(cells.max(0) + 1))
    order = keys.argsort(kind="stable")
    # Off-lattice tiles can share a cell. The second of each goes on a sheet of its own, and so on.
    earlier_in_cell = np.arange(size) - np.searchsorted(keys[order], keys[order])
    cells[order, 0] += earlier_in_cell * (cells[:, 0].max() + 1)
    return cells


def _square_cells(ranks: np.ndarray) -> Cells:
    """Fill the smallest square row by row, with each tile at its rank."""
    edge = math.ceil(math.sqrt(len(ranks)))
    rows, columns = np.divmod(ranks, edge)
    return np.column_stack([np.zeros_like(ranks), rows, columns])


def neighbour_table(bags: Sequence[Cells], radius: int) -> np.ndarray:
    """Return (N, (2r+1)²) indices of each tile's surroundings in raster order; N marks a gap."""
    keys, row_length = _raster_keys(bags, margin=radius)
    steps = np.arange(-radius, radius + 1)
    offsets = (steps[:, None] * row_length + steps).ravel()
    order = keys.argsort()
    sorted_keys = keys[order]
    wanted = offsets[:, None] + sorted_keys
    found = np.searchsorted(sorted_keys, wanted).clip(max=len(keys) - 1)
    table = np.empty((len(keys), len(offsets)), np.int64)
    table[order] = np.where(sorted_keys[found] == wanted, order[found], len(keys)).T
    return table


def _raster_keys(bags: Sequence[Cells], margin: int) -> tuple[np.ndarray, int]:
    """Number all cells in raster order, with a margin after each row and sheet.

    Returns each tile's number, and the length of a row.
    """
    first_sheets = np.cumsum([0] + [bag[:, 0].max() + 1 for bag in bags[:-1]])
    sheet, row, column = np.concatenate(bags).T
    sheet = sheet + np.repeat(first_sheets, [len(bag) for bag in bags])
    rows, columns = row.max() + margin + 1, column.max() + margin + 1
    return (sheet * rows + row) * columns + column, columns
