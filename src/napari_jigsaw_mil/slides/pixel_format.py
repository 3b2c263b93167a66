"""Turn stored samples, of any depth and with any extras, into 8-bit RGB on white."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_jigsaw_mil.pixels import Pixels


@dataclass(frozen=True)
class PixelFormat:
    """What a pixel's values mean.

    Attributes
    ----------
    colours
        How many come first and give the colour: 1 or 3. Others are ignored, but for ``alpha``.
    alpha
        The index of the opacity, by which the colours may be ``premultiplied``.
    bits, alpha_bits
        How many bits are in use, if known.
    """

    colours: int
    alpha: int | None = None
    premultiplied: bool = False
    bits: int | None = None
    alpha_bits: int = 8

    @classmethod
    def usual(cls, count: int, bits: int | None = None) -> Self:
        """Return grey or RGB, with or without opacity."""
        return cls(3 if count > 2 else 1, count - 1 if count in {2, 4} else None, bits=bits)

    def fitted(self, sample: np.ndarray) -> Self:
        """Learn the depth of 16-bit samples from some: cameras use 8, 10, 12 or 14 of the bits."""
        values = sample[..., : self.colours]
        # Filling and a few hot pixels do not show the camera's range. The glass does.
        scanned = values[values < 2**16 - 1]
        bits = _even_bits(np.quantile(scanned, 0.999)) if scanned.size else 16
        if self.bits and self.bits < 16 and bits <= self.bits + self.bits % 2:
            bits = self.bits
        opaque = 0 if self.alpha is None else sample[..., self.alpha].max()
        return replace(self, bits=bits, alpha_bits=_even_bits(opaque) if opaque else bits)

    def to_rgb(self, pixels: np.ndarray) -> Pixels:
        """Convert (rows, columns, samples)."""
        colour = _to_8_bits(pixels[..., : self.colours], self.bits or 8)
        if self.alpha is not None:
            alpha = _to_8_bits(pixels[..., self.alpha, None], self.alpha_bits).astype(np.uint16)
            if self.premultiplied:
                colour = np.minimum(colour + (255 - alpha), 255).astype(np.uint8)
            else:
                colour = (255 - (255 - colour) * alpha // 255).astype(np.uint8)
        return colour if self.colours == 3 else colour.repeat(3, axis=2)


def _even_bits(largest: float) -> int:
    return max(8, (int(largest).bit_length() + 1) // 2 * 2)


def _to_8_bits(values: np.ndarray, bits: int) -> Pixels:
    if bits < 8:
        return np.minimum(values.astype(np.uint32) * 255 // (2**bits - 1), 255).astype(np.uint8)
    if values.dtype == np.uint8:
        return values
    return np.minimum(values >> (bits - 8), 255).astype(np.uint8)
