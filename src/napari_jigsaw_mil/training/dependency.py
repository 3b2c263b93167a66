"""Which tiles shaped one tile, under a model's ensemble."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from napari_jigsaw_mil.devices import on_device
from napari_jigsaw_mil.evaluation.calibration import Calibration
from napari_jigsaw_mil.models.base import Dependencies, Network
from napari_jigsaw_mil.models.batch import Batch


@dataclass(frozen=True)
class Dependency:
    """Which tiles shaped one tile.

    Attributes
    ----------
    weights
        (N,), summing to 1, in the order of the bag's tiles.
    share
        From 0 to 1: how much of the tile's representation comes from other tiles.
    """

    tile: int
    weights: np.ndarray
    share: float


def ensemble_dependencies(
    networks: Sequence[Network], batch: Batch, calibration: Calibration
) -> Callable[[int], Dependency] | None:
    """Return a function from a tile of one bag to its map, or None where tiles do not interact."""

    @torch.no_grad()
    def prepare() -> list[Dependencies]:
        return [fold for network in networks if (fold := network.dependencies(batch))]

    @torch.no_grad()
    def of(tile: int) -> Dependency:
        weights, shares = zip(*(fold(tile) for fold in folds), strict=True)
        return Dependency(tile, torch.stack(weights).mean(0).cpu().numpy(), float(np.mean(shares)))

    device = batch.features.device
    folds = on_device(device, prepare)
    return partial(on_device, device, of) if folds else None
