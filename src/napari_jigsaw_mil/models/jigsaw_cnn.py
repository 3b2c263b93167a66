"""The jigsaw backbone of convolutions over the tile grid."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.models.batch import Batch, Dependencies, TileDependency
from napari_jigsaw_mil.models.jigsaw import Jigsaw
from napari_jigsaw_mil.models.layers import normalised, zero_linear
from napari_jigsaw_mil.models.operations import convolve


class ConvBlock(nn.Module):
    """``h + W gelu(depthwise₃ₓ₃(norm(h)))``"""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.empty(3, 3, width).uniform_(-1 / 3, 1 / 3))
        self.bias = nn.Parameter(torch.zeros(width))
        self.pointwise = zero_linear(width, width)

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
        """The weights are the size of the gradient of a tile's score at each tile's features."""
        table = self.table(batch)

        def of(tile: int) -> TileDependency:
            near, local = receptive_field(table, tile, len(self.blocks))
            with torch.enable_grad():
                x = batch.features[near].float().requires_grad_()
                h = self.embed(part := Batch(x, [len(near)], [None]))
                squares = [
                    torch.autograd.grad(score, x, retain_graph=True)[0].square().sum(1)
                    for score in self.map_weights @ self.mix(h, local, part)[0]
                ]
            sizes = torch.stack(squares).sum(0).sqrt() + 1e-20 * (near == tile)
            weights = sizes.new_zeros(len(table)).index_copy(0, near, sizes / sizes.sum())
            parts = self.parts(h.detach(), local) @ self.map_weights.T
            effects = parts.new_zeros(len(table), parts.shape[1]).index_copy(0, near, parts)
            return TileDependency(weights, float(1 - weights[tile]), effects)

        return of

    def parts(self, h: Tensor, table: Tensor) -> Tensor:
        """Split f of the first of n tiles into (n, width): itself alone, and what each other adds.

        The others join it one at a time, once in order and once in reverse. The mean of the two
        steps that each makes is its Shapley value where neighbours act singly or in pairs, and the
        parts always add up.
        """
        count = len(h)
        forward = torch.arange(count, device=h.device)
        turns = torch.stack([forward, -forward % count])
        # One copy of the tiles for each step of each order, in which those yet to come are gaps.
        present = (turns[:, None] <= forward[:, None]).flatten(0, 1)
        is_there = nn.functional.pad(present, (0, 1))[:, table]
        starts = count * torch.arange(2 * count, device=h.device)[:, None, None]
        tables = torch.where(is_there, table + starts, 2 * count**2).flatten(0, 1)
        copies = Batch(h.repeat(2 * count, 1), [count] * (2 * count), [None] * (2 * count))
        z = self.mix(copies.features, tables, copies)[::count].unflatten(0, (2, count))
        steps = z.diff(dim=1, prepend=torch.zeros_like(z[:, :1]))
        return (steps[0] + steps[1, turns[1]]) / 2


def receptive_field(table: Tensor, tile: int, depth: int) -> tuple[Tensor, Tensor]:
    """Return a tile, then the others within ``depth`` steps, and their table among themselves."""
    near = first = table.new_tensor([tile])
    for _ in range(depth):
        near = table[near].unique()
        near = near[near < len(table)]
    near = torch.cat([first, near[near != tile]])
    renumber = table.new_full((len(table) + 1,), len(near))
    renumber[near] = torch.arange(len(near), device=near.device)
    return near, renumber[table[near]]
