"""What goes into a network, and what comes out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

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
        return torch.from_numpy(weights).to(like.dtype).to(like.device)

    def each(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Apply a function to each bag's rows of the tensors, and join the results."""
        return torch.cat(list(map(function, *(tensor.split(self.sizes) for tensor in tensors))))


@dataclass(frozen=True)
class Output:
    """Logits (B, C), attention (N,), scores and contributions (N, C), and base (C,).

    ``shuffle_loss`` is the jigsaw loss, which exists in training only.
    """

    logits: Tensor
    attention: Tensor
    scores: Tensor
    contributions: Tensor
    base: Tensor
    shuffle_loss: Tensor | None = None
