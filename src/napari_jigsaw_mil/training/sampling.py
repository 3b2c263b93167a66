"""Which tiles of a large bag a training step takes.

Tiles are drawn in square patches, so that they keep their neighbours. A patch is likelier to be
drawn if it is unlike the rest of the slide, or if the network attended to it when it last saw it,
so that a small lesion is not lost. Each tile's weight says how many it stands for.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from napari_jigsaw_mil.models.batch import Cells
from napari_jigsaw_mil.models.neighbours import grid_cells, neighbour_table

_LARGEST_EDGE, _SMALLEST_EDGE, _FEWEST_PATCHES = 8, 4, 16
# The shares of a sample that go to rare patches and to attended ones. The rest is spread evenly.
_RARE_SHARE, _ATTENDED_SHARE = 0.25, 0.25
_SKETCH_WIDTH, _ANCHORS, _NEAREST_ANCHORS = 32, 256, 8
_RAREST = 0.002


@dataclass(frozen=True)
class Sample:
    """The indices of the tiles drawn, in order, and the logarithm of how many each stands for."""

    tiles: np.ndarray
    log_weights: np.ndarray


class PatchSampler:
    """Draws from one bag, and remembers what the network made of it."""

    def __init__(self, rarity: np.ndarray, limit: int) -> None:
        self.rarity, self.limit = rarity, limit
        self.attention = np.zeros(len(rarity), np.float32)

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


def rarity(features: Tensor, cells: Cells | None) -> np.ndarray:
    """Return (N,): 1 for the tiles least like the rest of their slide, falling fast for others.

    A tile is rare if few others are near it in feature space. Each is first averaged with its
    neighbours, so that a patch of rare tissue stands out from single odd tiles. No label is used.
    """
    random = np.random.default_rng(0)
    projection = random.standard_normal((features.shape[1], _SKETCH_WIDTH), np.float32)
    std = features[:: len(features) // 2000 + 1].float().std(0, correction=0).cpu()
    scaled = torch.from_numpy(projection) / std.clamp_min(0.05 * std.mean() + 1e-12)[:, None]
    parts = (part.float() @ scaled.to(part.device) for part in features.split(4096))
    sketch = torch.cat(list(parts)).cpu()
    sketch -= sketch.mean(0)
    if cells is not None:
        table = torch.from_numpy(neighbour_table([grid_cells(cells, len(cells), "neighbours")], 1))
        sketch = pad(sketch, (0, 0, 0, 1))[table].mean(1)
    anchors = sketch[random.permutation(len(sketch))[:_ANCHORS]]
    nearest = min(_NEAREST_ANCHORS, len(anchors))
    distances = torch.cdist(sketch, anchors).topk(nearest, largest=False).values.mean(1)
    ranks = distances.argsort(descending=True, stable=True).argsort().numpy()
    return (1 / (1 + (ranks / (_RAREST * len(ranks))) ** 2)).astype(np.float32)


def _squares(cells: Cells, edge: int, shift: np.ndarray) -> np.ndarray:
    squares = np.column_stack([cells[:, 0], (cells[:, 1:] - cells[:, 1:].min(0) + shift) // edge])
    keys = np.ravel_multi_index(tuple(squares.T), tuple(squares.max(0) + 1))
    return np.unique(keys, return_inverse=True)[1]
