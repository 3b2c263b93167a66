"""How time and memory grow: each job at its usual size and at ten times that."""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from PIL import Image

import napari_jigsaw_mil as jm
from benchmarks.common import (
    alone,
    generated_slide,
    header,
    lattice,
    peak_gb,
    quick_model,
    random_bag,
    row,
    seconds,
)
from benchmarks.extraction import encoder_alone
from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.labelling import LabelSearch, label_slides
from napari_jigsaw_mil.labels.readers import ClassReader
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.models.self_attention import is_quadratic
from napari_jigsaw_mil.progress import Step
from napari_jigsaw_mil.settings import Labelling, Runtime, Tiling
from napari_jigsaw_mil.slides.arrays import array_levels
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.slides.synthetic import draw_slide
from napari_jigsaw_mil.tiling.tiles import Lattice, detect_tissue, tiles_on


def write_cohort(folder: Path, slides: int, tiles: int, width: int) -> Path:
    random = np.random.default_rng(0)
    for number in range(slides):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        with h5py.File(folder / str(number % 2) / f"{number}.h5", "w") as file:
            file["features"] = random.random((tiles, width), np.float32)
            file["coords"] = lattice(tiles)
    return folder


def predict_large(path: Path, name: str, tiles: int) -> tuple[float, float]:
    model = jm.load_model(path)
    architecture = replace(model.architecture, name=name)
    model = replace(
        model, networks=tuple(build_network(architecture, seed).eval() for seed in range(5))
    )
    model.predict(random_bag(100))
    bag = random_bag(tiles)
    return seconds(lambda: model.predict(bag)), peak_gb()


def prediction(folder: Path) -> None:
    path, rate = quick_model(folder).model_path, encoder_alone(Tiling(), Runtime())[0]
    header("Model, five folds | Tiles | Seconds | Of the time to encode them | Peak GB")
    for name in (name for name, entry in MODELS.items() if not entry.compare_only):
        tiles = 50_000 if is_quadratic(build_network(Architecture(name, 512, 2))) else 200_000
        took, peak = alone(predict_large, path, name, tiles)
        row(name, f"{tiles:,}", took, f"{took * rate / tiles:.1%}", peak)


def time_tissue(folder: Path, factor: int) -> float:
    piece = draw_slide(0, (1000, 1000), 8, lesion=False)[0]
    overview = piece if factor == 1 else np.tile(piece, (2, 5, 1))
    finest = np.broadcast_to(np.uint8(0), (32 * len(overview), 32 * overview.shape[1], 3))
    slide, grid = Slide("", array_levels("", [finest, overview], "YXS")), Lattice(448, 448, 224)

    def detect() -> None:
        found = detect_tissue(slide, grid, "auto", jm.Progress())
        tiles_on(slide, grid, found.mask, found.downsample)

    return seconds(detect, 3)


def time_maps(folder: Path, factor: int) -> float:
    model, bag = jm.load_model(folder / "jigsaw-sa"), random_bag(10_000 * factor)
    analysis = jm.Analysis(f"maps{factor}", model, bag, model.predict(bag))
    return seconds(lambda: analysis.save_maps(folder), 2)


def time_table(folder: Path, factor: int) -> float:
    names = pd.Series([f"slide-{number}" for number in range(50_000 * factor)])
    table = pd.DataFrame({"slide": names, "patient": names.str[:-1], "label": names.str[-1]})
    table.to_csv(path := folder / "labels.csv", index=False)
    sources = [Source(name, folder / f"{name}.svs") for name in names[::10]]
    return seconds(
        lambda: label_slides(sources, Labelling(labels=path), LabelSearch(ClassReader()))
    )


def time_report(folder: Path, factor: int) -> float:
    marks: list[float] = []

    def listen(event: object) -> None:
        if isinstance(event, Step) and event.task == "Writing results":
            marks.append(time.perf_counter())

    cohort = write_cohort(folder / f"in{factor}", 500 * factor, 4, 16)
    jm.train(
        cohort, folder / f"run{factor}", model="abmilp", epochs=1, progress=jm.Progress(listen)
    )
    return marks[-1] - marks[0]


def time_command(*arguments: object) -> float:
    command = [sys.executable, "-m", "napari_jigsaw_mil", *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def time_predict(folder: Path, factor: int) -> float:
    if not (slide := folder / f"slide{factor}.tiff").exists():
        generated_slide(slide, 400 * factor, 0.5)
    options = ("--out", folder / "predictions.csv", "--overwrite", "--cache", folder)
    return time_command("predict", folder / "jigsaw-sa", slide, *options)


def growth(folder: Path) -> None:
    quick_model(folder)
    header("Job | Usual size | Seconds | Ten times that, seconds")
    for title, size, job in (
        ("Tissue detection", "1 gigapixel", time_tissue),
        ("Tile table, GeoJSON and picture", "10,000 tiles", time_maps),
        ("Label table", "50,000 rows", time_table),
        ("Metrics, model and report", "500 slides", time_report),
        ("First predict, cold process", "400 tiles", time_predict),
        ("Second predict, cold process", "400 tiles", time_predict),
    ):
        row(title, size, job(folder, 1), job(folder, 10))
    row("`jigsaw-mil --help`", "", time_command("--help"), "")


def small_images(folder: Path) -> None:
    image = draw_slide(5, (4000, 4000), lesion=True)[0]
    for number, (x, y) in enumerate(np.random.default_rng(0).integers(1100, 2450, (1000, 2))):
        Image.fromarray(image[y : y + 448, x : x + 448]).save(folder / f"{number}.jpg", quality=90)
    rate = encoder_alone(Tiling(), Runtime())[0]
    options = {"native": True, "cache": folder / ".cache"}
    took = seconds(lambda: jm.extract(folder, folder / ".out", **options))
    tiles = sum(len(jm.read_features(path)) for path in (folder / ".out").iterdir())
    header("1,000 images of 448 px | Tiles/s | Encoder alone | Share")
    row(f"{tiles:,} tiles", tiles / took, rate, f"{tiles / took / rate:.0%}")


def train_capped(cohort: Path, cap_bytes: int) -> tuple[float, float]:
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (cap_bytes, cap_bytes))
    return seconds(lambda: jm.train(cohort, cohort.with_name("run"), epochs=1, folds=2)), peak_gb()


def out_of_memory(folder: Path) -> None:
    """The cap is on all that the process allocates, which only Linux enforces."""
    cohort = write_cohort(folder / "in", 400, 5000, 1024)
    size = sum(path.stat().st_size for path in cohort.rglob("*.h5"))
    header("Features on disk, GB | Cap, GB | Seconds for 2 folds of 1 epoch | Peak GB")
    row(size / 1e9, size / 4e9, *alone(train_capped, cohort, size // 4))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (prediction, growth, small_images, out_of_memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as temporary:
            parts[part](Path(temporary))
