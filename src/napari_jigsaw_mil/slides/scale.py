"""Read a slide's physical scale, and never guess one."""

from collections.abc import Sequence
from dataclasses import replace

from napari_jigsaw_mil.settings import PLAUSIBLE_MPP
from napari_jigsaw_mil.slides.slide import Slide

# To be raised by any change to what scale a file is found to have.
SCALE_METHOD = 2
# A 100x objective gives about 0.1 µm/px, and light shows nothing finer.
FINEST_SCAN_MPP = 0.07
SCALE_TOLERANCE = 0.02
_MOST_OBLONG = 8
_MICRONS = {
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-3),
    **dict.fromkeys(
        ("μm", "um", "micron", "micrometer", "micrometre", r"\u00b5m", r"\u03bcm"), 1.0
    ),
    **dict.fromkeys(("mm", "millimeter", "millimetre"), 1e3),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 1e4),
    **dict.fromkeys(("m", "meter", "metre"), 1e6),
    **dict.fromkeys(("in", "inch", "inche"), 25_400.0),
}

# A pixel's (width, height).
Microns = Sequence[float]


def in_microns(sizes: Sequence[float], units: Sequence[str | None]) -> Microns | None:
    """Convert a pixel's (width, height), unless a unit is not one of length."""
    names = (str(unit).strip().casefold().removesuffix("s") for unit in units)
    microns = [size * _MICRONS.get(name, 0) for size, name in zip(sizes, names, strict=True)]
    return microns if all(microns) else None


def trusted(mpp: float | None) -> float | None:
    """Return a file's scale if a scanner could have given it."""
    return None if mpp is None or _doubt(mpp) else mpp


def scene_mpp(microns: Microns | None) -> float | None:
    """Return a pixel's width, to compare scenes by."""
    return trusted(float(microns[0])) if microns else None


def _doubt(mpp: float) -> str:
    if not FINEST_SCAN_MPP <= mpp <= PLAUSIBLE_MPP[1]:
        return f"its file says {mpp:.4g} µm/px, which is implausible for a scan"
    return ""


def aspect(microns: Microns | None) -> float:
    """Return a pixel's height over its width; 1 where they agree, or are not to be believed."""
    if microns is None or not all(PLAUSIBLE_MPP[0] <= m <= PLAUSIBLE_MPP[1] for m in microns):
        return 1.0
    ratio = float(microns[1] / microns[0])
    is_oblong = abs(ratio - 1) > SCALE_TOLERANCE and 1 / _MOST_OBLONG <= ratio <= _MOST_OBLONG
    return ratio if is_oblong else 1.0


def judge_scale(microns: Microns | None, *, resampled: bool = False) -> tuple[float | None, str]:
    """Return microns per pixel, or None and the reason. Oblong pixels ``resampled`` keep x."""
    if microns is None:
        return None, "its file records no scale"
    x, y = map(float, microns)
    if doubt := _doubt(x):
        return None, doubt
    if abs(y / x - 1) <= SCALE_TOLERANCE:
        return (x + y) / 2, ""
    if resampled and aspect(microns) != 1:
        return x, ""
    return None, f"its pixels are not square ({x:.4g} by {y:.4g} µm)"


def with_scale(slide: Slide, microns: Microns | None) -> Slide:
    """Give a slide, whose pixels have been made square, the scale that its file states."""
    mpp, fault = judge_scale(microns, resampled=True)
    stated = None if microns is None else float(microns[0])
    is_doubted = stated is not None and stated <= PLAUSIBLE_MPP[1] and not trusted(stated)
    return replace(slide, mpp=mpp, scale_fault=fault, doubted_mpp=stated if is_doubted else None)
