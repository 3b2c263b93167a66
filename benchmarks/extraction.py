"""Slide to features: ours beside TIAToolbox's ``DeepFeatureExtractor``, in one run.

Both get the same weights, tile size and scale, and are timed from opening the slide to the finished
file, with the encoder loaded and nothing cached. The peer's batch size and workers are the best of
a search on a small slide.
"""

import argparse
import contextlib
import io
import shutil
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import zarr

import napari_jigsaw_mil as jm
from benchmarks.common import COUNTS_CPU_TIME, alone, generated_slide, header, peak_gb, row, seconds
from napari_jigsaw_mil.devices import pick_device
from napari_jigsaw_mil.encoders.encoder import Encoder, load_encoder
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.settings import Runtime, Tiling
from napari_jigsaw_mil.slides.toolbox import reader_class
from napari_jigsaw_mil.threads import map_ahead, usable_cores


def encoder_alone(tiling: Tiling, runtime: Runtime, for_seconds: float = 4) -> tuple[float, str]:
    """Return tiles per second on pixels that are already in memory, and the runtime's name."""
    encoder = load_encoder(make_recipe(tiling, runtime), runtime)
    return encoder_rate(encoder, tiling.tile_px, for_seconds), encoder.engine.description


def encoder_rate(encoder: Encoder, tile_px: int, for_seconds: float) -> float:
    engine = encoder.engine
    shape = (engine.batch_size, tile_px, tile_px, 3)
    batch = list(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))

    def rate(batches: int) -> float:
        took = seconds(lambda: list(map_ahead(encoder, [batch] * batches, engine.threads)))
        return batches * len(batch) / took

    encoder(batch)
    return rate(int(rate(min(2 * engine.threads, 6)) * for_seconds / len(batch)) + 1)


def ours(
    slide: Path, encoder: str, options: dict[str, Any]
) -> tuple[int, float, float, str, float]:
    reader_class("OpenSlideWSIReader")
    ceiling, description = encoder_alone(Tiling(encoder), Runtime(**options))
    with tempfile.TemporaryDirectory() as folder:
        took = seconds(lambda: jm.extract(slide, folder, cache=folder, encoder=encoder, **options))
        tiles = len(jm.read_features(next(Path(folder).glob("*.h5"))))
    return tiles, tiles / took, ceiling, description, peak_gb()


class Peer:
    """The extractor with TIAToolbox's own batch inference, round the same network."""

    def __init__(self, encoder: str, weights: Path | None, device: str) -> None:
        self.model, self.device = jm.toolbox_model(encoder, weights), device
        infer = import_cleanly("tiatoolbox.models.architecture.vanilla").CNNBackbone.infer_batch
        network = self.model.network
        self.model.infer_batch = infer
        self.model.forward = lambda images: network(images.permute(0, 2, 3, 1))

    def rate(self, slide: Path, batch_size: int, workers: int) -> float:
        extractor = import_cleanly(
            "tiatoolbox.models.engine.deep_feature_extractor"
        ).DeepFeatureExtractor
        engine = extractor(self.model, batch_size, workers, device=self.device, verbose=False)
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stderr(io.StringIO()),
            contextlib.redirect_stdout(io.StringIO()),
        ):

            def run() -> None:
                engine.run(
                    [slide],
                    patch_mode=False,
                    save_dir=Path(folder) / "out",
                    output_type="zarr",
                    input_resolutions=[{"units": "mpp", "resolution": 0.5}],
                    patch_input_shape=(224, 224),
                    stride_shape=(224, 224),
                    device=self.device,
                )

            took = seconds(run)
            return (
                zarr.open_group(next(Path(folder).glob("out/*.zarr")))["features"].shape[0] / took
            )

    def best(self, small: Path) -> tuple[int, int]:
        on_cpu = self.device == "cpu"
        # Workers are other processes, whose CPU time would not be counted.
        workers = (0,) if COUNTS_CPU_TIME else (0, usable_cores())
        settings = list(product((4, 16, 64) if on_cpu else (64, 256), workers))
        self.rate(small, *settings[0])
        return max(settings, key=lambda setting: self.rate(small, *setting))


def for_peer(slide: Path, folder: Path) -> Path:
    """Name a TIFF as SVS: TIAToolbox then opens it with OpenSlide, and does not load it whole."""
    if slide.suffix != ".tiff":
        return slide
    return Path(shutil.copy(slide, folder / f"peer-{slide.stem}.svs"))


def measure(
    slides: list[Path],
    encoders: list[str],
    precisions: list[str],
    device: str,
    weights: Path | None = None,
) -> None:
    header(
        "Encoder | Slide | Tiles | Runtime | Ours, tiles/s | "
        "TIAToolbox (batch, workers) | Ratio | Of encoder alone | Peak GB"
    )
    with tempfile.TemporaryDirectory() as name:
        folder, tiles = Path(name), 100 if device == "cpu" else 1000
        small = for_peer(generated_slide(folder / "small.tiff", tiles, 0.263, seed=3), folder)
        for encoder in encoders:
            peer = Peer(encoder, weights, device)
            best = peer.best(small)
            for slide in slides:
                theirs = peer.rate(for_peer(slide, folder), *best)
                for precision in precisions:
                    options = {"precision": precision, "device": device, "weights": weights}
                    report(slide, encoder, options, theirs, best)


def report(
    slide: Path, encoder: str, options: dict[str, Any], theirs: float, best: tuple[int, int]
) -> None:
    try:
        tiles, rate, ceiling, runtime, peak = alone(ours, slide, encoder, options)
    except jm.JigsawError as error:
        row(encoder, slide.stem, "", error)
        return
    ratios = f"{rate / theirs:.1f}×", f"{rate / ceiling:.0%}"
    row(encoder, slide.stem, tiles, runtime, rate, f"{theirs:.1f} {best}", *ratios, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="*", type=Path, help="default: generated 20x and 40x scans")
    parser.add_argument("--encoders", default="resnet18")
    parser.add_argument("--precisions", default="auto")
    parser.add_argument("--tiles", type=int, default=400, help="of each generated slide")
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        slides = given.slides or [
            generated_slide(Path(folder) / f"generated_{name}.tiff", given.tiles, mpp)
            for name, mpp in (("20x", 0.497), ("40x", 0.252))
        ]
        measure(
            slides,
            given.encoders.split(","),
            given.precisions.split(","),
            pick_device(given.device).type,
        )


if __name__ == "__main__":
    main()
