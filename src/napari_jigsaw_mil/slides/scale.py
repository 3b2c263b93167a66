"""Read a slide's physical scale, and never guess one."""

import re
from collections.abc import Sequence

import defusedxml.ElementTree
import tifffile

from napari_jigsaw_mil.settings import PLAUSIBLE_MPP

_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d+[.,]?\d*)")
MICRONS = {
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("µm", "μm", "um", "micron", "micrometer", "\\u00B5m"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
    **dict.fromkeys(("in", "inch"), 25_400.0),
}


def judge_scale(microns: Sequence[float] | None) -> tuple[float | None, str]:
    """Return microns per pixel from a file's (x, y) values, or None and the reason."""
    if microns is None:
        return None, "its file records no scale"
    x, y = map(float, microns)
    if not PLAUSIBLE_MPP[0] <= x <= PLAUSIBLE_MPP[1]:
        return None, f"its file says {x:.4g} µm/px, which is implausible for a scan"
    if abs(y / x - 1) > 0.02:
        return None, f"its pixels are not square ({x:.4g} by {y:.4g} µm)"
    return (x + y) / 2, ""


def tiff_scale(tiff: tifffile.TiffFile, series: int) -> list[float] | None:
    """Return (x, y) microns per pixel from Aperio or OME metadata, or else the resolution tags."""
    if tiff.is_svs and (found := _APERIO_MPP.search(tiff.pages.first.description)):
        return [float(found[1].replace(",", "."))] * 2
    if tiff.ome_metadata:
        xml = defusedxml.ElementTree.fromstring(tiff.ome_metadata)
        pixels = xml.findall(".//{*}Pixels")[series].attrib
        if "PhysicalSizeX" in pixels and "PhysicalSizeY" in pixels:
            return [
                float(pixels[size]) * MICRONS.get(pixels.get(f"{size}Unit", "µm"), 0)
                for size in ("PhysicalSizeX", "PhysicalSizeY")
            ]
    page = tiff.series[series].keyframe
    tagged = tifffile.RESUNIT(page.resolutionunit).name.lower()
    unit = (tiff.imagej_metadata or {}).get("unit") or tagged
    if "XResolution" not in page.tags or unit not in MICRONS or not all(page.resolution):
        return None
    return [MICRONS[unit] / per_unit for per_unit in page.resolution]
