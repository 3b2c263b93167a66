"""The jigsaw models: Chen, Qiu, Zhu and others, ICCV 2025.

A network f that sees tile order runs twice with shared weights, on the bag X and on a shuffled
copy, and is trained with ``task loss + λ · 1/(2N) · ‖S[f(X)] − f(S[X])‖²``. The objective is the
authors'; the two backbones are this project's. f ends in a norm with no learned gain, so the loss
cannot be met by shrinking features.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, pad, scaled_dot_product_attention

from napari_jigsaw_mil.models.base import Architecture, Dependencies, Network
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.layers import AttentionPooling, normalised
from napari_jigsaw_mil.models.losses import Supervision, supervised_loss
from napari_jigsaw_mil.models.neighbours import grid_cells, neighbour_table
from napari_jigsaw_mil.models.operations import convolve
from napari_jigsaw_mil.settings import Training


class Jigsaw(Network):
    """The Siamese frame. A subclass gives ``mix``: f, after the per-tile embedding."""

    radius: int

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.pool = (
            AttentionPooling(architecture.width) if architecture.pooling == "attention" else None
        )

    def mix(self, h: Tensor, table: Tensor, batch: Batch) -> Tensor:
        raise NotImplementedError

    def forward(self, batch: Batch, shuffle: Tensor | None = None) -> Output:
        h, table = self.embed(batch), self.table(batch)
        z = self.mix(h, table, batch)
        attention = self.pool(z, batch) if self.pool else batch.uniform(z)
        output = self.pooled(self.evidence(z), attention, batch)
        if shuffle is None:
            return output
        gaps = z.index_select(0, shuffle) - self.mix(h.index_select(0, shuffle), table, batch)
        squared_gaps = torch.linalg.vecdot(gaps, gaps)
        shuffle_loss = squared_gaps @ batch.uniform(z) / (2 * len(batch.sizes))
        return replace(output, shuffle_loss=shuffle_loss)

    def loss(self, batch: Batch, supervision: Supervision, training: Training) -> Tensor:
        if not training.jigsaw_lambda or batch.random is None:
            return super().loss(batch, supervision, training)
        bags = np.split(np.arange(len(batch.features)), np.cumsum(batch.sizes[:-1], dtype=int))
        shuffle = np.concatenate([batch.random.permutation(tiles) for tiles in bags])
        output = self(batch, torch.from_numpy(shuffle).to(batch.features.device))
        task = supervised_loss(output, batch, supervision, training.tile_loss)
        return task + training.jigsaw_lambda * output.shuffle_loss

    def context_rate(self, placed: bool) -> float:
        # Without positions, neighbours are arbitrary and there is little to learn from them.
        return 0.5 if placed else 0.03

    def table(self, batch: Batch) -> Tensor:
        """Return each tile's neighbours under the layout."""
        layout = self.architecture.layout
        bags = [
            grid_cells(cells, size, layout)
            for cells, size in zip(batch.cells, batch.sizes, strict=True)
        ]
        return torch.from_numpy(neighbour_table(bags, self.radius)).to(batch.features.device)


def _zero_init_linear(inputs: int, outputs: int) -> nn.Linear:
    """A layer that starts at zero, so that context enters only as far as it is learned."""
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class ConvBlock(nn.Module):
    """``h + W gelu(depthwise₃ₓ₃(norm(h)))``"""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.empty(3, 3, width).uniform_(-1 / 3, 1 / 3))
        self.bias = nn.Parameter(torch.zeros(width))
        self.pointwise = _zero_init_linear(width, width)

    def forward(self, h: Tensor, table: Tensor) -> Tensor:
        around = convolve(normalised(h), self.kernel.flatten(0, 1), table)
        return h + self.pointwise(gelu(around.add_(self.bias)))


class JigsawCnn(Jigsaw):
    """Residual convolution blocks over the tile grid."""

    radius = 1

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.blocks = nn.ModuleList(ConvBlock(architecture.width) for _ in range(2))

    def mix(self, h: Tensor, table: Tensor, batch: Batch) -> Tensor:
        for block in self.blocks:
            h = block(h, table)
        return normalised(h)

    def dependencies(self, batch: Batch) -> Dependencies:
        """The size of the gradient of a tile's score with respect to each tile's features."""
        table = self.table(batch)

        def of(tile: int) -> tuple[Tensor, float]:
            near, local = _receptive_field(table, tile, len(self.blocks))
            with torch.enable_grad():
                x = batch.features[near].float().requires_grad_()
                part = Batch(x, [len(near)], [None])
                scores = self.centred(self.evidence(self.mix(self.embed(part), local, part)))
                squares = [
                    torch.autograd.grad(score, x, retain_graph=True)[0].square().sum(1)
                    for score in scores[near == tile][0]
                ]
            sizes = torch.stack(squares).sum(0).sqrt() + 1e-20 * (near == tile)
            weights = sizes.new_zeros(len(table)).index_copy(0, near, sizes / sizes.sum())
            return weights, float(1 - weights[tile])

        return of


def _receptive_field(table: Tensor, tile: int, depth: int) -> tuple[Tensor, Tensor]:
    """Return the tiles within ``depth`` steps, and their table among themselves."""
    near = table.new_tensor([tile])
    for _ in range(depth):
        near = table[near].unique()
        near = near[near < len(table)]
    renumber = table.new_full((len(table) + 1,), len(near))
    renumber[near] = torch.arange(len(near), device=near.device)
    return near, renumber[table[near]]


class LandmarkAttention(nn.Module):
    """Attention through learned landmarks L, in O(N): ``softmax(Q Lᵀ) softmax(L Kᵀ) V``."""

    def __init__(self, width: int, heads: int = 4, landmarks: int = 16) -> None:
        super().__init__()
        self.landmarks = nn.Parameter(torch.randn(1, heads, landmarks, width // heads))
        self.qkv = nn.Linear(width, 3 * heads * (width // heads))
        self.out = _zero_init_linear(heads * (width // heads), width)

    def split(self, h: Tensor) -> Tensor:
        """Return (N, 3, heads, d)."""
        return self.qkv(normalised(h)).unflatten(1, (3, self.landmarks.shape[1], -1))

    def forward(self, h: Tensor, batch: Batch) -> Tensor:
        return h + self.out(batch.each(self._attend, self.split(h)))

    def _attend(self, qkv: Tensor) -> Tensor:
        q, k, v = qkv.permute(1, 2, 0, 3)[:, None]
        summaries = scaled_dot_product_attention(self.landmarks, k, v)
        heads = scaled_dot_product_attention(q, self.landmarks, summaries)[0]
        return heads.transpose(0, 1).flatten(1)

    def factors(self, h: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N, m) and (m, N), whose product is the attention averaged over heads."""
        scores = torch.einsum("nphd,hld->pnhl", self.split(h)[:, :2], self.landmarks[0])
        to_landmarks, from_tiles = scores / self.landmarks.shape[-1] ** 0.5
        heads = self.landmarks.shape[1]
        return to_landmarks.softmax(2).flatten(1) / heads, from_tiles.softmax(0).flatten(1).T


class Ppeg(nn.Module):
    """TransMIL's position encoding: ``h + conv₇(h) + conv₅(h) + conv₃(h)``, run as one kernel."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(torch.zeros(edge, edge, width) for edge in (7, 5, 3))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, h: Tensor, table: Tensor) -> Tensor:
        seven, five, three = self.kernels
        kernel = seven + pad(five, (0, 0, 1, 1, 1, 1)) + pad(three, (0, 0, 2, 2, 2, 2))
        return h + convolve(h, kernel.flatten(0, 1), table) + self.bias


class JigsawTransformer(Jigsaw):
    """Attention, a convolutional position encoding, and attention again."""

    radius = 3

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.first = LandmarkAttention(architecture.width)
        self.ppeg = Ppeg(architecture.width)
        self.second = LandmarkAttention(architecture.width)

    def mix(self, h: Tensor, table: Tensor, batch: Batch) -> Tensor:
        return normalised(self.second(self.ppeg(self.first(h, batch), table), batch))

    def dependencies(self, batch: Batch) -> Dependencies:
        """The last layer's attention row. The share compares the tile with itself alone."""
        h = self.ppeg(self.first(self.embed(batch), batch), self.table(batch))
        rows, columns = self.second.factors(h)
        z = normalised(self.second(h, batch))

        def of(tile: int) -> tuple[Tensor, float]:
            single = Batch(batch.features[tile : tile + 1], [1], [None])
            alone = self.mix(self.embed(single), self.table(single), single)[0]
            change = (z[tile] - alone).norm()
            return rows[tile] @ columns, float(change / (alone.norm() + change).clamp_min(1e-12))

        return of
