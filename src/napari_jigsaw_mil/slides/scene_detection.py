"""Tell a file's scenes from its labels, overviews and reduced copies."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from napari_jigsaw_mil.slides.pyramid import Size, aligned, placed_under, possible_downsamples
from napari_jigsaw_mil.slides.scale import Microns, scene_mpp
from napari_jigsaw_mil.slides.slide import Level

_PICTURE_WORD = re.compile(r"(?<![a-z])(label|macro|overview|thumbnail|preview|mask)(?![a-z])")
# Converters begin each image's name with that of the file that it came from.
_FILE_NAME = re.compile(r"^.*\.[a-z][a-z0-9]{1,7}(?=\s)")
_LEAST_REDUCTION = 1.5
_COARSEST_SCENE_MPP = 2.0
_LARGEST_PICTURE_PIXELS = 4096**2

ReadLevels = Callable[[Sequence[Any]], list[Level]]


@dataclass(eq=False)
class StoredImage:
    """One image of a file, as its metadata describes it.

    Attributes
    ----------
    arrays
        Its levels, finest first, in the container's own terms.
    storage
        Images with the same can be levels of one pyramid.
    is_reduced
        The file marks it as a copy of another at a lower resolution.
    description
        Free text, which may say that it is a label.
    """

    name: str
    size: Size
    microns: Microns | None
    arrays: list[Any]
    is_colour: bool = True
    is_tiled: bool = True
    is_reduced: bool = False
    storage: object = None
    description: str = ""
    _levels: list[Level] = field(default_factory=list, init=False)

    @property
    def pixels(self) -> int:
        return self.size[0] * self.size[1]

    @property
    def mpp(self) -> float | None:
        return scene_mpp(self.microns)


def find_scenes(images: Sequence[StoredImage], read: ReadLevels) -> list[StoredImage]:
    """Return the scenes in the file's order. Reduced copies join them as levels."""
    images = _not_named_as_pictures(images)
    largest = max(images, key=lambda image: image.pixels)
    finest_mpp = min(filter(None, (image.mpp for image in images)), default=None)
    order = {image: number for number, image in enumerate(images)}
    scenes: list[StoredImage] = []
    for image in sorted(images, key=lambda image: -image.pixels):
        # A level follows its own scene, so of like scenes the last one before it is tried first.
        larger = [scene for scene in scenes if scene.pixels >= _LEAST_REDUCTION * image.pixels]
        larger.sort(key=lambda scene: (order[image] - order[scene]) % len(images))
        if any(_absorbs(scene, image, read) for scene in larger):
            continue
        if not _is_picture(image, largest, finest_mpp):
            scenes.append(image)
    return sorted(scenes, key=order.__getitem__) or [largest]


def _not_named_as_pictures(images: Sequence[StoredImage]) -> list[StoredImage]:
    """A word that every image has, as in ``label study #2``, says nothing of any."""
    texts = (f"{_FILE_NAME.sub('', i.name.lower())} {i.description.lower()}" for i in images)
    words = [set(_PICTURE_WORD.findall(text)) for text in texts]
    shared = set.intersection(*words)
    unnamed = [image for image, own in zip(images, words, strict=True) if own == shared]
    return unnamed or list(images)


def _absorbs(scene: StoredImage, image: StoredImage, read: ReadLevels) -> bool:
    """Tell whether an image is a reduced copy of a scene, and if so add it as a level."""
    is_alike = image.storage == scene.storage
    finer = scene._levels[-1].downsample if scene._levels else 1.0
    fits = possible_downsamples(scene.size, image.size, finer)
    if not fits or (image.is_reduced and not is_alike):
        return False
    scene._levels = scene._levels or aligned(read(scene.arrays))
    # A thumbnail may be finer than the scene's own coarsest level.
    levels = [level for level in scene._levels if level.downsample < max(fits)]
    placed = placed_under(levels, read(image.arrays[:1])[0], prove=not image.is_reduced)
    if placed and is_alike and len(levels) == len(scene._levels):
        scene._levels.append(placed)
        scene.arrays.append(image.arrays[0])
    return placed is not None


def _is_picture(image: StoredImage, largest: StoredImage, finest_mpp: float | None) -> bool:
    """Know a label, an overview or a mask that has no name by how it differs from the scan."""
    if finest_mpp and image.microns and image.microns[0] > max(_COARSEST_SCENE_MPP, 2 * finest_mpp):
        return True
    if image.pixels == largest.pixels and image.is_colour >= largest.is_colour:
        return False
    if image.is_reduced or image.is_colour < largest.is_colour:
        return True
    is_small = image.pixels <= min(_LARGEST_PICTURE_PIXELS, largest.pixels / 4)
    is_in_strips = image.is_tiled < largest.is_tiled
    return image.mpp is None and (is_in_strips or (is_small and largest.mpp is not None))
