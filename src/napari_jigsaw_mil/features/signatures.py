"""Know a slide again by its features, after it was renamed, converted or encoded elsewhere.

A slide's signature is a fixed random projection of how its features vary from tile to tile. A copy
varies in the same way at the same places, and another slide does not, however alike its tissue.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from napari_jigsaw_mil.features.bag import Bag, usual_spacing

# Stored models hold signatures, so these and the seeds below are part of their format.
_PLACES, _CHANNELS = 8, 64
_PERIOD = (61, 67)

_LEAST_COSINE = 0.65
_ONE_TILE_COSINE = 0.99
# How many standard deviations of a chance cosine a copy must exceed.
_SIGMAS = 6.5
_COMMON_AXES = 2
# Channels with less than this multiple of the usual variance are not amplified.
_FLOOR = 3
_ROWS_AT_ONCE = 1024
_HALF_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Signature:
    """``values`` is (8, 64). A copy has at least the cosine ``needed`` with it."""

    values: np.ndarray
    needed: float

    @classmethod
    def of(cls, bag: Bag) -> "Signature":
        features = bag.descriptors()
        tiles, width = features.shape
        weights = _place_weights(bag)
        if tiles > 1:  # Compression and the scanner shift all tiles alike.
            weights = weights - weights.mean(0)
        summed = weights.T @ features / tiles**0.5
        is_flat = np.abs(summed).max() <= 1e-5 * np.abs(features[0]).max()
        values = summed @ _random((width, _CHANNELS), seed=0) / width**0.5
        values = np.zeros_like(values) if is_flat else values.clip(-_HALF_MAX, _HALF_MAX)
        return cls(values.astype(np.float16), _needed_cosine(tiles, width))


def _place_weights(bag: Bag) -> np.ndarray:
    """Return (N, 8) weights, which depend on a tile's place and not on its row in the bag."""
    if bag.coords is None:
        columns, rows = np.arange(len(bag)), np.arange(len(bag))
    else:
        step = bag.step or usual_spacing(bag.coords)
        columns, rows = np.round(bag.coords / step).astype(np.int64).T
    return _random((*_PERIOD, _PLACES), seed=1)[columns % _PERIOD[0], rows % _PERIOD[1]]


@cache
def _random(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """NumPy promises never to change the numbers of its older generator."""
    return np.random.RandomState(seed).standard_normal(shape).astype(np.float32)


def _needed_cosine(tiles: int, width: int) -> float:
    """Few tiles or channels agree by chance more easily."""
    freedom = int(np.clip(tiles - 1, 1, _PLACES)) * min(width, _CHANNELS)
    least = _ONE_TILE_COSINE if tiles == 1 else _LEAST_COSINE
    return float(np.clip(_SIGMAS / freedom**0.5, least, 0.9999))


@dataclass(frozen=True)
class Signatures:
    """The signatures of a cohort: (n, 8, 64) ``values``, and (n,) ``needed`` cosines."""

    values: np.ndarray
    needed: np.ndarray

    def __post_init__(self) -> None:
        if self.values.shape != (*self.needed.shape, _PLACES, _CHANNELS):
            raise ValueError("its signatures have the wrong shape")

    @classmethod
    def of(cls, slides: list[Signature]) -> "Signatures":
        return cls(np.stack([s.values for s in slides]), np.array([s.needed for s in slides]))

    def subset(self, keep: np.ndarray) -> "Signatures":
        return Signatures(self.values[keep], self.needed[keep])

    def holds(self, slide: Signature) -> bool:
        """Tell whether a slide is one of these, or a copy of one."""
        cosines = self._vectors @ self._whitened(slide.values[None])[0]
        return bool((cosines >= np.maximum(self.needed, slide.needed)).any())

    def copies(self) -> Iterator[tuple[int, int]]:
        """Yield the pairs of slides that are nearly identical."""
        for start in range(0, len(self.needed), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            cosines = self._vectors[rows] @ self._vectors[start:].T
            alike = (cosines >= self.needed[rows, None]) & (cosines >= self.needed[start:])
            yield from map(tuple, (np.argwhere(np.triu(alike, 1)) + start).tolist())

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, np.ndarray]:
        """Damp what many slides share, such as tissue against glass or a common lesion."""
        values = self.values.astype(np.float32)
        centre = values.mean(0)
        rows = (values - centre).reshape(-1, _CHANNELS)
        variances, axes = np.linalg.eigh((rows.T @ rows).astype(float))
        floor = max(_FLOOR * variances[:-_COMMON_AXES].mean(), 1e-6 * variances[-1], 1e-20)
        return centre, (axes / np.sqrt(variances.clip(0) + floor)).astype(np.float32)

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self._whitened(self.values)

    def _whitened(self, values: np.ndarray) -> np.ndarray:
        """Return unit vectors, or zeros for slides whose tiles are all the same."""
        centre, matrix = self._whitening
        vectors = ((values - centre) @ matrix).reshape(len(values), -1)
        vectors[np.count_nonzero(values, axis=(1, 2)) == 0] = 0
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
