"""Choose how to open a file."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_jigsaw_mil import formats
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.slides import arrays, toolbox
from napari_jigsaw_mil.slides.jpeg import JpegPyramid, is_jpeg_tiled
from napari_jigsaw_mil.slides.scale import judge_scale, tiff_scale
from napari_jigsaw_mil.slides.slide import Slide

_PLAIN_COLOURS = {"RGB", "YCBCR", "MINISBLACK"}
_PLAIN_COMPRESSIONS = {"NONE", "JPEG", "LZW", "ADOBE_DEFLATE", "DEFLATE"}


def open_slide(path: StrPath, *, for_display: bool = False) -> Slide:
    """Open a slide or a plain image. A pyramid is read lazily.

    Use it as a context manager, or call its ``close``. With ``for_display``, a JPEG-tiled TIFF
    or SVS is not first checked by TIAToolbox, whose import takes seconds.
    """
    path = Path(path)
    if not path.exists():
        raise JigsawError(f"{path} does not exist.")
    try:
        return _open(path, for_display)
    except (JigsawError, MemoryError, PermissionError):
        raise
    except Exception as error:  # The readers' errors have no common base.
        raise JigsawError(
            f"{path.name} cannot be read ({type(error).__name__}: {error}). It may be damaged or "
            "incomplete: copy or export it again."
        ) from error


def _open(path: Path, for_display: bool) -> Slide:
    suffix = formats.known_suffix(path.name)
    if suffix in formats.ZARR:
        return arrays.open_ome_zarr(path)
    if suffix == ".dcm" or (path.is_dir() and formats.dicom_files(path)):
        return toolbox.open_dicom(path, formats.dicom_slide(path))
    if suffix in formats.PICTURE:
        return arrays.open_picture(path)
    if suffix == ".jp2":
        return toolbox.open_jp2(path)
    if suffix in (*formats.TIFF, ".svs"):
        with ExitStack() as stack:
            slide = _open_tiff(path, stack, for_display)
            slide.close = stack.pop_all().close
            return slide
    if suffix in (*formats.VENDOR, ".scn"):
        return toolbox.open_with_openslide(path)
    raise JigsawError(
        f"{path.name} is not in a format that can be read. Convert it to pyramidal OME-TIFF, "
        "for instance with QuPath."
    )


def _open_tiff(path: Path, stack: ExitStack, for_display: bool) -> Slide:
    tiff = stack.enter_context(tifffile.TiffFile(path))
    vendor = None
    if tiff.pages.first.is_tiled:
        vendor = import_cleanly("openslide").OpenSlide.detect_format(path)
    if vendor not in {None, "generic-tiff", "aperio"}:
        return stack.enter_context(toolbox.open_with_openslide(path))
    number = int(np.argmax([s.keyframe.imagewidth * s.keyframe.imagelength for s in tiff.series]))
    series = tiff.series[number]
    pages = [level.keyframe for level in series.levels]
    if any(np.add(p.dataoffsets, p.databytecounts).max() > tiff.filehandle.size for p in pages):
        raise JigsawError(f"{path.name} is cut short. Copy or export it again.")
    direct = series.axes == "YXS" and all(map(is_jpeg_tiled, pages))
    if direct and for_display:
        slide = Slide(path.name, [])
    elif vendor == "aperio" or (vendor and _is_plain_pyramid(series)):
        slide = stack.enter_context(toolbox.open_with_openslide(path))
    else:
        slide = _open_tiff_arrays(path, series, stack)
    slide.mpp, slide.scale_fault = judge_scale(tiff_scale(tiff, number))
    if direct:
        pyramid = JpegPyramid(pages)
        stack.callback(pyramid.release)
        slide.levels = pyramid.levels()
    return slide


def _is_plain_pyramid(series: tifffile.TiffPageSeries) -> bool:
    """Tell whether OpenSlide sees all of it: 8-bit RGB, with no levels in sub-directories."""
    page = series.keyframe
    return (
        series.axes == "YXS"
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
        and not page.subifds
        and tifffile.COMPRESSION(page.compression).name in _PLAIN_COMPRESSIONS
    )


def _open_tiff_arrays(path: Path, series: tifffile.TiffPageSeries, stack: ExitStack) -> Slide:
    """Open OME, SubIFD, grey, 16-bit and untiled TIFFs, which TIAToolbox loads whole or refuses."""
    import zarr

    page = series.keyframe
    levels: list[Any]
    if tifffile.PHOTOMETRIC(page.photometric).name not in _PLAIN_COLOURS:
        return arrays.open_picture(path)
    if not page.is_tiled and series.nbytes <= 2**28 and len(series.levels) == 1:
        levels = [series.asarray()]
    elif page.is_memmappable and len(series.pages) == len(series.levels) == 1:
        levels = [page.asarray(out="memmap").reshape(series.shape)]
    elif not page.is_tiled and len(series.levels) == 1:
        # Strips span the image, so reading by tile would decode each one over and over.
        arrays.check_flat_size(path.name, int(np.prod(page.chunks[:2])))
        levels = [series.asarray(out="memmap", maxworkers=1)]
    else:
        stores = [stack.enter_context(series.aszarr(level=n)) for n in range(len(series.levels))]
        levels = [zarr.open_array(store, mode="r") for store in stores]
    return Slide(path.name, arrays.array_levels(path.name, levels, series.axes))
