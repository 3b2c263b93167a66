"""The loss that the networks share. The task supplies its criterion."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from napari_jigsaw_mil.models.batch import Batch, Output

#: The loss of each of n rows, from (n, C) logits and (n,) targets.
Criterion = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Supervision:
    """The (B,) targets and weights of a batch's bags, and the task's loss."""

    targets: Tensor
    weights: Tensor
    criterion: Criterion


def supervised_loss(
    output: Output, batch: Batch, supervision: Supervision, tile_loss: float
) -> Tensor:
    """The bags' loss, plus the loss of their tiles' scores against the bag's label.

    A tile weighs its attention, up to an even share. Where evidence is everywhere, every tile then
    becomes an example; where it is a small lesion, the normal tissue round it is left out.
    """
    losses = supervision.criterion(output.logits, supervision.targets)
    if tile_loss:
        targets = supervision.targets[batch.members.max(0).indices]
        shares = torch.minimum(output.attention.detach(), batch.uniform(output.scores))
        tiles = supervision.criterion(output.scores, targets) * shares
        losses = losses + tile_loss * batch.total(tiles[:, None])[:, 0]
    return (losses * supervision.weights).mean()
