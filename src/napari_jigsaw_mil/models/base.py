"""The contract that every network keeps.

A bag has N tiles. The slide's logits are ``base + contributions.sum(0)``, so the map explains the
number. A tile's score is what the slide would score if it were all like that tile.
"""

import importlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.models.operations import tanh
from napari_jigsaw_mil.settings import Training

Cells = NDArray[np.int64]

_SEEDING = threading.Lock()


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a network. One output means regression.

    With an ``encoder``, which is then trained too, the ``features`` of a tile are its pixels.
    """

    name: str
    features: int
    outputs: int
    width: int = 128
    layout: str = "neighbours"
    pooling: str = "attention"
    encoder: str | None = None
    instance_norm: bool = False


@dataclass(frozen=True)
class Batch:
    """B bags laid end to end, so that there is no padding.

    Attributes
    ----------
    features
        (N, D), the tiles of all bags.
    sizes
        Tiles in each bag.
    cells
        For each bag, its tiles' (slide, row, column), or None where it has no positions.
    random
        Present in training only: the source of dropout and shuffling.
    check
        To be called within long computations. It raises when the user has cancelled.
    """

    features: Tensor
    sizes: list[int]
    cells: list[Cells | None]
    random: np.random.Generator | None = None
    dropout: float = 0.0
    augment: tuple[str, ...] = ()
    check: Callable[[], None] = lambda: None

    @cached_property
    def members(self) -> Tensor:
        """(B, N): which bag each tile is in."""
        bags = np.repeat(np.eye(len(self.sizes), dtype=bool), self.sizes, axis=1)
        return torch.from_numpy(bags).to(self.features.device)

    def softmax(self, values: Tensor) -> Tensor:
        """Softmax of (N,) values within each bag."""
        return torch.where(self.members, values, -torch.inf).softmax(1).sum(0)

    def total(self, values: Tensor) -> Tensor:
        """Sum (N, C) values within each bag, to (B, C)."""
        return self.members.to(values.dtype) @ values

    def uniform(self, like: Tensor) -> Tensor:
        """(N,) equal weights that sum to 1 within each bag."""
        weights = np.repeat(1 / np.array(self.sizes), self.sizes)
        return torch.from_numpy(
            weights.astype(np.float32 if like.dtype != torch.float64 else float)
        ).to(like.device)

    def each(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Apply a function to each bag's rows of the tensors, and join the results."""
        return torch.cat(list(map(function, *(tensor.split(self.sizes) for tensor in tensors))))


@dataclass(frozen=True)
class Output:
    """Logits (B, C), attention (N,), scores and contributions (N, C), and base (C,).

    ``disorder`` is the jigsaw loss, which exists in training only.
    """

    logits: Tensor
    attention: Tensor
    scores: Tensor
    contributions: Tensor
    base: Tensor
    disorder: Tensor | None = None


# Given a tile: (N,) weights of the tiles that shaped it, and the share that the others have in it.
Dependencies = Callable[[int], tuple[Tensor, float]]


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
        h = self.project(x).relu()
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
        return self.from_hidden(self.v(z), batch)

    def from_hidden(self, hidden: Tensor, batch: Batch) -> Tensor:
        return batch.softmax(self.w(tanh(hidden)).squeeze(1))


class Network(nn.Module):
    """Base of all models. A subclass gives ``forward``, and ``dependencies`` if tiles interact."""

    #: False where the probability is a share of votes, which has no additive logits to calibrate.
    additive = True
    #: Whether frozen features are normalised after their projection.
    normalises = False

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.embed = _embedding(architecture, self.normalises)
        self.classifier = nn.Linear(architecture.width, architecture.outputs)

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    def dependencies(self, batch: Batch) -> Dependencies | None:
        """Prepare the dependency maps of one bag, each of which then costs O(N)."""
        return None

    def context_rate(self, placed: bool) -> float:
        """Return the share of the learning rate for layers other than embed, pool and classifier.

        Layers that mix tiles can memorise slides, so they do best when they learn more slowly.
        ``placed`` says whether the tiles' positions are known.
        """
        return 1.0

    def loss(self, batch: Batch, targets: Tensor, weights: Tensor, training: Training) -> Tensor:
        """Return the training loss, for (B,) targets and weights."""
        return supervision(self(batch), batch, targets, weights, training.tile_loss)

    def evidence(self, z: Tensor) -> Tensor:
        """Return ``U z``: (N, C)."""
        return z @ self.classifier.weight.T

    def pooled(self, evidence: Tensor, attention: Tensor, batch: Batch) -> Output:
        """Return the output of ``logit = Σ a_j (U z_j) + b``."""
        return self.output(evidence, attention[:, None] * evidence, attention, batch)

    def output(
        self, evidence: Tensor, contributions: Tensor, attention: Tensor, batch: Batch
    ) -> Output:
        """Add up contributions, centred across classes so that zero means no evidence."""
        contributions, base = centred(contributions), centred(self.classifier.bias)
        logits = batch.total(contributions) + base
        return Output(logits, attention, centred(evidence) + base, contributions, base)


def _embedding(architecture: Architecture, normalises: bool) -> Embedding:
    if architecture.encoder is None:
        return Embedding(architecture.features, architecture.width, normalises)
    from napari_jigsaw_mil.models.pixels import PixelEmbedding

    return PixelEmbedding(architecture)


def centred(values: Tensor) -> Tensor:
    """Remove what all classes share, which softmax ignores."""
    return values - values.mean(-1, keepdim=True) if values.shape[-1] > 1 else values


def task_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return each bag's cross-entropy, or its Huber loss where there is one output."""
    if logits.shape[1] == 1:
        return nn.functional.huber_loss(logits[:, 0], targets.to(logits.dtype), reduction="none")
    return nn.functional.cross_entropy(logits, targets, reduction="none")


def supervision(
    output: Output, batch: Batch, targets: Tensor, weights: Tensor, tile_loss: float
) -> Tensor:
    """The bags' loss, plus the loss of their tiles' scores against the bag's label.

    A tile weighs its attention, up to an even share. Where evidence is everywhere, every tile then
    becomes an example; where it is a small lesion, the normal tissue round it is left out.
    """
    losses = task_loss(output.logits, targets)
    if tile_loss:
        labels = targets[batch.members.max(0).indices]
        shares = torch.minimum(output.attention.detach(), batch.uniform(output.scores))
        tiles = task_loss(output.scores, labels) * shares
        losses = losses + tile_loss * batch.total(tiles[:, None])[:, 0]
    return (losses * weights).mean()


def build_network(architecture: Architecture, seed: int = 0) -> Network:
    """Build the catalogue's network with seeded weights, leaving torch's own seed as it was."""
    entry = MODELS[architecture.name]
    module, name = entry.network.split(":")
    network_class = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    with _SEEDING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return network_class(architecture, **entry.options)
