"""The jigsaw backbone of attention, a convolutional position encoding, and attention again."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.models.batch import Batch, Dependencies, TileDependency
from napari_jigsaw_mil.models.jigsaw import Jigsaw
from napari_jigsaw_mil.models.layers import NORM_EPSILON, normalised, share_of, zero_linear
from napari_jigsaw_mil.models.operations import convolve
from napari_jigsaw_mil.models.self_attention import ATTENTION_RATE


class LandmarkAttention(nn.Module):
    """Attention through learned landmarks L, in O(N): ``softmax(Q Lᵀ) softmax(L Kᵀ) V``."""

    def __init__(self, width: int, heads: int = 4, landmarks: int = 16) -> None:
        super().__init__()
        self.landmarks = nn.Parameter(torch.randn(1, heads, landmarks, width // heads))
        self.qkv = nn.Linear(width, 3 * heads * (width // heads))
        self.out = zero_linear(heads * (width // heads), width)

    def split(self, h: Tensor) -> Tensor:
        """Return (N, 3, heads, d)."""
        return self.qkv(normalised(h)).unflatten(1, (3, self.landmarks.shape[1], -1))

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        weights = () if batch.log_weights is None else (batch.log_weights,)
        return h + self.out(batch.each(self._attend, self.split(h), *weights))

    def _attend(self, qkv: Tensor, log_weights: Tensor | None = None) -> Tensor:
        q, k, v = qkv.permute(1, 2, 0, 3)[:, None]
        mask = None if log_weights is None else log_weights[None]
        summaries = scaled_dot_product_attention(self.landmarks, k, v, mask)
        heads = scaled_dot_product_attention(q, self.landmarks, summaries)[0]
        return heads.transpose(0, 1).flatten(1)

    def rows(self, h: Tensor, readout: Tensor) -> Callable[[int], tuple[Tensor, Tensor]]:
        """Return a function from a tile to its attention, and to what each tile sends it.

        They are (N,), averaged over heads, and (N, C), through the ``readout``.
        """
        qkv, landmarks = self.split(h), self.landmarks[0]
        q, k = torch.einsum("nphd,hld->phln", qkv[:, :2], landmarks) / landmarks.shape[-1] ** 0.5
        to_landmarks, from_tiles = q.softmax(1), k.softmax(2)
        by_head = (readout @ self.out.weight).unflatten(1, (len(landmarks), -1))
        offered = torch.einsum("nhd,chd->hnc", qkv[:, 2], by_head)

        def of(tile: int) -> tuple[Tensor, Tensor]:
            attention = (to_landmarks[:, None, :, tile] @ from_tiles)[:, 0]
            return attention.mean(0), (attention[..., None] * offered).sum(0)

        return of


class Ppeg(nn.Module):
    """TransMIL's position encoding: ``h + conv₇(h) + conv₅(h) + conv₃(h)``, run as one kernel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(torch.zeros(edge, edge, width) for edge in (7, 5, 3))
        self.bias = nn.Parameter(torch.zeros(width))

    @property
    def kernel(self) -> Tensor:
        """(49, width)"""
        seven, five, three = self.kernels
        return (seven + pad(five, (0, 0, 1, 1, 1, 1)) + pad(three, (0, 0, 2, 2, 2, 2))).flatten(
            0, 1
        )

    def forward(self, h: Tensor, table: Tensor) -> Tensor:
        return h + convolve(h, self.kernel, table) + self.bias


class JigsawTransformer(Jigsaw):
    """Attention, a convolutional position encoding, and attention again."""

    radius = 3
    self_attends = True
    tuned_rates: ClassVar[Mapping[str, float]] = {"first": 1, "second": 1, "pool": ATTENTION_RATE}

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.first = LandmarkAttention(architecture.width)
        self.ppeg = Ppeg(architecture.width)
        self.second = LandmarkAttention(architecture.width)

    def mix(self, h: Tensor, table: Tensor, batch: Batch) -> Tensor:
        return normalised(self.second(self.ppeg(self.first(h, batch), table), batch))

    def dependencies(self, batch: Batch) -> Dependencies:
        """The weights are the last layer's attention. The share compares the tile with it alone.

        Each of the three layers adds to the tile a sum over tiles, and the final norm only centres
        and scales the total. So the effects are those terms, centred and scaled alike.
        """
        table, embedded = self.table(batch), self.embed(batch)
        attended = self.first(embedded, batch)
        placed = self.ppeg(attended, table)
        total = self.second(placed, batch)
        readout = self.map_weights - self.map_weights.mean(1, keepdim=True)
        first, second = self.first.rows(embedded, readout), self.second.rows(placed, readout)

        def of(tile: int) -> TileDependency:
            weights, effects = second(tile)
            effects += first(tile)[1]
            is_there = table[tile] < len(table)
            near = table[tile, is_there]
            effects[near] += (self.ppeg.kernel[is_there] * attended[near]) @ readout.T
            effects[tile] += readout @ total[tile] - effects.sum(0)
            scale = (total[tile].var(correction=0) + NORM_EPSILON).sqrt()
            single = Batch(batch.features[tile : tile + 1], [1], [None])
            alone = self.mix(self.embed(single), self.table(single), single)[0]
            share = share_of(normalised(total[tile]) - alone, alone)
            return TileDependency(weights, share, effects / scale)

        return of
