"""Synthetic H&E-like slides with known lesions, for the demo, tests and benchmarks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import tifffile

from napari_jigsaw_mil.files import atomic
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.pixels import Pixels, resize

_GLASS = (244, 243, 245)

Kind = Literal["nest", "pigment"]
#: Of each kind of patch: the µm² for each of its spots, their radius in µm, and their colour.
_SPOTS = {"nest": (90, 4.6, (84, 44, 128)), "pigment": (60, 3.2, (140, 92, 40))}


@dataclass(frozen=True)
class Lesion:
    """A disc of crowded nuclei or of pigment, in level-0 pixels."""

    x: int
    y: int
    radius: int


def draw_slide(
    seed: int, size: tuple[int, int] = (2688, 2240), mpp: float = 0.5, *, lesion: bool
) -> tuple[Pixels, Lesion | None]:
    """Draw a piece of tissue of (width, height) pixels."""
    section = _Section(np.random.default_rng(seed), size, mpp)
    for centre in section.scattered(45_000):
        section.add_gland(centre)
    found = section.add_lesion() if lesion else None
    return section.finish(), found


def draw_pair(
    seed: int, size: tuple[int, int], mpp: float, kinds: tuple[Kind, Kind]
) -> tuple[Pixels, list[Lesion]]:
    """Draw a piece of tissue with a patch near its left end and another near its right."""
    section, patches = _Section(np.random.default_rng(seed), size, mpp), []
    for kind, across in zip(kinds, (0.26, 0.74), strict=True):
        place = np.add((across, 0.5), section.random.uniform(-1, 1, 2) * (0.02, 0.08))
        radius = int(size[0] * section.random.uniform(0.09, 0.11))
        patches.append(section.add_patch(kind, (place * size).astype(int), radius))
    return section.finish(), patches


class _Section:
    """A picture in the making. It starts as stroma."""

    def __init__(self, random: np.random.Generator, size: tuple[int, int], mpp: float) -> None:
        self.cv2, self.random, self.size, self.mpp = import_cleanly("cv2"), random, size, mpp
        light, deep = np.array([(243, 205, 226), (219, 132, 178)]) + random.normal(0, 4, 3)
        eosin = np.linspace(light, deep, 256).clip(0, 255).astype(np.uint8)
        self.image = eosin[self._noise(3, stretch=4) // 2 + self._noise(70) // 2]
        self.add_nuclei(self.scattered(900), 2.6, (112, 72, 152))

    def _noise(self, grain_um: float, stretch: float = 1) -> Pixels:
        across, down = np.multiply(self.size, self.mpp) / grain_um
        shape = (int(down) + 2, int(across / stretch) + 2)
        return resize(self.random.integers(256, size=shape, dtype=np.uint8), *self.size)

    def scattered(self, um2_each: float) -> np.ndarray:
        count = int(np.prod(self.size) * self.mpp**2 / um2_each)
        return self.random.uniform(0, self.size, (count, 2))

    def add_nuclei(self, points: np.ndarray, radius_um: float, colour: tuple[int, ...]) -> None:
        radii = radius_um / self.mpp * self.random.uniform(0.7, 1.3, (len(points), 2)) * (1.25, 0.8)
        shades = colour + self.random.normal(0, 9, (len(points), 1))
        centres, axes = points.astype(int).tolist(), np.ceil(radii).astype(int).tolist()
        for centre, axis, shade in zip(centres, axes, shades.tolist(), strict=True):
            turn = self.random.uniform(0, 180)
            self.cv2.ellipse(self.image, centre, axis, turn, 0, 360, shade, -1, self.cv2.LINE_AA)

    def add_gland(self, centre: np.ndarray) -> None:
        radius, at = self.random.uniform(18, 42) / self.mpp, centre.astype(int).tolist()
        for share, colour in ((1.25, (208, 150, 198)), (0.6, _GLASS)):
            self.cv2.circle(self.image, at, int(radius * share), colour, -1, self.cv2.LINE_AA)
        angles = np.arange(0, 2 * np.pi, 7 / self.mpp / radius)
        self.add_nuclei(centre + radius * _directions(angles), 2.8, (104, 66, 148))

    def add_lesion(self) -> Lesion:
        centre = (np.divide(self.size, 2) * self.random.uniform(0.7, 1.3, 2)).astype(int)
        radius = int(min(self.random.uniform(110, 170) / self.mpp, min(self.size) / 5))
        return self.add_patch("nest", centre, radius)

    def add_patch(self, kind: Kind, centre: np.ndarray, radius: int) -> Lesion:
        um2_each, spot_um, colour = _SPOTS[kind]
        count = int(np.pi * (radius * self.mpp) ** 2 / um2_each)
        distances = radius * np.sqrt(self.random.random((count, 1)))
        points = centre + distances * _directions(self.random.uniform(0, 2 * np.pi, count))
        self.add_nuclei(points, spot_um, colour)
        return Lesion(int(centre[0]), int(centre[1]), radius)

    def finish(self) -> Pixels:
        """Leave glass outside a wavy outline, and soften the picture."""
        angles = np.linspace(0, 2 * np.pi, 360)
        waves = [0.12 / n * np.sin(n * angles + self.random.uniform(0, 7)) for n in (2, 3, 5, 9)]
        reach = 0.84 + np.sum(waves, axis=0)
        outline = np.divide(self.size, 2) * (1 + reach[:, None] * _directions(angles))
        outside = np.ones(self.image.shape[:2], np.uint8)
        self.cv2.fillPoly(outside, [outline.astype(np.int32)], 0)
        self.image[outside.view(bool)] = _GLASS
        return self.cv2.GaussianBlur(self.image, (3, 3), 0)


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
