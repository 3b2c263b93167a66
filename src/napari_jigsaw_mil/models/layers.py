"""The layers that the networks share."""

import numpy as np
import torch
from torch import Tensor, nn

from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.models.operations import linear, tanh


class Embedding(nn.Module):
    """Standardise each channel with the training slides' statistics, then project."""

    mean: Tensor
    spread: Tensor

    def __init__(self, features: int, width: int, normalises: bool = False) -> None:
        super().__init__()
        self.normalises = normalises
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.project = nn.Linear(features, width)

    def adapt(self, mean: np.ndarray, spread: np.ndarray) -> None:
        """Take on the training slides' statistics."""
        self.mean.copy_(torch.from_numpy(mean).float())
        self.spread.copy_(torch.from_numpy(spread).float())

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.spread)

    def forward(self, batch: Batch) -> Tensor:
        if batch.random is None:  # In pieces, to spare a copy of a large bag.
            parts = batch.features.split(2048)
            return torch.cat([self._projected(self.standardise(part)) for part in parts])
        x = self.standardise(batch.features)
        if batch.dropout:
            x *= dropout_mask(x, batch.dropout, batch.random)
        return self._projected(x)

    def _projected(self, x: Tensor) -> Tensor:
        h = linear(self.project, x).relu_()
        return normalised(h) if self.normalises else h


def normalised(h: Tensor) -> Tensor:
    """Layer norm with no learned gain: every tile's representation has the same size."""
    return nn.functional.layer_norm(h, h.shape[-1:])


def dropout_mask(x: Tensor, share: float, random: np.random.Generator) -> Tensor:
    """Tiles draw their masks from a small pool, which costs far less than a draw per value."""
    pool = (random.random((64, x.shape[1]), np.float32) >= share) / np.float32(1 - share)
    rows = torch.from_numpy(random.integers(len(pool), size=len(x))).to(x.device)
    return torch.from_numpy(pool).to(x).index_select(0, rows)


class AttentionPooling(nn.Module):
    """``a = softmax(wᵀ tanh(V z))`` (Ilse, Tomczak and Welling, ICML 2018)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.v = nn.Linear(width, min(128, width // 2))
        self.w = nn.Linear(self.v.out_features, 1, bias=False)

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        return self.from_hidden(linear(self.v, z), batch)

    def from_hidden(self, hidden: Tensor, batch: Batch) -> Tensor:
        return batch.softmax(self.w(tanh(hidden)).squeeze(1))
