"""torchmil's models behind our contract, for comparisons. They give logits and no maps."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.comparator import Comparator, require_two_classes
from napari_jigsaw_mil.models.losses import Supervision
from napari_jigsaw_mil.settings import Training

_WIDTHS = {"TransMIL": "att_dim", "TransformerABMIL": "transf_att_dim"}


class Torchmil(Comparator):
    """One of torchmil's binary models with its own layers and loss.

    It gets the same projection of the features, dropout and schedule as our models.
    """

    def __init__(self, architecture: Architecture, name: str) -> None:
        super().__init__(architecture)
        require_two_classes(architecture)
        if architecture.encoder:
            raise JigsawError(f"{architecture.name} handles frozen encoders only.")
        try:
            peers = import_cleanly("torchmil.models")
        except ImportError as error:
            raise JigsawError(
                f'{architecture.name} needs torchmil: pip install "torchmil>=1.0.2".'
            ) from error
        width = {_WIDTHS[name]: architecture.width} if name in _WIDTHS else {}
        self.peer = getattr(peers, name)(in_shape=(architecture.width,), **width)
        self._masked = name == "DTFDMIL"  # It fails without a mask.
        if name == "CLAM_SB":
            self.peer.inst_loss_fn = SmoothSvm()

    def forward(self, batch: Batch) -> Output:
        margins = torch.cat(
            [self._call(self.peer.predict, x, return_inst_pred=False) for x in self._bags(batch)]
        )
        return self.without_maps(torch.stack([-margins, margins], 1) / 2, batch)

    def loss(self, batch: Batch, supervision: Supervision, training: Training) -> Tensor:
        losses: list[Any] = [
            sum(self._call(self.peer.compute_loss, x, Y=target[None])[1].values())
            for x, target in zip(self._bags(batch), supervision.targets, strict=True)
        ]
        return (torch.stack(losses) * supervision.weights).mean()

    def _bags(self, batch: Batch) -> tuple[Tensor, ...]:
        return self.embed(batch).split(batch.sizes)

    def _call(self, method: Any, x: Tensor, **more: Any) -> Any:
        if not self._masked:
            return method(X=x[None], **more)
        # DTFD groups tiles with NumPy's global generator. Seeding it by the bag repeats a run.
        state = np.random.get_state()
        np.random.seed(int(x[0].abs().sum() * 1000) % 2**32)
        try:
            return method(X=x[None], mask=x.new_ones(1, len(x)), **more)
        finally:
            np.random.set_state(state)


class SmoothSvm(nn.Module):
    """CLAM's loss of tiles, ``log Σ_c exp(x_c + [c ≠ y] − x_y)``, for (n, 2) x and (n, 1) y.

    That of torchmil 1.0.2 sums over the tiles where it should over the classes, and has no minimum.
    """

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        classes = targets[:, 0].long()
        return cross_entropy(logits + 1 - one_hot(classes, 2), classes)
