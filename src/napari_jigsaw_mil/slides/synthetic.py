"""Synthetic H&E-like slides with known lesions, for the demo, tests and benchmarks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile

from napari_jigsaw_mil.files import atomic
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.pixels import Pixels, resize

_GLASS = (244, 243, 245)


@dataclass(frozen=True)
class Lesion:
    """A disc of large, crowded nuclei, in level-0 pixels."""

    x: int
    y: int
    radius: int


def draw_slide(
    seed: int, size: tuple[int, int] = (2688, 2240), mpp: float = 0.5, *, lesion: bool
) -> tuple[Pixels, Lesion | None]:
    """Draw a piece of tissue of (width, height) pixels."""
    cv2, random = import_cleanly("cv2"), np.random.default_rng(seed)
    width, height = size

    def noise(grain_um: float, stretch: float = 1) -> Pixels:
        shape = (int(height * mpp / grain_um) + 2, int(width * mpp / grain_um / stretch) + 2)
        return resize(random.integers(256, size=shape, dtype=np.uint8), width, height)

    light, deep = np.array([(243, 205, 226), (219, 132, 178)]) + random.normal(0, 4, 3)
    eosin = np.linspace(light, deep, 256).clip(0, 255).astype(np.uint8)
    image = eosin[noise(3, stretch=4) // 2 + noise(70) // 2]
    middle = np.array(size) / 2
    area_um2 = width * height * mpp**2

    def nuclei(points: np.ndarray, radius_um: float, colour: tuple[int, int, int]) -> None:
        radii = radius_um / mpp * random.uniform(0.7, 1.3, (len(points), 2)) * (1.25, 0.8)
        shades = colour + random.normal(0, 9, (len(points), 1))
        for point, radius, shade in zip(
            points.astype(int).tolist(),
            np.ceil(radii).astype(int).tolist(),
            shades.tolist(),
            strict=True,
        ):
            cv2.ellipse(
                image, point, radius, random.uniform(0, 180), 0, 360, shade, -1, cv2.LINE_AA
            )

    nuclei(random.uniform(0, size, (int(area_um2 / 900), 2)), 2.6, (112, 72, 152))
    for centre in random.uniform(0, size, (int(area_um2 / 45_000), 2)):
        radius = random.uniform(18, 42) / mpp
        cv2.circle(
            image, centre.astype(int).tolist(), int(radius * 1.25), (208, 150, 198), -1, cv2.LINE_AA
        )
        cv2.circle(image, centre.astype(int).tolist(), int(radius * 0.6), _GLASS, -1, cv2.LINE_AA)
        nuclei(
            centre + radius * _directions(np.arange(0, 2 * np.pi, 7 / mpp / radius)),
            2.8,
            (104, 66, 148),
        )
    found = None
    if lesion:
        x, y = (middle * random.uniform(0.7, 1.3, 2)).astype(int).tolist()
        found = Lesion(x, y, int(min(random.uniform(110, 170) / mpp, min(size) / 5)))
        count = int(np.pi * (found.radius * mpp) ** 2 / 90)
        spread = (
            found.radius
            * np.sqrt(random.random((count, 1)))
            * _directions(random.uniform(0, 2 * np.pi, count))
        )
        nuclei(np.add((x, y), spread), 4.6, (84, 44, 128))
    angles = np.linspace(0, 2 * np.pi, 360)
    reach = 0.84 + np.sum(
        [0.12 / wave * np.sin(wave * angles + random.uniform(0, 7)) for wave in (2, 3, 5, 9)],
        axis=0,
    )
    outside = np.ones((height, width), np.uint8)
    cv2.fillPoly(
        outside, [(middle * (1 + reach[:, None] * _directions(angles))).astype(np.int32)], 0
    )
    image[outside.view(bool)] = _GLASS
    return cv2.GaussianBlur(image, (3, 3), 0), found


def _directions(angles: np.ndarray) -> np.ndarray:
    return np.column_stack([np.cos(angles), np.sin(angles)])


def write_pyramid(path: Path, image: Pixels, mpp: float, quality: int = 75) -> None:
    """Write a tiled JPEG pyramid, a page per level, as scanners do."""
    with atomic(path) as temporary, tifffile.TiffWriter(temporary) as tiff:
        for level in range(8):
            tiff.write(
                image,
                tile=(256, 256),
                compression="jpeg",
                compressionargs={"level": quality},
                resolution=(1e4 / mpp / 4**level,) * 2,
                resolutionunit="CENTIMETER",
                subfiletype=int(level > 0),
                description="Synthetic slide drawn by napari-jigsaw-mil. Not real tissue.",
                metadata=None,
            )
            if max(image.shape) <= 1024:
                break
            image = resize(image, image.shape[1] // 4, image.shape[0] // 4)
