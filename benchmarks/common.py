"""What the benchmarks share: timing, memory, generated inputs and printing."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

# On a busy machine, set this variable and give the benchmark one core.
COUNTS_CPU_TIME = bool(os.environ.get("JIGSAW_MIL_CPU_TIME"))


def real_data() -> Path:
    if not (folder := os.environ.get("JIGSAW_MIL_TEST_DATA")):
        sys.exit("This needs real data: set JIGSAW_MIL_TEST_DATA (see docs/architecture.md).")
    return Path(folder)


def row(*cells: object) -> None:
    """Print a line of a Markdown table."""
    print(f"| {' | '.join(map(_text, cells))} |", flush=True)


def _text(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"


def header(line: str) -> None:
    """Start a table, with titles separated by bars."""
    titles = line.split(" | ")
    print()
    row(*titles)
    row(*["---"] * len(titles))


def seconds(work: Callable[[], object], best_of: int = 1) -> float:
    clock, times = time.process_time if COUNTS_CPU_TIME else time.perf_counter, []
    for _ in range(best_of):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process, so that its memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gb() -> float:
    """Return this process's highest resident memory."""
    if sys.platform == "linux":  # There ru_maxrss would count the parent's peak too.
        kilobytes = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        return int(kilobytes) * 1024 / 1e9
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def lattice(count: int, size: int = 448) -> np.ndarray:
    """Return the corners of tiles that fill a square."""
    return np.column_stack(np.divmod(np.arange(count), int(np.ceil(count**0.5)))[::-1]) * size


def random_bag(tiles: int) -> Any:
    """Return a square of tiles with features as wide as ResNet-18's."""
    from napari_jigsaw_mil.features.bag import Bag

    return Bag(np.random.default_rng(0).random((tiles, 512), np.float32), lattice(tiles), 448, 448)


def generated_slide(path: Path, tiles: int, mpp: float, seed: int = 7) -> Path:
    """Write a JPEG pyramid that has about so many tissue tiles at 0.5 µm/px."""
    from napari_jigsaw_mil.slides.synthetic import draw_slide, write_pyramid

    edge = int(6.6 * 112 / mpp) * 2
    piece = draw_slide(seed, (edge, edge), mpp, lesion=True)[0]
    across = max(1, round((tiles / 105) ** 0.5))
    write_pyramid(path, np.tile(piece, (across, across, 1)), mpp)
    return path


def repeated_slide(path: Path, piece: np.ndarray, across: int, mpp: float) -> Path:
    """Write a JPEG pyramid of across² copies of a 4,096 px piece, encoding the piece only once."""
    import simplejpeg
    import tifffile

    from napari_jigsaw_mil.pixels import resize

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for shrink in (1, 4, 16):
            count = 16 // shrink
            blocks = resize(piece, 256 * count, 256 * count).reshape(count, 256, count, 256, 3)
            stored = {
                (y, x): simplejpeg.encode_jpeg(blocks[y, :, x].copy(), 80, colorsubsampling="420")
                for y, x in np.ndindex(count, count)
            }
            edge = across * count
            tiff.write(
                (stored[y % count, x % count] for y, x in np.ndindex(edge, edge)),
                shape=(256 * edge, 256 * edge, 3),
                dtype="u1",
                tile=(256, 256),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                subfiletype=int(shrink > 1),
                resolution=(1e4 / mpp / shrink,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    return path


def quick_model(folder: Path, name: str = "jigsaw-sa", **options: Any) -> Any:
    """Train a five-fold model on the sample slides, briefly: its speed is that of any other."""
    import napari_jigsaw_mil as jm

    slides = Path(__file__).parents[1] / "sample_data" / "slides"
    return jm.train(
        slides, folder / name, labels=slides / "labels.csv", model=name, **{"epochs": 1, **options}
    )
