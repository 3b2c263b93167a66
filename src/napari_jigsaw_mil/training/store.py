"""Bags for training, loaded when needed, so that a cohort need not fit in memory."""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from napari_jigsaw_mil.devices import pick_device
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.models.batch import Batch, Cells
from napari_jigsaw_mil.training.unusual import unusualness

# Past this, files are read again: the system's own cache holds them, and gives way when it must.
HOST_BYTES = 256 * 2**20
_TILES_PER_PASS = 4096
_BAGS_PER_PASS = 32


@dataclass(frozen=True)
class Summary:
    """A bag's number of tiles, each channel's mean and variance, and whether it has positions."""

    tiles: int
    mean: np.ndarray
    variance: np.ndarray
    placed: bool

    @classmethod
    def of(cls, bag: Bag) -> "Summary":
        variance, mean = torch.var_mean(torch.from_numpy(bag.descriptors()), 0, correction=0)
        placed = bag.coords is not None
        return cls(len(bag), mean.numpy().astype(float), variance.numpy().astype(float), placed)

    @classmethod
    def joined(cls, parts: Sequence["Summary"]) -> "Summary":
        """Return the summary of several bags pooled."""
        tiles = [part.tiles for part in parts]
        if len(parts) == 1:
            return parts[0]
        mean = np.average([part.mean for part in parts], 0, tiles)
        variance = np.average([p.variance + (p.mean - mean) ** 2 for p in parts], 0, tiles)
        return cls(sum(tiles), mean, variance, all(part.placed for part in parts))


class BagStore:
    """Keeps bags on the device while they fit in a budget, and reads the others each time.

    Only reading a bag needs the device, so a cluster's client can hold a store without one.
    """

    def __init__(
        self, loaders: Sequence[Callable[[], Bag]], summaries: Sequence[Summary], device: str
    ) -> None:
        self.loaders, self.summaries, self._device_name = loaders, summaries, device
        self._kept: dict[int, tuple[Tensor, Cells | None]] = {}
        self._unusual: dict[int, np.ndarray] = {}

    @cached_property
    def device(self) -> torch.device:
        return pick_device(self._device_name)

    @cached_property
    def _room(self) -> int:
        is_cuda = self.device.type == "cuda"
        return torch.cuda.mem_get_info(self.device)[0] // 2 if is_cuda else HOST_BYTES

    def __reduce__(self) -> tuple[object, ...]:
        """A worker of a cluster reads the bags for itself, onto its own device."""
        return BagStore, (self.loaders, self.summaries, self._device_name)

    def __getitem__(self, index: int) -> tuple[Tensor, Cells | None]:
        if index in self._kept:
            return self._kept[index]
        bag = self.loaders[index]()
        item = torch.from_numpy(bag.features).to(self.device), bag.cells
        if bag.features.nbytes <= self._room:
            self._room -= bag.features.nbytes
            self._kept[index] = item
        return item

    def unusual(self, index: int) -> np.ndarray:
        """Return how unusual each tile is in its own bag, which is the same for every fold."""
        if index not in self._unusual:
            self._unusual[index] = unusualness(self.loaders[index]().descriptors())
        return self._unusual[index]

    def statistics(self, indices: Sequence[int] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's mean and standard deviation, with each bag counting equally."""
        means = np.stack([self.summaries[index].mean for index in indices])
        within = np.mean([self.summaries[index].variance for index in indices], axis=0)
        std = np.sqrt(within + means.var(0))
        # A channel that is all but constant in training must not explode on a new slide.
        return means.mean(0), np.maximum(std, 0.05 * std.mean() or 1.0)

    def passes(
        self, indices: Sequence[int] | np.ndarray, limit: int = sys.maxsize
    ) -> Iterator[list[int]]:
        """Split bags into groups of a few thousand tiles, counting at most ``limit`` a bag."""
        group: list[int] = []
        tiles, room = 0, min(limit, _TILES_PER_PASS)
        for index in indices:
            size = min(self.summaries[index].tiles, limit)
            if group and (tiles + size > room or len(group) == _BAGS_PER_PASS):
                yield group
                group, tiles = [], 0
            group.append(int(index))
            tiles += size
        yield group


def pack(items: Sequence[tuple[Tensor, Cells | None]]) -> Batch:
    """Lay bags end to end."""
    features = [x for x, _ in items]
    joined = torch.cat(features) if len(features) > 1 else features[0]
    return Batch(joined, [len(x) for x in features], [cells for _, cells in items])
