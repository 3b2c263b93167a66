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
        given = key if isinstance(key, tuple) else (key,)
        rows, columns, channels = (*(k for k in given if k is not ...), *[slice(None)] * 3)[:3]
        spans = [range(length)[k] for k, length in zip((rows, columns), self.shape, strict=False)]
        ranges = [span if isinstance(span, range) else range(span, span + 1) for span in spans]
        if not all(ranges):
            return np.zeros((*map(len, ranges), 3), np.uint8)[..., channels]
        (top, bottom), (left, right) = (sorted((r[0], r[-1])) for r in ranges)
        area = read_area(
            self.slide, left, top, right - left + 1, bottom - top + 1, self.downsample, Progress()
        )
        down, across = (
            slice(None, None, span.step) if isinstance(span, range) else 0 for span in spans
        )
        return area.pixels[down, across, channels]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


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
