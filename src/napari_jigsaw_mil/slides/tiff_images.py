"""List the images of a TIFF, from its metadata alone."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import defusedxml.ElementTree
import tifffile

from napari_jigsaw_mil.slides.arrays import stack_error
from napari_jigsaw_mil.slides.scale import Microns, in_microns
from napari_jigsaw_mil.slides.scene_detection import StoredImage

# A page, or a series of pages such as the three colours of one picture.
PageOrSeries = Any

_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d+[.,]?\d*)")
_APERIO_DEPTH = re.compile(r"\|\s*OffsetZ\s*=\s*(-?\d+\.?\d*)")
# In these, tifffile goes by sizes alone: what it takes for a level may be a scene, or the reverse.
_UNDESCRIBED = {"generic", "uniform", "shaped"}


def stored_images(tiff: tifffile.TiffFile) -> list[StoredImage]:
    """Return every image, in the file's order."""
    if tiff.is_svs and tiff.pages.first.is_tiled:
        return [_aperio_image(tiff)]
    # Each file of an OME set lists the images of all, and is a slide of its own.
    own = [series for series in tiff.series if series.keyframe.parent is tiff] or tiff.series
    if own[0].kind in _UNDESCRIBED:
        return _undescribed_images(tiff, own)
    described = _ome_pixels(tiff)
    return [_described_image(tiff, series, described.get(id(series), {})) for series in own]


def focal_planes(tiff: tifffile.TiffFile) -> list[list[Any]]:
    """Return the pages of each level of an Aperio file, finest level and lowest plane first."""
    planes = defaultdict(list)
    for page in (page.aspage() for page in tiff.pages):
        if page.is_tiled:
            planes[page.imagewidth, page.imagelength].append(page)

    def depth(page: tifffile.TiffPage) -> float:
        return float(found[1]) if (found := _APERIO_DEPTH.search(page.description)) else 0

    return [sorted(planes[size], key=depth) for size in sorted(planes, reverse=True)]


def significant_bits(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> int:
    """Return how many bits of a sample the file says are in use."""
    declared = set(re.findall(r'SignificantBits="(\d+)"', tiff.ome_metadata or ""))
    largest = page.tags.valueof("MaxSampleValue") or 0
    largest = max(largest) if isinstance(largest, tuple) else largest
    bits = int(declared.pop()) if len(declared) == 1 else int(largest).bit_length()
    return min(bits or page.bitspersample, page.bitspersample)


def _aperio_image(tiff: tifffile.TiffFile) -> StoredImage:
    found = _APERIO_MPP.search(tiff.pages.first.description)
    microns = [float(found[1].replace(",", "."))] * 2 if found else None
    middles = [pages[len(pages) // 2] for pages in focal_planes(tiff)]
    return _image("", middles, microns or _tagged_scale(tiff, tiff.pages.first))


def _described_image(
    tiff: tifffile.TiffFile, series: tifffile.TiffPageSeries, ome: dict[str, str]
) -> StoredImage:
    if tiff.is_imagej and not tiff.is_ome and "Z" in series.axes:
        # ImageJ calls any pile of pictures Z, so they need not be focal planes.
        raise stack_error(tiff.filename, f"{series.axes}: {series.shape}")
    microns = None
    if "PhysicalSizeX" in ome:
        axes = ("X", "Y" if "PhysicalSizeY" in ome else "X")
        sizes = [float(ome[f"PhysicalSize{axis}"]) for axis in axes]
        microns = in_microns(sizes, [ome.get(f"PhysicalSize{axis}Unit", "µm") for axis in axes])
    levels = [_one_page(level) for level in series.levels]
    return _image(series.name, levels, microns or _tagged_scale(tiff, series.keyframe))


def _ome_pixels(tiff: tifffile.TiffFile) -> dict[int, dict[str, str]]:
    """Return the attributes of each series, by its ``id``. Images that lack pixels have none."""
    if not tiff.ome_metadata:
        return {}
    images = defusedxml.ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Image")
    waiting, found = iter(images), {}
    for series in tiff.series:
        image = next((i for i in waiting if i.get("Name", "") == series.name), None)
        if image is not None:
            found[id(series)] = image.find("{*}Pixels").attrib
    return found


def _undescribed_images(
    tiff: tifffile.TiffFile, all_series: list[tifffile.TiffPageSeries]
) -> list[StoredImage]:
    images = []
    for series in all_series:
        for stored in (each for level in series.levels for each in _pictures(level)):
            page = stored.keyframe
            name = page.tags.valueof("PageName") or series.name
            image = _image(str(name), [stored], _tagged_scale(tiff, page))
            image.is_reduced = page.is_reduced or page.is_subifd
            image.description = page.description[:200]
            images.append(image)
    if max(images, key=lambda image: image.pixels).is_tiled:
        for image in images:
            if not image.is_tiled:  # A label's tags are often a copy of the scan's.
                image.microns = None
    return sorted(images, key=lambda image: image.arrays[0].keyframe.treeindex)


def _pictures(series: tifffile.TiffPageSeries) -> Iterator[PageOrSeries]:
    """Take colour pages apart where nothing says that they are planes of one picture."""
    page = series.keyframe
    is_pile = series.axes in {f"I{page.axes}", f"Q{page.axes}"} and _is_colour(page)
    if is_pile and len(series.pages) == series.shape[0]:
        yield from (each.aspage() for each in series.pages if each is not None)
    else:
        yield _one_page(series)


def _one_page(series: tifffile.TiffPageSeries) -> PageOrSeries:
    """Return the page that is all of a series, or its middle focal plane; else the series."""
    page, pages = series.keyframe, series.pages
    if series.axes == page.axes and len(pages) == 1:
        return page
    is_stack = series.axes == f"Z{page.axes}" and len(pages) == series.shape[0]
    middle = pages[len(pages) // 2] if is_stack else None
    return series if middle is None else middle.aspage()


def _image(name: str, levels: list[PageOrSeries], microns: Microns | None) -> StoredImage:
    stored, page = levels[0], levels[0].keyframe
    has_three_channels = dict(zip(stored.axes, stored.shape, strict=True)).get("C") == 3
    return StoredImage(
        name=name,
        size=(page.imagewidth, page.imagelength),
        microns=microns,
        arrays=levels,
        is_colour=_is_colour(page) or has_three_channels,
        is_tiled=page.is_tiled,
        storage=(stored.axes, stored.dtype, page.samplesperpixel, page.is_tiled),
    )


def _is_colour(page: tifffile.TiffPage) -> bool:
    return page.samplesperpixel >= 3 or page.photometric == tifffile.PHOTOMETRIC.PALETTE


def _tagged_scale(tiff: tifffile.TiffFile, page: tifffile.TiffPage) -> Microns | None:
    if "XResolution" not in page.tags or not all(page.resolution):
        return None
    imagej = tiff.imagej_metadata or {}
    unit = imagej.get("unit") or tifffile.RESUNIT(page.resolutionunit).name
    return in_microns([1 / dots for dots in page.resolution], [unit, imagej.get("yunit", unit)])
