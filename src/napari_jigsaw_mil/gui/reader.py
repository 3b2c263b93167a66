"""Show a slide in napari as a lazy pyramid, in microns."""

import weakref
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from napari_jigsaw_mil import formats
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.slides.opening import open_slide
from napari_jigsaw_mil.slides.overview import read_area
from napari_jigsaw_mil.slides.slide import Slide

SOURCE_KEY = "jigsaw_mil_source"
# A scale that a layer has for its scale bar alone, so that the user can still correct it.
ENTERED_MPP_KEY = "jigsaw_mil_entered_mpp"
# napari reads the coarsest level whole, on the main thread.
_COARSEST_PX = 768
# A DICOM slide's folder has a few files, and some other folder may have a million.
_FILES_TRIED = 100

LayerData = tuple[Any, dict[str, Any], str]


class PyramidLevel:
    """A slide at one downsample, as the array that napari asks for."""

    dtype = np.dtype(np.uint8)
    ndim = 3

    def __init__(self, slide: Slide, downsample: int) -> None:
        self.slide, self.downsample = slide, downsample
        self.shape = (*slide.shape_at(downsample), 3)
        self.size = self.shape[0] * self.shape[1] * 3

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, columns, channels = _three_indices(key)
        ys, xs = _positions(rows, self.shape[0]), _positions(columns, self.shape[1])
        if not (ys and xs):
            return np.zeros((len(ys), len(xs), 3), np.uint8)[..., channels]
        top, bottom = sorted((ys[0], ys[-1]))
        left, right = sorted((xs[0], xs[-1]))
        width, height = right - left + 1, bottom - top + 1
        area = read_area(self.slide, left, top, width, height, self.downsample, Progress())
        return area.pixels[_within_area(rows), _within_area(columns), channels]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def _three_indices(key: Any) -> list[Any]:
    """Spell out an index as rows, columns and channels."""
    given = key if isinstance(key, tuple) else (key,)
    indices = [index for index in given if index is not ...]
    return indices + [slice(None)] * (3 - len(indices))


def _positions(index: int | slice, length: int) -> range:
    """Return the positions along an axis that an index picks."""
    picked = range(length)[index]
    return picked if isinstance(picked, range) else range(picked, picked + 1)


def _within_area(index: int | slice) -> int | slice:
    """Return what remains of an index once just the area that it spans has been read."""
    return slice(None, None, index.step) if isinstance(index, slice) else 0


def slide_layer(source: Source) -> LayerData:
    """Open a slide for display. Its file closes when the layer is let go."""
    slide = open_slide(source.path, for_display=True)
    weakref.finalize(slide, slide.close)
    levels: list[Any] = [PyramidLevel(slide, 1)]
    while max(levels[-1].shape[:2]) > _COARSEST_PX and min(levels[-1].shape[:2]) > 1:
        levels.append(PyramidLevel(slide, 2 * levels[-1].downsample))
    levels[-1] = np.asarray(levels[-1])
    mpp = source.mpp or slide.mpp
    options = {
        "name": source.slide_id,
        "rgb": True,
        "multiscale": len(levels) > 1,
        "contrast_limits": (0, 255),
        "metadata": {SOURCE_KEY: source, "scenes": slide.scenes},
        **({"scale": (mpp, mpp), "units": ("um", "um")} if mpp else {}),
    }
    return levels if len(levels) > 1 else levels[0], options, "image"


def with_entered_scale(options: dict[str, Any], mpp: float) -> dict[str, Any]:
    """Add the user's microns per pixel to the options of a slide's layer, if it has none."""
    if "scale" in options:
        return options
    metadata = {**options["metadata"], ENTERED_MPP_KEY: mpp}
    return {**options, "scale": (mpp, mpp), "units": ("um", "um"), "metadata": metadata}


def get_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]] | None:
    """Claim slides. napari asks about every folder, so this reads little."""

    def is_slide(path: Path) -> bool:
        if formats.recognise(path).kind == "slide" or formats.is_dicom(path):
            return True
        return path.is_dir() and any(map(formats.is_dicom, islice(path.iterdir(), _FILES_TRIED)))

    return _read if all(map(is_slide, _paths(path))) else None


def sample() -> list[LayerData]:
    """The entry of napari's sample menu."""
    from napari_jigsaw_mil.commands.samples import sample_slide

    return _read(str(sample_slide()))


def _paths(path: str | list[str]) -> list[Path]:
    return [Path(one).absolute() for one in (path if isinstance(path, list) else [path])]


def _read(path: str | list[str]) -> list[LayerData]:
    import napari

    layers = [slide_layer(Source(formats.strip_suffix(file.name), file)) for file in _paths(path)]
    if viewer := napari.current_viewer():
        viewer.canvas.overlays.scale_bar.visible = True
    return layers
