"""Turn a scanner's colours into a screen's."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

from napari_jigsaw_mil.pixels import Pixels

_STEPS = np.arange(0, 256, 51, dtype=np.uint8)
# A coarse cube of colours, which ends in white.
_PROBE = np.stack(np.meshgrid(_STEPS, _STEPS, _STEPS), -1).reshape(1, -1, 3)


@lru_cache(4)
def srgb_converter(profile: bytes) -> Callable[[Pixels], Pixels] | None:
    """Return what applies an ICC profile, or None where it is sRGB already or cannot be used."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None

    def convert(pixels: Pixels) -> Pixels:
        return np.array(transform.apply(Image.fromarray(pixels)))

    def convert_all_but_white(pixels: Pixels) -> Pixels:
        """Pure white fills what was never scanned, and has no colour to correct."""
        converted = convert(pixels)
        converted[pixels[..., 0] & pixels[..., 1] & pixels[..., 2] == 255] = 255
        return converted

    probed = convert(_PROBE)
    if np.abs(probed.astype(int) - _PROBE).max() <= 1:
        return None
    return convert if (probed[0, -1] == 255).all() else convert_all_but_white
