"""Levels that are arrays: of plain pictures, TIFFs, Zarr stores and napari layers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.slides.pixel_format import PixelFormat
from napari_jigsaw_mil.slides.pyramid import aligned
from napari_jigsaw_mil.slides.slide import Level

MAX_FLAT_PIXELS = 1_000_000_000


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


def stack_error(name: str, evidence: str) -> JigsawError:
    """Return the error for planes of which none stands for the others."""
    return JigsawError(f"{name} is a stack ({evidence}). Save one RGB plane.")


def array_levels(
    name: str, arrays: Sequence[Any], axes: str, pixel_format: PixelFormat | None = None
) -> list[Level]:
    """Wrap array-likes, finest first. ``axes`` has Y, X, and S or C for the channels."""
    return aligned(stored_levels(name, arrays, axes, pixel_format))


def stored_levels(
    name: str, arrays: Sequence[Any], axes: str, pixel_format: PixelFormat | None = None
) -> list[Level]:
    """As `array_levels`, but yet to be `aligned`. Of focal planes (Z), the middle one is read."""
    sizes = dict(zip(axes, arrays[0].shape, strict=True))
    channel = "S" if sizes.get("S", 1) > 1 else "C"
    _check_readable(name, arrays[0], sizes, channel, pixel_format)
    kept = [axis for axis in axes if axis in ("Y", "X", channel)]
    order = [kept.index(axis) for axis in ("Y", "X", channel) if axis in kept]

    def cut(array: Any, rows: slice, columns: slice) -> np.ndarray:
        wanted = {"Y": rows, "X": columns, channel: slice(None)}
        index = (wanted.get(axis, size // 2) for axis, size in zip(axes, array.shape, strict=True))
        return np.atleast_3d(np.asarray(array[tuple(index)]).transpose(order))

    meaning = pixel_format or PixelFormat.usual(sizes.get(channel, 1))
    if arrays[0].dtype == bool:
        meaning = replace(meaning, bits=1)
    elif arrays[0].dtype.itemsize == 2:
        height, width = (arrays[-1].shape[axes.index(axis)] for axis in "YX")
        rows, columns = slice(0, None, height // 16 + 1), slice(0, None, width // 512 + 1)
        meaning = meaning.fitted(cut(arrays[-1], rows, columns))

    def level(array: Any) -> Level:
        def read(x: int, y: int, width: int, height: int) -> Pixels:
            return meaning.to_rgb(cut(array, slice(y, y + height), slice(x, x + width)))

        return Level(array.shape[axes.index("X")], array.shape[axes.index("Y")], 1.0, read)

    return [level(array) for array in arrays]


def _check_readable(
    name: str, array: Any, sizes: dict[str, int], channel: str, pixel_format: PixelFormat | None
) -> None:
    if sizes.get("C", 1) not in {1, 3} or (pixel_format is None and sizes.get("S", 1) > 4):
        raise not_brightfield(name, f"it has {max(sizes.get(a, 1) for a in 'CS')} channels")
    if any(size > 1 for axis, size in sizes.items() if axis not in ("Y", "X", "Z", channel)):
        raise stack_error(name, f"{''.join(sizes)}: {array.shape}")
    if array.dtype.kind not in "ub" or array.dtype.itemsize > 2:
        raise JigsawError(f"{name} has {array.dtype} pixels. Save it as 8-bit or 16-bit RGB.")
