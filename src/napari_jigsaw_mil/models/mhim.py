"""MHIM: Tang and others, ICCV 2023, on attention pooling.

A teacher, the moving average of the student's weights, ranks a bag's tiles by attention. The
student trains without some top tiles, the lowest ones and a random half, so it must use hard ones.

z    = Σ_j a_j h_j, over all tiles for the teacher and over the kept ones for the student
loss = task(U z_student + b) + α · CE(softmax(z_teacher / τ), softmax(z_student))

The student alone predicts, from all tiles.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.models.batch import Batch, Output
from napari_jigsaw_mil.models.comparator import Comparator
from napari_jigsaw_mil.models.layers import AttentionPooling
from napari_jigsaw_mil.models.losses import Supervision
from napari_jigsaw_mil.settings import Training

#: Each of the top tiles is masked by the toss of a coin, and all of the low ones are.
TOP_SHARE = 0.02
LOW_SHARE = 0.1
RANDOM_SHARE = 0.5
CONSISTENCY = 0.1
TEMPERATURE = 0.1
MOMENTUM = 0.9999


class Mhim(Comparator):
    """Masked hard instance mining."""

    #: The teacher's weights as one vector. They exist in training only, and are not stored.
    teacher: Tensor | None

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.pool = AttentionPooling(architecture.width)
        self.register_buffer("teacher", None, persistent=False)
        self.updates = 0

    def forward(self, batch: Batch) -> Output:
        h = self.embed(batch)
        return self.pooled(self.evidence(h), self.pool(h, batch), batch)

    def loss(self, batch: Batch, supervision: Supervision, training: Training) -> Tensor:
        attention, z_teacher = self._teach(batch)
        hard = _hard_tiles(batch, attention, batch.random) if batch.random else batch
        h = self.embed(hard)
        z = hard.total(self.pool(h, hard)[:, None] * h)
        consistency = cross_entropy(z, (z_teacher / TEMPERATURE).softmax(1), reduction="none")
        task = supervision.criterion(self.classifier(z), supervision.targets)
        return ((task + CONSISTENCY * consistency) * supervision.weights).mean()

    @torch.no_grad()
    def _teach(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Move the teacher towards the student, and return its attention and its (B, width) z."""
        student = parameters_to_vector([*self.embed.parameters(), *self.pool.parameters()])
        # The teacher starts untrained, so its memory grows with the run: about a tenth of it.
        momentum = min(MOMENTUM, (1 + self.updates) / (10 + self.updates))
        self.teacher = student if self.teacher is None else student.lerp(self.teacher, momentum)
        self.updates += 1
        in_embed = sum(parameter.numel() for parameter in self.embed.parameters())
        h = _call_with(self.embed, self.teacher[:in_embed], replace(batch, random=None))
        attention = _call_with(self.pool, self.teacher[in_embed:], h, batch)
        return attention, batch.total(attention[:, None] * h)


def _call_with(module: nn.Module, vector: Tensor, *inputs: Tensor | Batch) -> Tensor:
    """Call a module with a vector of weights in place of its own."""
    own = dict(module.named_parameters())
    parts = vector.split([parameter.numel() for parameter in own.values()])
    weights = {name: part.view(own[name].shape) for name, part in zip(own, parts, strict=True)}
    return functional_call(module, weights, inputs)


def _hard_tiles(batch: Batch, attention: Tensor, random: np.random.Generator) -> Batch:
    bags = []
    for x, a in zip(batch.features.split(batch.sizes), attention.split(batch.sizes), strict=True):
        ranks = torch.from_numpy(kept_ranks(len(x), random)).to(x.device)
        bags.append(x[a.argsort(descending=True, stable=True)[ranks]])
    sizes = [len(x) for x in bags]
    return replace(batch, features=torch.cat(bags), sizes=sizes, cells=[None] * len(bags))


def kept_ranks(tiles: int, random: np.random.Generator) -> np.ndarray:
    """Return the ranks, from 0 for the top tile, that the student sees. There is at least one."""
    masked = random.random(tiles) < RANDOM_SHARE
    top = math.ceil(TOP_SHARE * tiles)
    masked[:top] |= random.random(top) < 0.5
    masked[tiles - int(LOW_SHARE * tiles) :] = True
    return np.arange(tiles) if masked.all() else np.flatnonzero(~masked)
