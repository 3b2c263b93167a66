"""The losses that the networks share."""

import torch
from torch import Tensor, nn

from napari_jigsaw_mil.models.batch import Batch, Output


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
