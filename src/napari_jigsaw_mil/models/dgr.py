"""DGR-MIL: Zhu and others, ECCV 2024.

One network f embeds the tiles, x = f(tiles), and K learned global vectors, G = f(vectors).
The tiles attend to each other, and a class token attends to G and then to the tiles.

loss = task + 0.1 · triplet − 0.1 · log det(Ĝ Ĝᵀ), where the rows of Ĝ have length 1
triplet = mean_k max(0, 1 + cos(G_k, negative centre) − cos(G_k, positive centre))

A centre is a moving average of the mean x of its class's bags. A norm follows the pooling, so the
logit is no sum over tiles and there are no maps.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot

from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.comparator import Comparator, require_two_classes
from napari_jigsaw_mil.models.losses import Supervision
from napari_jigsaw_mil.settings import Training

GLOBAL_VECTORS = 5
HEADS = 8
LANDMARKS = 64
TRIPLET = 0.1
DIVERSITY = 0.1
MOMENTUM = 0.4
_JITTER = 1e-5


class SelfAttention(nn.Module):
    """``norm(x + attention(norm(x)))``, of one bag."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = math.gcd(width, HEADS)
        self.first_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width)
        self.second_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.first_norm(x)).unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3)
        heads = nystrom_attention(q / math.sqrt(q.shape[-1]), k, v)
        return self.second_norm(x + self.out(heads.transpose(0, 1).flatten(1)))


class Dgr(Comparator):
    """Diverse global representation."""

    #: (2, width): of the negative bags, and of the positive ones.
    centres: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        require_two_classes(architecture)
        width = architecture.width
        self.second_layer = nn.Sequential(nn.Linear(width, width), nn.ReLU())
        self.vectors = nn.Parameter(torch.randn(GLOBAL_VECTORS, self.embed.project.in_features))
        self.token = nn.Parameter(torch.randn(1, width))
        self.among_tiles = SelfAttention(width)
        self.among_vectors = SelfAttention(width)
        self.pool = nn.MultiheadAttention(width, math.gcd(width, HEADS))
        self.out = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.register_buffer("centres", torch.zeros(2, width))

    def forward(self, batch: Batch) -> Output:
        return self.without_maps(self._logits(*self._embedded(batch), batch), batch)

    def loss(self, batch: Batch, supervision: Supervision, training: Training) -> Tensor:
        x, vectors = self._embedded(batch)
        task = supervision.criterion(self._logits(x, vectors, batch), supervision.targets)
        classes = one_hot(supervision.targets, 2).to(x.dtype)
        for tiles, own in zip(x.detach().split(batch.sizes), classes, strict=True):
            self.centres = self.centres.lerp(tiles.mean(0), (1 - MOMENTUM) * own[:, None])
        unit = normalize(vectors, dim=1)
        to_negative, to_positive = normalize(self.centres, dim=1) @ unit.T
        triplet = (1 + to_negative - to_positive).relu().mean()
        log_volume = torch.logdet(unit @ unit.T + _JITTER * torch.eye(len(unit), device=x.device))
        return (task * supervision.weights).mean() + TRIPLET * triplet - DIVERSITY * log_volume

    def _embedded(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return x and G."""
        vectors = self.embed.project(self.vectors).relu()
        return self.second_layer(self.embed(batch)), self.second_layer(vectors)

    def _logits(self, x: Tensor, vectors: Tensor, batch: Batch) -> Tensor:
        token = self.among_vectors(torch.cat([self.token, vectors]))[:1]

        def pooled(tiles: Tensor) -> Tensor:
            h = self.among_tiles(tiles)
            return self.pool(token, h, h, need_weights=False)[0]

        return self.classifier(self.out(batch.each(pooled, x)))


def nystrom_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Approximate ``softmax(q kᵀ) v`` for (heads, N, d) in O(N) (Xiong and others, AAAI 2021).

    The landmarks are the means of runs of tiles. With no more tiles than those, it is exact.
    """
    tiles = q.shape[1]
    if tiles <= LANDMARKS:
        return (q @ k.mT).softmax(-1) @ v
    runs = one_hot(torch.arange(tiles, device=q.device) * LANDMARKS // tiles, LANDMARKS).T.to(q)
    means = runs / runs.sum(1, keepdim=True)
    q_marks, k_marks = means @ q, means @ k
    between = _pseudoinverse((q_marks @ k_marks.mT).softmax(-1))
    return (q @ k_marks.mT).softmax(-1) @ (between @ ((q_marks @ k.mT).softmax(-1) @ v))


def _pseudoinverse(a: Tensor) -> Tensor:
    """Six steps of the Nyströmformer's iteration, for matrices whose rows sum to 1."""
    identity = torch.eye(a.shape[-1], device=a.device)
    z = a.mT / a.sum(-2).amax(-1)[:, None, None]
    for _ in range(6):
        az = a @ z
        z = z @ (13 * identity - az @ (15 * identity - az @ (7 * identity - az))) / 4
    return z
