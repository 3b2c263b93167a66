"""What goes into a network, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Cells = NDArray[np.int64]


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
    log_weights
        (N,), in training only. In every softmax and mean, a tile counts as this many, in logs.
    check
        To be called within long computations. It raises when the user has cancelled.
    """

    features: Tensor
    sizes: list[int]
    cells: list[Cells | None]
    random: np.random.Generator | None = None
    dropout: float = 0.0
    augment: tuple[str, ...] = ()
    log_weights: Tensor | None = None
    check: Callable[[], None] = lambda: None

    @cached_property
    def members(self) -> Tensor:
        """(B, N): which bag each tile is in."""
        bags = np.repeat(np.eye(len(self.sizes), dtype=bool), self.sizes, axis=1)
        return torch.from_numpy(bags).to(self.features.device)

    def softmax(self, values: Tensor) -> Tensor:
        """Softmax of (N,) values within each bag."""
        if self.log_weights is not None:
            values = values + self.log_weights
        return torch.where(self.members, values, -torch.inf).softmax(1).sum(0)

    def total(self, values: Tensor) -> Tensor:
        """Sum (N, C) values within each bag, to (B, C)."""
        return self.members.to(values.dtype) @ values

    def uniform(self, like: Tensor) -> Tensor:
        """(N,) even shares, which sum to 1 within each bag."""
        if self.log_weights is not None:
            return self.softmax(torch.zeros_like(self.log_weights))
        weights = np.repeat(1 / np.array(self.sizes), self.sizes)
        return torch.from_numpy(weights).to(like.dtype).to(like.device)

    def each(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Apply a function to each bag's rows of the tensors, and join the results."""
        return torch.cat(list(map(function, *(tensor.split(self.sizes) for tensor in tensors))))


@dataclass(frozen=True)
class Output:
    """Logits (B, C), attention (N,), scores and contributions (N, C), and base (C,).

    Attributes
    ----------
    shuffle_loss
        The jigsaw loss, in training only.
    distant
        (N, C): the part of each score that self-attention brought from the whole slide.
    sharpness
        (B,), in training only: the variance of self-attention's scores before their softmax.
    """

    logits: Tensor
    attention: Tensor
    scores: Tensor
    contributions: Tensor
    base: Tensor
    shuffle_loss: Tensor | None = None
    distant: Tensor | None = None
    sharpness: Tensor | None = None


class TileDependency(NamedTuple):
    """What one network says of one tile.

    Attributes
    ----------
    weights
        (N,), summing to 1: how much each tile shaped it.
    share
        From 0 to 1: how much of its representation comes from other tiles.
    effects
        (N, C): what each tile adds to its score. With the base, they sum to that score.
    """

    weights: Tensor
    share: float
    effects: Tensor


Dependencies = Callable[[int], TileDependency]
