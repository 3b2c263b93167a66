"""What a training step sees of its bags: which tiles, which way up, and with what weight."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from napari_jigsaw_mil.models.base import Architecture, Network
from napari_jigsaw_mil.models.batch import Batch, Cells
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.training.sampling import PatchSampler, Sample
from napari_jigsaw_mil.training.store import BagStore, pack

# The gradients of about this many pixel values fill 2 GB: 4,096 tiles of 32 px, or 83 of 224 px.
_MAX_PIXEL_VALUES = 3 * 2**22
#: The share of training over which the head start of unusual tiles fades to nothing.
HEAD_START = 0.6
_UNUSUAL_POWER = 4


def tiles_per_bag(architecture: Architecture, training: Training) -> int:
    """Return the most tiles of one bag that a training step takes."""
    if not architecture.encoder:
        return training.max_tiles
    return min(training.max_tiles, max(1, _MAX_PIXEL_VALUES // architecture.features))


class Batches:
    """Makes the batches of one fold.

    Evidence in a few tiles is drowned by the rest until attention has found it, and attention has
    nothing to go by until then. So at first the rare and attended tiles of a sampled bag count in
    full, and under self-attention each bag's unusual tiles count for more. Both favours fade, and
    training ends on bags that weigh as they will in prediction.
    """

    def __init__(
        self, store: BagStore, network: Network, training: Training, random: np.random.Generator
    ) -> None:
        self.store, self.network, self.random = store, network, random
        architecture = network.architecture
        self.max_tiles = tiles_per_bag(architecture, training)
        self.augment = training.augmentations if architecture.encoder else ()
        self.favours_unusual = (
            network.self_attends and training.initialisation == "tuned" and not architecture.encoder
        )
        self._samplers: dict[int, PatchSampler] = {}
        self._samples: list[tuple[int, Sample]] = []

    def for_training(self, bags: list[int], done: float) -> Batch:
        """Return a batch for the step at which a share of the training is ``done``."""
        favour = max(0, 1 - done / HEAD_START)
        batch = self._sampled(bags, favour, subsets="subset" in self.augment)
        return replace(
            batch,
            cells=[None if cells is None else _turned(cells, self.random) for cells in batch.cells],
            random=self.random,
            augment=self.augment,
        )

    def for_watching(self, bags: list[int]) -> Batch:
        """Return a batch that estimates the result of the whole bags, at a bounded cost."""
        return self._sampled(bags, favour=0, subsets=False)

    def remember(self, batch: Batch, attention: Tensor) -> None:
        """Take note of the attention that the last batch got."""
        if not self._samplers or batch.log_weights is None:
            return
        own = (attention.detach() / batch.log_weights.exp()).cpu().split(batch.sizes)
        for (bag, sample), values in zip(self._samples, own, strict=True):
            if bag in self._samplers:
                # Relative to the bag's mean, so that steps can be compared.
                mean = np.average(values.numpy(), weights=np.exp(sample.log_weights))
                self._samplers[bag].remember(sample, values.numpy() / mean)

    def _sampled(self, bags: list[int], favour: float, subsets: bool) -> Batch:
        items, self._samples = [], []
        for bag in bags:
            features, cells = self.store[bag]
            sample = self._draw(bag, features, cells, subsets)
            if len(sample.tiles) < len(features):
                features = features[sample.tiles]
                cells = None if cells is None else cells[sample.tiles]
            items.append((features, cells))
            self._samples.append((bag, sample))
        batch = pack(items)
        weights = (1 - favour) * np.concatenate([sample.log_weights for _, sample in self._samples])
        if favour and self.favours_unusual:
            starts = [self._head_start(bag)[sample.tiles] for bag, sample in self._samples]
            weights += favour * np.concatenate(starts)
        if not weights.any():
            return batch
        return replace(batch, log_weights=torch.from_numpy(weights).float().to(self.store.device))

    def _head_start(self, bag: int) -> np.ndarray:
        """Return the tiles' log weights at the start. None counts for more than its whole bag."""
        unusual = self.store.unusual(bag)
        bound = math.log(len(unusual))
        return (_UNUSUAL_POWER * unusual).clip(-bound, bound)

    def _draw(self, bag: int, features: Tensor, cells: Cells | None, subsets: bool) -> Sample:
        size = len(features)
        if size > self.max_tiles:
            if bag not in self._samplers:
                self._samplers[bag] = PatchSampler(self.store.unusual(bag), cells, self.max_tiles)
            return self._samplers[bag].draw(cells, self.random)
        tiles = np.arange(size)
        if subsets:
            count = math.ceil(self.random.uniform(0.75, 1) * size)
            tiles = np.sort(self.random.choice(size, count, replace=False))
        return Sample(tiles, np.zeros(len(tiles)))


def _turned(cells: Cells, random: np.random.Generator) -> Cells:
    """Return (slide, row, column) in one of the grid's eight orientations: a slide has no up."""
    transposed, flip_rows, flip_columns = random.integers(2, size=3)
    slides, rows, columns = cells.T
    if transposed:
        rows, columns = columns, rows
    return np.column_stack(
        [slides, -rows if flip_rows else rows, -columns if flip_columns else columns]
    )
