"""ILRA: Xiang and Zhang, ICLR 2023.

Att(Q, X) = norm(O + relu(W O)), where O = norm(Q′ + multi-head attention(Q′, X)) and Q′ = W_q Q
gated(Q, X) = Att(Q, X) ⊙ SiLU(W_g Q)
block(X) = gated(X, gated(L, X)), for r learned vectors L
logit = U Att(s, block(block(h))) + b, for one learned vector s

Layers follow the pooling, so the logit is no sum over tiles and there are no maps.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.comparator import Comparator

BLOCKS = 2
HEADS = 8
RANK = 1


class Attention(nn.Module):
    """Att, of (M, width) queries to (N, width) tiles."""

    def __init__(self, width: int, gated: bool) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.attend = nn.MultiheadAttention(width, math.gcd(width, HEADS))
        self.first_norm = nn.LayerNorm(width)
        self.out = nn.Linear(width, width)
        self.second_norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, width) if gated else None

    def forward(self, queries: Tensor, x: Tensor) -> Tensor:
        q = self.query(queries)
        o = self.first_norm(q + self.attend(q, x, x, need_weights=False)[0])
        o = self.second_norm(o + self.out(o).relu())
        return o * silu(self.gate(queries)) if self.gate else o


class LowRankBlock(nn.Module):
    """Tiles meet only through r vectors, so the cost is linear in the tiles."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.latent = _learned_vectors(RANK, width)
        self.gather = Attention(width, gated=True)
        self.spread = Attention(width, gated=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.spread(x, self.gather(self.latent, x))


class Ilra(Comparator):
    """Iterative low-rank attention, then pooling by a learned query."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.blocks = nn.Sequential(*(LowRankBlock(architecture.width) for _ in range(BLOCKS)))
        self.seed = _learned_vectors(1, architecture.width)
        self.pool = Attention(architecture.width, gated=False)

    def forward(self, batch: Batch) -> Output:
        z = batch.each(lambda h: self.pool(self.seed, self.blocks(h)), self.embed(batch))
        return self.without_maps(self.classifier(z), batch)


def _learned_vectors(count: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(count, width)))
