"""ACMIL: Zhang and others, ECCV 2024.

a^m   = softmax(gated attention m of h), for five branches m
logit = U Σ_j mean_m(a^m_j) h_j + b
loss  = task(logit) + mean_m task(U^m Σ_j a^m_j h_j + b^m) + mean_{m<n} cos(a^m, a^n)

In training, each branch loses six of its ten top tiles, drawn at random.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.comparator import Comparator, GatedAttention
from napari_jigsaw_mil.models.losses import Supervision
from napari_jigsaw_mil.settings import Training

BRANCHES = 5
TOP_TILES = 10
MASKED_SHARE = 0.6


class Acmil(Comparator):
    """Several branches of attention, kept apart and kept off their favourite tiles."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        width, outputs = architecture.width, architecture.outputs
        self.pool = GatedAttention(width, BRANCHES)
        self.branches = nn.ModuleList(nn.Linear(width, outputs) for _ in range(BRANCHES))

    def forward(self, batch: Batch) -> Output:
        h = self.embed(batch)
        return self.pooled(self.evidence(h), self._attention(h, batch).mean(1), batch)

    def loss(self, batch: Batch, supervision: Supervision, training: Training) -> Tensor:
        h = self.embed(batch)
        attention = self._attention(h, batch)
        z = torch.stack([batch.total(a[:, None] * h) for a in attention.T])
        by_branch = [
            supervision.criterion(classifier(own), supervision.targets)
            for classifier, own in zip(self.branches, z, strict=True)
        ]
        losses = (
            supervision.criterion(self.classifier(z.mean(0)), supervision.targets)
            + torch.stack(by_branch).mean(0)
            + batch.each(_mean_cosine, attention)
        )
        return (losses * supervision.weights).mean()

    def _attention(self, h: Tensor, batch: Batch) -> Tensor:
        """Return (N, branches), each summing to 1 within a bag."""

        def of_bag(logits: Tensor) -> Tensor:
            return (_mask_top(logits, batch.random) if batch.random else logits).softmax(0)

        return batch.each(of_bag, self.pool(h))


def _mask_top(logits: Tensor, random: np.random.Generator) -> Tensor:
    """Under 100 tiles, the top is a tenth of the bag: ten tiles could be all of its evidence."""
    top = min(TOP_TILES, len(logits) // 10)
    places = random.random((top, BRANCHES)).argsort(0)[: int(MASKED_SHARE * top)]
    ranked = logits.detach().argsort(dim=0, descending=True, stable=True)
    tiles = ranked.gather(0, torch.from_numpy(places).to(logits.device))
    return logits.scatter(0, tiles, -torch.inf)


def _mean_cosine(attention: Tensor) -> Tensor:
    """Return, as (1,), the mean over pairs of branches."""
    unit = normalize(attention, dim=0)
    pairs = BRANCHES * (BRANCHES - 1) / 2
    return (unit.T @ unit).triu(1).sum()[None] / pairs
