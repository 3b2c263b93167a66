"""Open slides with TIAToolbox's readers, chosen here because its own dispatch misreads some."""

import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.slides.arrays import downsample_of
from napari_jigsaw_mil.slides.scale import judge_scale
from napari_jigsaw_mil.slides.slide import Level, Slide


@cache
def reader_class(name: str) -> Any:
    """Return a TIAToolbox reader that does not infer a scale from the objective's power."""
    try:
        base = getattr(import_cleanly("tiatoolbox.wsicore.wsireader"), name)
    except ImportError as error:
        raise JigsawError(
            f"Reading slides needs TIAToolbox, which fails to load: {error}. "
            "Run `jigsaw-mil doctor`."
        ) from error

    class Reader(base):  # type: ignore[valid-type, misc]
        @staticmethod
        def _estimate_mpp_objective_power(objective_power: Any, mpp: Any) -> tuple[Any, Any]:
            return objective_power, mpp

        @staticmethod
        def _estimate_mpp(properties: Any) -> tuple[float, float] | None:
            values = [properties.get(f"openslide.mpp-{axis}") for axis in "xy"]
            return (float(values[0]), float(values[1])) if all(values) else None

    return Reader


def open_with_openslide(path: Path) -> Slide:
    """Open a vendor format or a plain pyramidal TIFF."""
    make = partial(reader_class("OpenSlideWSIReader"), path)
    current = [make()]
    properties = current[0].openslide_wsi.properties

    def read(level: int, x: int, y: int, width: int, height: int) -> Pixels:
        reader = current[0]
        try:
            return _read_level(reader, level, x, y, width, height)
        except import_cleanly("openslide").OpenSlideError:
            # One error spoils a handle for good, also for threads that read sound tiles with it.
            current[0] = make()
            return _read_level(make(), level, x, y, width, height)

    slide = _slide(path, current[0].info, read, lambda: current[0].openslide_wsi.close())
    x, y = (int(properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
    slide.origin = (x, y)
    return slide


def open_dicom(path: Path, files: list[Path]) -> Slide:
    """Open the files of one DICOM series."""
    reader = reader_class("DICOMWSIReader").__new__(reader_class("DICOMWSIReader"))
    # The reader's own constructor takes a single file or a whole folder, not a series.
    import_cleanly("tiatoolbox.wsicore.wsireader").WSIReader.__init__(reader, path)
    reader.wsi = import_cleanly("wsidicom").WsiDicom.open(files)
    return _slide(path, reader.info, partial(_read_level, reader), reader.wsi.close)


def open_jp2(path: Path) -> Slide:
    """Open a JPEG 2000 image."""
    reader = reader_class("JP2WSIReader")(path)
    lock = threading.Lock()

    def read(level: int, x: int, y: int, width: int, height: int) -> Pixels:
        with lock:  # glymur keeps the requested area on the shared object.
            return _read_level(reader, level, x, y, width, height)

    return _slide(path, reader.info, read, lambda: None)


def _read_level(reader: Any, level: int, x: int, y: int, width: int, height: int) -> Pixels:
    downsample = reader.info.level_downsamples[level]
    location = (round(x * downsample), round(y * downsample))
    return np.asarray(
        reader.read_rect(location, (width, height), level, "level", pad_constant_values=255)
    )


def _slide(
    path: Path, info: Any, read: Callable[..., Pixels], close: Callable[[], object]
) -> Slide:
    levels = [
        Level(
            width, height, downsample_of(info.slide_dimensions, (width, height)), partial(read, n)
        )
        for n, (width, height) in enumerate(np.array(info.level_dimensions, int).tolist())
        if width and height
    ]
    return Slide(path.name, levels, *judge_scale(info.mpp), close=close)
