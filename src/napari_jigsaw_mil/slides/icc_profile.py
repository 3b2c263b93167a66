"""Turn a scanner's colours into a screen's."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from napari_jigsaw_mil.pixels import Pixels

# Colours are looked up by their upper 7 bits, which is off by a level at most and much quicker
# than converting each pixel.
_STEPS = np.linspace(0, 255, 128).round().astype(np.uint8)


@lru_cache(4)
def srgb_converter(profile: bytes) -> Callable[[Pixels], Pixels] | None:
    """Return what applies an ICC profile, or None where it is sRGB already or cannot be used."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None

    if _changes_nothing(transform):
        return None
    table = _transformed(transform, _cube(_STEPS))
    table[-1] = 255  # Pure white fills what was never scanned, and has no colour to correct.

    def convert(pixels: Pixels) -> Pixels:
        red, green, blue = ((pixels[..., c] >> 1).astype(np.int32) for c in range(3))
        return table.take(red << 14 | green << 7 | blue, axis=0)

    return convert


def _changes_nothing(transform: ImageCms.ImageCmsTransform) -> bool:
    colours = _cube(_STEPS[::9])
    return bool(np.abs(_transformed(transform, colours).astype(int) - colours).max() <= 1)


def _cube(steps: np.ndarray) -> np.ndarray:
    """Return every colour of these values as (N, 3), with blue changing fastest."""
    return np.stack(np.meshgrid(steps, steps, steps, indexing="ij"), -1).reshape(-1, 3)


def _transformed(transform: ImageCms.ImageCmsTransform, colours: np.ndarray) -> np.ndarray:
    return np.array(transform.apply(Image.fromarray(colours[None])))[0]
