"""What the models of other papers share, which are here to be compared with."""

from torch import Tensor, nn

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.models.base import Architecture, Network
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.losses import Supervision, supervised_loss
from napari_jigsaw_mil.settings import Training


class Comparator(Network):
    """A network that is trained with its own paper's loss, and so with no tile loss."""

    def loss(self, batch: Batch, supervision: Supervision, training: Training) -> Tensor:
        return supervised_loss(self(batch), batch, supervision, tile_loss=0)

    def without_maps(self, logits: Tensor, batch: Batch) -> Output:
        """Return (B, C) logits that are no sum over tiles, for an entry that is compare-only."""
        nothing = logits.new_zeros(len(batch.features), logits.shape[1])
        return Output(self.centred(logits), batch.uniform(logits), nothing, nothing, nothing[0])


class GatedAttention(nn.Module):
    """``W (tanh(V h) ⊙ sigmoid(U h))``: (N, branches) of attention before its softmax."""

    def __init__(self, width: int, branches: int = 1) -> None:
        super().__init__()
        hidden = min(128, width // 2)
        self.v = nn.Linear(width, hidden)
        self.u = nn.Linear(width, hidden)
        self.w = nn.Linear(hidden, branches, bias=False)

    def forward(self, h: Tensor) -> Tensor:
        return self.w(self.v(h).tanh() * self.u(h).sigmoid())


def require_two_classes(architecture: Architecture) -> None:
    """Refuse any task but a classification of negative and positive bags."""
    if not (architecture.centred and architecture.outputs == 2):
        raise JigsawError(
            f"{architecture.name} handles a classification of two classes only. "
            "Leave it out of --models."
        )
