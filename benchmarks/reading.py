"""Reading 0.5 µm/px tiles from a 40x JPEG slide, beside TIAToolbox's ``read_rect``."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import napari_jigsaw_mil as jm
from benchmarks.common import header, row, seconds
from napari_jigsaw_mil.encoders.encoder import load_encoder
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.settings import Runtime, Tiling
from napari_jigsaw_mil.threads import map_ahead, usable_cores
from napari_jigsaw_mil.tiling.tiles import detect_tissue, lattice_for, reading_order, tiles_on


def per_cpu_second(read: Callable[[list[int]], object], corners: list[list[int]]) -> float:
    start = time.process_time()
    for corner in corners:
        read(corner)
    return len(corners) / (time.process_time() - start)


def measure(path: Path) -> None:
    slide = jm.open_slide(path)
    lattice = lattice_for(slide, Tiling(), slide.mpp)
    tissue = detect_tissue(slide, lattice, "auto", jm.Progress())
    coords = tiles_on(slide, lattice, tissue.mask, tissue.downsample)
    corners = coords[reading_order(coords, lattice, coarse_first=False)].tolist()
    reference = import_cleanly("tiatoolbox.wsicore.wsireader").OpenSlideWSIReader(path)

    def theirs(corner: list[int]) -> np.ndarray:
        return reference.read_rect(corner, (224, 224), 0.5, "mpp", pad_constant_values=255)

    def threaded(threads: int) -> float:
        batches = [corners[at : at + 64] for at in range(0, len(corners), 64)]
        with jm.open_slide(path) as fresh:

            def read(batch: list[list[int]]) -> int:
                return sum(lattice.read(fresh, *corner).size for corner in batch)

            return len(corners) / seconds(lambda: sum(map_ahead(read, batches, threads)))

    fast = per_cpu_second(lambda corner: lattice.read(slide, *corner), corners)
    plain = per_cpu_second(theirs, corners)
    runtime = Runtime(precision="fp32")
    encoder = load_encoder(make_recipe(Tiling(), runtime), runtime)
    sample = corners[:: len(corners) // 200 + 1]
    pairs = np.array([encoder([lattice.read(slide, *corner), theirs(corner)]) for corner in sample])
    cosines = (pairs[:, 0] * pairs[:, 1]).sum(1) / np.linalg.norm(pairs, axis=2).prod(1)
    rates = fast, plain, f"{fast / plain:.1f}×", threaded(1), threaded(usable_cores())
    row(path.stem, *rates, f"{cosines.mean():.4f} / {cosines.min():.4f}")


if __name__ == "__main__":
    header(
        "Slide | Ours, tiles per CPU-second | read_rect | Ratio | One thread, tiles/s | "
        f"{usable_cores()} threads | Cosine, mean / least"
    )
    for name in sys.argv[1:]:
        measure(Path(name))
