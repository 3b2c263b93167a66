"""The augmentations of the SA-AbMILP paper. Each tile draws its own, but all move at once."""

from collections.abc import Collection
from functools import cache

import numpy as np
import torch
from torch import Tensor

# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001).
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
STAIN_STD = 0.1
NOISE_STD = 3.0


def augment(tiles: Tensor, kinds: Collection[str], random: np.random.Generator) -> Tensor:
    """Change (N, edge, edge, 3) pixels from 0 to 255. Returns floats."""
    count, edge = tiles.shape[:2]
    turns = random.integers(4, size=count) * ("rotate" in kinds)
    mirrored = random.integers(2, size=count) * ("flip" in kinds)
    if "rotate" in kinds or "flip" in kinds:
        tiles = reorient(tiles, turns, mirrored)
    x = tiles.float()
    if "stain" in kinds:
        gains = np.column_stack([random.normal(1, STAIN_STD, (count, 2)), np.ones(count)])
        x = restain(x, gains)
    if "noise" in kinds:  # From a small pool, which costs far less than a draw per pixel.
        pool = torch.from_numpy(random.standard_normal((16, edge, edge, 3), np.float32))
        drawn = torch.from_numpy(random.integers(16, size=count))
        x = x.add_(pool.to(x.device)[drawn], alpha=NOISE_STD)
    return x


def reorient(tiles: Tensor, turns: np.ndarray, mirrored: np.ndarray) -> Tensor:
    """Give each tile its quarter turns, then mirror it left to right where asked."""
    count, edge = tiles.shape[:2]
    sources = _orientations(edge)[turns, mirrored] + edge**2 * np.arange(count)[:, None]
    index = torch.from_numpy(sources.ravel()).to(tiles.device)
    return tiles.reshape(-1, 3).index_select(0, index).view(tiles.shape)


@cache
def _orientations(edge: int) -> np.ndarray:
    """Return (4 turns, 2 mirrorings, edge²): where each pixel of a tile comes from."""
    pixels = np.arange(edge**2).reshape(edge, edge)
    turned = [np.rot90(pixels, turns) for turns in range(4)]
    return np.array([[image.ravel(), np.fliplr(image).ravel()] for image in turned])


def restain(x: Tensor, gains: np.ndarray) -> Tensor:
    """Scale each tile's amounts of the three stains by its (N, 3) gains."""
    mixing = torch.from_numpy(np.linalg.inv(STAINS) * gains[:, None] @ STAINS).to(x.dtype)
    log_transmittance = x.clamp_min(1).div_(255).log_().flatten(1, 2)
    transmittance = (log_transmittance @ mixing.to(x.device)).exp_()
    return transmittance.clamp_max_(1).mul_(255).view(x.shape)
