"""Stain normalisation, fitted once per slide.

Fitted per tile, it would erase real differences between tiles and fail on glass. The targets
are constants, so the method's name is all that a model has to carry.
"""

from collections.abc import Callable

import numpy as np

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.pixels import Pixels

# Optical densities of haematoxylin and eosin, and their 99th percentile concentrations.
_TARGET_STAINS = np.array([[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]])
_TARGET_CONCENTRATIONS = np.array([1.9705, 1.0308])
# Mean and standard deviation of a mid-toned H&E section in CIELAB.
_TARGET_LAB = (np.array([62.0, 26.0, -16.0]), np.array([15.0, 9.0, 8.0]))
_DENSITY = -np.log(np.maximum(np.arange(256), 1) / 255).astype(np.float32)

Normaliser = Callable[[Pixels], Pixels]


def fit_normaliser(name: str, method: str, sample: Pixels) -> Normaliser:
    """Fit to a (rows, columns, 3) sample of a slide's tiles. Returns a function of one tile."""
    stained = sample[sample.min(axis=2) < 215]
    if len(stained) < 1000 or stained.std(axis=0).min() < 1:
        raise JigsawError(f"{name} has too little stain to normalise. Use --stain none.")
    return {"macenko": _macenko, "reinhard": _reinhard}[method](sample, stained)


def _macenko(sample: Pixels, stained: Pixels) -> Normaliser:
    extractor = import_cleanly("tiatoolbox.tools.stainextract").MacenkoExtractor()
    unmix = np.linalg.pinv(extractor.get_stain_matrix(sample.copy()))
    strongest = np.percentile(_DENSITY[stained] @ unmix, 99, axis=0)
    remix = ((unmix * _TARGET_CONCENTRATIONS / strongest) @ _TARGET_STAINS).astype(np.float32)
    return lambda tile: np.clip(255 * np.exp(-_DENSITY[tile] @ remix), 0, 255).astype(np.uint8)


def _reinhard(_sample: Pixels, stained: Pixels) -> Normaliser:
    tools = import_cleanly("tiatoolbox.tools.stainnorm").ReinhardNormalizer()
    mean, std = (np.ravel(values) for values in tools.get_mean_std(stained[None]))
    gain = _TARGET_LAB[1] / np.maximum(std, 1)

    def normalise(tile: Pixels) -> Pixels:
        lab = (np.dstack(tools.lab_split(tile)) - mean) * gain + _TARGET_LAB[0]
        shifted = tools.merge_back(
            *(np.ascontiguousarray(lab[..., c], np.float32) for c in range(3))
        )
        # Glass has no stain to correct, so the change fades out towards white.
        weight = np.clip((235 - tile.min(axis=2, keepdims=True).astype(np.float32)) / 20, 0, 1)
        return (weight * shifted + (1 - weight) * tile).astype(np.uint8)

    return normalise
