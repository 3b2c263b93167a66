"""Which tiles of a large bag a training step takes.

Tiles are drawn in square patches, so that they keep their neighbours. A patch is likelier to be
drawn if it is unlike the rest of the slide, or if the network attended to it when it last saw it,
so that a small lesion is not lost. Each tile's weight says how many it stands for.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from napari_jigsaw_mil.models.batch import Cells
from napari_jigsaw_mil.models.neighbours import grid_cells, neighbour_table

_LARGEST_EDGE, _SMALLEST_EDGE, _FEWEST_PATCHES = 8, 4, 20
# The shares of a sample that go to rare patches and to attended ones. The rest is spread evenly.
_RARE_SHARE, _ATTENDED_SHARE = 0.25, 0.25
_RAREST = 0.002


@dataclass(frozen=True)
class Sample:
    """The indices of the tiles drawn, in order, and the logarithm of how many each stands for."""

    tiles: np.ndarray
    log_weights: np.ndarray


class PatchSampler:
    """Draws from one bag, and remembers what the network made of it."""

    def __init__(self, unusual: np.ndarray, cells: Cells | None, limit: int) -> None:
        self.rarity, self.limit = _rarity(unusual, cells), limit
        self.attention = np.zeros(len(unusual), np.float32)

    def draw(self, cells: Cells | None, random: np.random.Generator) -> Sample:
        """Draw about ``limit`` tiles, and never more."""
        patches = self._patches(cells, random)
        sizes = np.bincount(patches)
        claims = (1 - _RARE_SHARE - _ATTENDED_SHARE) * sizes / len(patches)
        for share, values in ((_RARE_SHARE, self.rarity), (_ATTENDED_SHARE, self.attention)):
            claims += share * np.bincount(patches, values) / max(values.sum(), 1e-30)
        # Priority sampling (Duffield, Lund and Thorup, 2007), which fills the limit without bias.
        per_tile = claims / sizes
        priorities = per_tile / (1 - random.random(len(sizes)))
        order = np.argsort(-priorities, kind="stable")
        count = np.searchsorted(sizes[order].cumsum(), self.limit, side="right")
        chances = np.minimum(1, per_tile / priorities[order[count]])
        tiles = np.flatnonzero(np.isin(patches, order[:count]))
        return Sample(tiles, -np.log(chances[patches[tiles]]))

    def remember(self, sample: Sample, attention: np.ndarray) -> None:
        """Keep the attention that each tile of a sample got for itself, whatever its weight."""
        self.attention[sample.tiles] = attention

    def _patches(self, cells: Cells | None, random: np.random.Generator) -> np.ndarray:
        """Number each tile's patch, on a grid that shifts with every draw."""
        if cells is not None:
            edge = math.isqrt(self.limit // _FEWEST_PATCHES)
            edge = min(max(edge, _SMALLEST_EDGE), _LARGEST_EDGE, math.isqrt(self.limit))
            patches = _squares(cells, edge, random.integers(edge, size=2))
            if np.bincount(patches).max() <= self.limit:  # Tiles at points can share a cell.
                return patches
        return np.arange(len(self.rarity))


def _rarity(unusual: np.ndarray, cells: Cells | None) -> np.ndarray:
    """Return (N,), falling fast from the most unusual tiles and from the most unusual clusters."""
    measures = [unusual]
    if cells is not None:
        table = neighbour_table([grid_cells(cells, len(cells), "neighbours")], radius=1)
        measures.append(np.append(unusual, 0)[table].mean(1))
    ranks = rankdata(-np.array(measures), axis=1) / len(unusual)
    return (1 / (1 + (ranks / _RAREST) ** 2)).sum(0, dtype=np.float32)


def _squares(cells: Cells, edge: int, shift: np.ndarray) -> np.ndarray:
    squares = np.column_stack([cells[:, 0], (cells[:, 1:] - cells[:, 1:].min(0) + shift) // edge])
    keys = np.ravel_multi_index(tuple(squares.T), tuple(squares.max(0) + 1))
    return np.unique(keys, return_inverse=True)[1]
