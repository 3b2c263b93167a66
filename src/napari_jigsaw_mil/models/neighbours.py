"""Convolution over the tiles that exist, so that cost follows tissue and no cell is padding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_jigsaw_mil.models.base import Cells

_CHUNK_VALUES = {"cpu": 2**19, "cuda": 2**26, "mps": 2**24}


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


def convolve(h: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    """Depthwise convolution of (N, C) tiles with (K, C) weights. Gaps count as zero."""
    return _Convolution.apply(h, weight, table)


class _Convolution(torch.autograd.Function):
    """Being neighbours is mutual, so the backward pass gathers too, with the kernel reversed."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, weight: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(h, weight, table)
        out = torch.empty_like(h)
        for rows, around in _surroundings(h, table):
            torch.sum(around.mul_(weight), 1, out=out[rows])
        return out

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        h, weight, table = ctx.saved_tensors
        to_h, to_weight, reverse = torch.empty_like(h), torch.zeros_like(weight), weight.flip(0)
        for rows, around in _surroundings(gradients[0], table):
            to_weight += (around * h[rows, None]).sum(0)
            torch.sum(around.mul_(reverse), 1, out=to_h[rows])
        return to_h, to_weight.flip(0), None


def _surroundings(values: Tensor, table: Tensor) -> Any:
    padded = torch.cat([values, values.new_zeros(1, values.shape[1])])
    count = max(1, _CHUNK_VALUES[values.device.type] // (table.shape[1] * values.shape[1]))
    for start in range(0, len(values), count):
        rows = slice(start, start + count)
        yield rows, torch.nn.functional.embedding(table[rows], padded)
