"""Provisional results, while a slide is still being encoded."""

import time
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from napari_jigsaw_mil.extraction.encoding import PartialBag
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.training.model import Model, Prediction

_FIRST_AFTER_S = 0.7
_EVERY_S = 1.5


@dataclass(frozen=True)
class Preview:
    """Each tile at ``coords`` shows the values of its ``nearest`` tile of the prediction."""

    prediction: Prediction
    coords: np.ndarray
    tile_size: float
    nearest: np.ndarray


class Previewer:
    """Scores the tiles so far now and then, for at most a tenth of the time."""

    def __init__(self, model: Model, progress: Progress) -> None:
        self._model, self._progress = model, progress
        self._due: float | None = None

    def __call__(self, partial: PartialBag) -> None:
        now = time.monotonic()
        self._due = self._due or now + _FIRST_AFTER_S
        if now < self._due or partial.done == len(partial.coords):
            return
        bag = partial.bag()
        prediction = self._model.predict(bag, self._progress)
        nearest = KDTree(np.asarray(bag.coords)).query(partial.coords)[1]
        self._progress.show(Preview(prediction, partial.coords, float(bag.tile_size or 1), nearest))
        self._due = now + max(_EVERY_S, 10 * (time.monotonic() - now))
