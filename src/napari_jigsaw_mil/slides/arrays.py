"""Slides whose levels are arrays: plain pictures, Zarr stores and napari layers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import BmpImagePlugin, Image, JpegImagePlugin, PngImagePlugin

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.slides.scale import MICRONS, judge_scale
from napari_jigsaw_mil.slides.slide import Level, Slide

MAX_FLAT_PIXELS = 1_000_000_000
_PICTURES = {
    b"\x89P": PngImagePlugin.PngImageFile,
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}


def check_flat_size(name: str, pixels: int) -> None:
    """Refuse an image that can only be decoded whole and is too large for that."""
    if pixels > MAX_FLAT_PIXELS:
        raise JigsawError(
            f"{name} would have to be decoded whole, and has {pixels:,} pixels (the limit is "
            f"{MAX_FLAT_PIXELS:,}). Save it as a tiled, pyramidal TIFF."
        )


def not_brightfield(name: str, evidence: str) -> JigsawError:
    """Return the error for fluorescence and multiplex images."""
    return JigsawError(
        f"{name} is not a brightfield slide: {evidence}, as in fluorescence. "
        "Use brightfield scans such as H&E or IHC."
    )


def array_levels(name: str, arrays: Sequence[Any], axes: str) -> list[Level]:
    """Wrap array-likes, finest first. ``axes`` has Y, X, and S or C for the channels."""
    sizes = dict(zip(axes, arrays[0].shape, strict=True))
    channel = "S" if sizes.get("S", 1) > 1 else "C"
    if sizes.get("C", 1) not in {1, 3} or sizes.get("S", 1) > 4:
        raise not_brightfield(name, f"it has {sizes[channel]} channels")
    if any(size > 1 for axis, size in sizes.items() if axis not in ("Y", "X", channel)):
        raise JigsawError(f"{name} is a stack ({axes}: {arrays[0].shape}). Save one RGB plane.")
    if arrays[0].dtype.kind != "u" or arrays[0].dtype.itemsize > 2:
        raise JigsawError(f"{name} has {arrays[0].dtype} pixels. Save it as 8-bit or 16-bit RGB.")
    kept = [axis for axis in axes if axis in ("Y", "X", channel)]
    order = [kept.index(axis) for axis in ("Y", "X", channel) if axis in kept]

    def cut(array: Any, rows: slice, columns: slice) -> np.ndarray:
        index = {"Y": rows, "X": columns, channel: slice(None)}
        return np.asarray(array[tuple(index.get(axis, 0) for axis in axes)]).transpose(order)

    shift = 0
    if arrays[0].dtype.itemsize == 2:
        # Cameras put 8, 10, 12 or 14 bits in 16-bit files; the glass shows which.
        height, width = (arrays[-1].shape[axes.index(axis)] for axis in "YX")
        sample = cut(arrays[-1], slice(0, None, height // 16 + 1), slice(0, None, width // 512 + 1))
        shift = max(0, (int(sample.max()).bit_length() + 1) // 2 * 2 - 8)

    def level(array: Any) -> Level:
        def read(x: int, y: int, width: int, height: int) -> Pixels:
            return to_rgb(cut(array, slice(y, y + height), slice(x, x + width)), shift)

        height, width = (array.shape[axes.index(axis)] for axis in "YX")
        return Level(width, height, downsample_of((sizes["X"], sizes["Y"]), (width, height)), read)

    return [level(array) for array in arrays]


def downsample_of(base: Sequence[int], size: Sequence[int]) -> float:
    """Return a level's downsample: the whole number, where only rounding of sizes hides it."""
    ratio = float(max(base) / max(size))
    return float(round(ratio)) if abs(max(base) / round(ratio) - max(size)) <= 1 else ratio


def to_rgb(pixels: np.ndarray, shift: int = 0) -> Pixels:
    """Turn grey, transparent or deep pixels into 8-bit RGB on white."""
    if pixels.dtype != np.uint8:
        pixels = np.minimum(pixels >> shift, 255).astype(np.uint8)
    pixels = np.atleast_3d(pixels)
    if pixels.shape[2] in {2, 4}:
        ink = (255 - pixels[..., :-1]).astype(np.uint16) * pixels[..., -1:] // 255
        pixels = (255 - ink).astype(np.uint8)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def open_picture(path: Path) -> Slide:
    """Open a PNG, JPEG or BMP."""
    with path.open("rb") as file:
        # Image.open would apply Pillow's process-wide size limit, which is below ours.
        opener = _PICTURES.get(file.read(2), Image.open)
        file.seek(0)
        image: Image.Image = opener(file)
        check_flat_size(path.name, image.width * image.height)
        dpi = image.info.get("dpi", (0, 0))
        if image.mode not in {"RGB", "L", "I;16"} or image.has_transparency_data:
            image = image.convert("RGBA")
        pixels = np.atleast_3d(np.asarray(image))
    mpp, fault = judge_scale([MICRONS["in"] / d for d in dpi] if all(dpi) else None)
    return Slide(path.name, array_levels(path.name, [pixels], "YXS"), mpp, fault)


def open_ome_zarr(path: Path) -> Slide:
    """Open OME-Zarr 0.4 or 0.5. TIAToolbox's reader addresses its coarser levels wrongly."""
    import zarr

    group: Any = zarr.open_group(path, mode="r")
    if "bioformats2raw.layout" in group.attrs.get("ome", group.attrs):
        group = group["0"]
    pyramid = group.attrs.get("ome", group.attrs)["multiscales"][0]
    axes = "".join(axis["name"][0].upper() for axis in pyramid["axes"])
    levels = array_levels(path.name, [group[d["path"]] for d in pyramid["datasets"]], axes)
    steps = pyramid["datasets"][0]["coordinateTransformations"]
    steps = steps + pyramid.get("coordinateTransformations", [])
    scale = np.prod([step["scale"] for step in steps if step["type"] == "scale"], axis=0)
    units = [MICRONS.get(axis.get("unit"), 0) for axis in pyramid["axes"]]
    microns = [scale[i] * units[i] for i in map(axes.index, "XY")]
    return Slide(path.name, levels, *judge_scale(microns if all(microns) else None))
