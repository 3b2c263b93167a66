"""DTFD-MIL: Zhang and others, CVPR 2022, with its three ways to distil.

A bag's tiles are dealt at random into pseudo-bags, which all take its label. Tier 1 pools and
classifies each, and hands on what it distils from each. Tier 2 pools and classifies those.

maxs     the tile with the most positive ``a_j U h_j``
maxmins  that tile, and the one with the least
afs      the pooled ``Σ_j a_j h_j``

loss = mean of tier 1's task losses + tier 2's, which trains tier 2 alone

Which tiles count depends on the deal, so there are no maps.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.comparator import Comparator, GatedAttention, require_two_classes
from napari_jigsaw_mil.models.losses import Supervision
from napari_jigsaw_mil.settings import Training

PSEUDO_BAGS = 5


class Dtfd(Comparator):
    """Double-tier feature distillation."""

    def __init__(
        self, architecture: Architecture, distil: Literal["maxs", "maxmins", "afs"]
    ) -> None:
        super().__init__(architecture)
        if distil != "afs":
            require_two_classes(architecture)
        self.distil = distil
        self.first_pool = GatedAttention(architecture.width)
        self.first_classifier = nn.Linear(architecture.width, architecture.outputs)
        self.pool = GatedAttention(architecture.width)

    def forward(self, batch: Batch) -> Output:
        return self.without_maps(self._tiers(batch)[1], batch)

    def loss(self, batch: Batch, supervision: Supervision, training: Training) -> Tensor:
        first, second = self._tiers(batch)
        of_pseudo_bags = [
            supervision.criterion(logits, target.expand(len(logits), *target.shape)).mean()
            for logits, target in zip(first, supervision.targets, strict=True)
        ]
        losses = torch.stack(of_pseudo_bags) + supervision.criterion(second, supervision.targets)
        return (losses * supervision.weights).mean()

    def _tiers(self, batch: Batch) -> tuple[list[Tensor], Tensor]:
        """Return each bag's (pseudo-bags, C) logits of tier 1, and the (B, C) of tier 2."""
        first, second = [], []
        for h in self.embed(batch).split(batch.sizes):
            # In prediction the deal is fixed, so that a bag always gets the same answer.
            hands = deal(len(h), batch.random or np.random.default_rng(0))
            members = torch.from_numpy(hands).to(h.device)
            attention = torch.where(members, self.first_pool(h).T, -torch.inf).softmax(1)
            first.append(self.first_classifier(attention @ h))
            distilled = self._distilled(h, attention, members)
            second.append(self.pool(distilled).softmax(0).T @ distilled)
        return first, self.classifier(torch.cat(second))

    @torch.no_grad()
    def _distilled(self, h: Tensor, attention: Tensor, members: Tensor) -> Tensor:
        if self.distil == "afs":
            return attention @ h
        negative, positive = self.first_classifier.weight
        margins = attention * (h @ (positive - negative))
        most = torch.where(members, margins, -torch.inf).argmax(1)
        least = torch.where(members, margins, torch.inf).argmin(1)
        return h[most if self.distil == "maxs" else torch.cat([most, least])]


def deal(tiles: int, random: np.random.Generator) -> np.ndarray:
    """Return (pseudo-bags, tiles): which tiles each pseudo-bag holds. None is empty."""
    count = min(PSEUDO_BAGS, tiles)
    return random.permutation(tiles) % count == np.arange(count)[:, None]
