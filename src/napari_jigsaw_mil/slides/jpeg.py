"""Read JPEG-tiled TIFF pyramids directly, several times faster than through a slide reader.

Each stored tile is decoded once. A JPEG decoder can also stop at a half, quarter or eighth of
the size for less work, so every stored level gives four.
"""

import errno
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import Any

import numpy as np
import simplejpeg
import tifffile

from napari_jigsaw_mil.pixels import Pixels, resize
from napari_jigsaw_mil.slides.slide import Level

CACHE_BYTES = 96 * 2**20
# Aperio stores RGB without saying so in the stream. This Adobe segment says it.
_STORED_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"

Decode = Callable[[tifffile.TiffPage, int, int], Pixels]


def is_jpeg_tiled(page: object) -> bool:
    """Tell whether something is a page of 8-bit colour JPEG tiles."""
    return (
        isinstance(page, tifffile.TiffPage)
        and page.is_tiled
        and page.compression == tifffile.COMPRESSION.JPEG
        and page.axes == "YXS"
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
        and page.tilewidth % 8 == page.tilelength % 8 == 0
    )


class JpegTiles:
    """The pages of one file, with a shared cache of decoded tiles."""

    def __init__(self) -> None:
        self._tile = lru_cache(0)(_decode)
        self._pages: dict[object, tifffile.TiffPage] = {}

    def level(self, page: tifffile.TiffPage) -> Level:
        """Return a page at its own size."""
        if not self._pages:
            size = max(16, CACHE_BYTES // (3 * page.tilewidth * page.tilelength))
            self._tile = lru_cache(size)(_decode)
        page.parent.filehandle.set_lock(True)
        read = partial(_read, self._tile, page, 1)
        self._pages[read] = page
        return Level(page.imagewidth, page.imagelength, 1.0, read)

    def with_reductions(self, levels: Sequence[Level]) -> list[Level]:
        """Return stored and reduced levels, each from the coarsest page that can give it."""
        found: dict[float, Level] = {}
        for level, shrink in product(levels, (1, 2, 4, 8)):
            width, height = math.ceil(level.width / shrink), math.ceil(level.height / shrink)
            read = partial(_read, self._tile, self._pages[level.read], shrink)
            found[level.downsample * shrink] = Level(width, height, level.downsample * shrink, read)
        return [found[downsample] for downsample in sorted(found)]

    def release(self) -> None:
        """Drop the decoded tiles."""
        self._tile.cache_clear()


def _read(
    decode: Decode, page: tifffile.TiffPage, shrink: int, x: int, y: int, width: int, height: int
) -> Pixels:
    across, down = page.tilewidth // shrink, page.tilelength // shrink
    columns = math.ceil(page.imagewidth / page.tilewidth)
    region = np.empty((height, width, 3), np.uint8)
    for row in range(y // down, (y + height - 1) // down + 1):
        top = row * down - y
        for column in range(x // across, (x + width - 1) // across + 1):
            left = column * across - x
            tile = decode(page, shrink, row * columns + column)
            part = tile[max(-top, 0) : height - top, max(-left, 0) : width - left]
            region[max(top, 0) : top + down, max(left, 0) : left + across] = part
    return region


def _decode(page: tifffile.TiffPage, shrink: int, index: int) -> Pixels:
    height, width = page.tilelength // shrink, page.tilewidth // shrink
    if not page.databytecounts[index]:
        return np.full((height, width, 3), 255, np.uint8)
    data = _stored_tile(page, index)
    marker = _STORED_AS_RGB if page.photometric == tifffile.PHOTOMETRIC.RGB else b""
    stream = b"".join((data[:2], marker, (page.jpegtables or b"")[2:-2], data[2:]))
    least: dict[str, Any] = {"min_height": height, "min_width": width}
    try:
        tile = simplejpeg.decode_jpeg(stream, **({} if shrink == 1 else least))
        if tile.shape[:2] == (height, width):
            return tile
        # Some writers store no more of an edge tile than lies within the image.
        part = simplejpeg.decode_jpeg(stream)[: page.tilelength, : page.tilewidth]
    except ValueError as error:
        raise tifffile.TiffFileError(f"JPEG tile {index}: {error}") from error
    missing = (0, page.tilelength - part.shape[0]), (0, page.tilewidth - part.shape[1]), (0, 0)
    return resize(np.pad(part, missing, mode="edge"), width, height)


def _stored_tile(page: tifffile.TiffPage, index: int) -> bytes:
    file = page.parent.filehandle
    with file.lock:
        file.seek(page.dataoffsets[index])
        data = file.read(page.databytecounts[index])
    if len(data) < page.databytecounts[index]:  # The file was whole when it was opened.
        raise OSError(errno.EIO, "The file changed or went away while it was read", file.name)
    return data
