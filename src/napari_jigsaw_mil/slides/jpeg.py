"""Read JPEG-tiled TIFF pyramids directly, several times faster than through a slide reader.

Each stored tile is decoded once. A JPEG decoder can also stop at a half, quarter or eighth of
the size for less work, so every stored level gives four.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import product

import numpy as np
import simplejpeg
import tifffile

from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.slides.arrays import downsample_of
from napari_jigsaw_mil.slides.slide import Level

CACHE_BYTES = 96 * 2**20
# Aperio stores RGB without saying so in the stream. This Adobe segment says it.
_STORED_AS_RGB = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


def is_jpeg_tiled(page: tifffile.TiffPage) -> bool:
    """Tell whether a page holds 8-bit colour JPEG tiles."""
    return (
        page.is_tiled
        and page.compression == tifffile.COMPRESSION.JPEG
        and page.axes == "YXS"
        and (page.samplesperpixel, page.bitspersample) == (3, 8)
        and page.tilewidth % 8 == page.tilelength % 8 == 0
    )


class JpegPyramid:
    """The pages of one image, finest first, with a shared cache of decoded tiles."""

    def __init__(self, pages: Sequence[tifffile.TiffPage]) -> None:
        self._pages = pages
        self._file = pages[0].parent.filehandle
        self._file.set_lock(True)
        size = max(16, CACHE_BYTES // (3 * pages[0].tilewidth * pages[0].tilelength))
        self._tile = lru_cache(size)(self._decode)

    def levels(self) -> list[Level]:
        """Return stored and reduced levels, each from the coarsest page that can give it."""
        base = (self._pages[0].imagewidth, self._pages[0].imagelength)
        found: dict[float, Level] = {}
        for (number, page), shrink in product(enumerate(self._pages), (1, 2, 4, 8)):
            width, height = page.imagewidth, page.imagelength
            downsample = downsample_of(base, (width, height)) * shrink
            read = partial(self._read, number, shrink)
            found[downsample] = Level(-(-width // shrink), -(-height // shrink), downsample, read)
        return [found[downsample] for downsample in sorted(found)]

    def release(self) -> None:
        """Drop the decoded tiles."""
        self._tile.cache_clear()

    def _read(self, number: int, shrink: int, x: int, y: int, width: int, height: int) -> Pixels:
        page = self._pages[number]
        across, down = page.tilewidth // shrink, page.tilelength // shrink
        columns = -(-page.imagewidth // page.tilewidth)
        region = np.empty((height, width, 3), np.uint8)
        for row in range(y // down, (y + height - 1) // down + 1):
            top = row * down - y
            for column in range(x // across, (x + width - 1) // across + 1):
                left = column * across - x
                tile = self._tile(number, shrink, row * columns + column)
                part = tile[max(-top, 0) : height - top, max(-left, 0) : width - left]
                region[max(top, 0) : top + down, max(left, 0) : left + across] = part
        return region

    def _decode(self, number: int, shrink: int, index: int) -> Pixels:
        page = self._pages[number]
        height, width = page.tilelength // shrink, page.tilewidth // shrink
        if not page.databytecounts[index]:
            return np.full((height, width, 3), 255, np.uint8)
        with self._file.lock:
            self._file.seek(page.dataoffsets[index])
            data = self._file.read(page.databytecounts[index])
        marker = _STORED_AS_RGB if page.photometric == tifffile.PHOTOMETRIC.RGB else b""
        stream = b"".join((data[:2], marker, (page.jpegtables or b"")[2:-2], data[2:]))
        if shrink == 1:
            return simplejpeg.decode_jpeg(stream)
        return simplejpeg.decode_jpeg(stream, min_height=height, min_width=width)
