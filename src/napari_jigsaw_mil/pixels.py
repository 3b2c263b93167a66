"""8-bit RGB images, as (rows, columns, 3)."""

import numpy as np
from numpy.typing import NDArray

from napari_jigsaw_mil.imports import import_cleanly

Pixels = NDArray[np.uint8]


def resize(image: Pixels, width: int, height: int) -> Pixels:
    """Resize as TIAToolbox does: by area going down, cubic going up."""
    if image.shape[:2] == (height, width):
        return image
    cv2 = import_cleanly("cv2")
    method = cv2.INTER_AREA if image.shape[1] > width else cv2.INTER_CUBIC
    return cv2.resize(image, (width, height), interpolation=method)
