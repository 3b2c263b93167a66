"""Each fast path on and off, through the job that it is for. One that gains under 15% should go.

The two sides take turns, and each is given its least CPU time, so a busy machine matters little.
"""

import argparse
import io
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import tifffile
import torch
from PIL import Image, ImageCms
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import napari_jigsaw_mil as jm
from benchmarks.common import alone, generated_slide, header, random_bag, row
from napari_jigsaw_mil.encoders import encoder
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.settings import Runtime, Tiling, Training
from napari_jigsaw_mil.slides.synthetic import draw_slide
from napari_jigsaw_mil.tasks.classification import Classification
from napari_jigsaw_mil.training.fit import FoldData, fit
from napari_jigsaw_mil.training.store import BagStore, Summary

Job = Callable[[], object]
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def extraction(folder: Path) -> Job:
    """A 40x JPEG slide of about 100 tiles, to its feature file, with the encoder loaded."""
    if not (slide := folder / "slide.tiff").exists():
        generated_slide(slide, 100, 0.252)
    encoder._engine.cache_clear()
    runtime = Runtime(device="cpu")
    loaded = encoder.load_encoder(make_recipe(Tiling(), runtime), runtime)

    def job() -> None:
        with (
            tempfile.TemporaryDirectory() as out,
            patch("napari_jigsaw_mil.extraction.encoding.load_encoder", return_value=loaded),
        ):
            jm.extract(slide, out, cache=out, device="cpu")

    return job


def viewing(folder: Path) -> Job:
    """A JPEG slide whose colour profile swaps red and blue, read whole for display."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]
    path, pixels = folder / "profiled.tiff", draw_slide(0, (2048, 2048), lesion=True)[0]
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="jpeg", iccprofile=bytes(profile))

    def job() -> None:
        with jm.open_slide(path, for_display=True) as slide:
            slide.read(0, 0, *slide.size)

    return job


def training(name: str, tiles: int, folder: Path) -> Job:
    """An epoch of one fold, on four bags."""
    bag = random_bag(tiles)
    store = BagStore([lambda: bag] * 4, [Summary.of(bag)] * 4, "cpu")
    task, everyone = Classification(("a", "b")), np.arange(4)
    fold = FoldData(store, task, everyone % 2, train=everyone, held_out=everyone[:1])
    return lambda: fit(Architecture(name, 512, 2), fold, Training(epochs=1), jm.Progress())


def prediction(name: str, tiles: int, folder: Path) -> Job:
    """One fold's network on the features of one slide."""
    bag, network = random_bag(tiles), build_network(Architecture(name, 512, 2)).eval()
    batch = Batch(torch.from_numpy(bag.features), [tiles], [bag.cells])
    return torch.no_grad()(lambda: network(batch))


@cache
def plain_srgb_converter(profile: bytes) -> Callable[[np.ndarray], np.ndarray]:
    screen = ImageCms.createProfile("sRGB")
    transform = ImageCms.buildTransform(io.BytesIO(profile), screen, "RGB", "RGB")
    return lambda pixels: np.array(transform.apply(Image.fromarray(pixels)))


def plain_convolve(h: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    padded, result = functional.pad(h, (0, 0, 0, 1)), torch.zeros_like(h)
    for neighbours, weights in zip(table.T, weight, strict=True):
        result = result.addcmul(padded.index_select(0, neighbours), weights)
    return result


def checkpointed_attention(
    scores: Any, q: Tensor, k: Tensor, alpha: Tensor, values: Tensor, check: Job
) -> Tensor:
    def attend(queries: Tensor) -> Tensor:
        return scores(queries, k, alpha).softmax(1) @ values

    parts = q.split(max(64, 2**20 // len(k)))
    return torch.cat([checkpoint(attend, part, use_reentrant=False) for part in parts])


def torch_attention(kernel: Any, q: Tensor, k: Tensor, values: Tensor, check: Job) -> Tensor:
    """On a CPU, torch's memory is linear in the tiles only if all three are equally wide."""
    width = values.shape[1]
    padded = (functional.pad(x, (0, width - x.shape[1]))[None, None] for x in (q, k, values))
    return functional.scaled_dot_product_attention(*padded, scale=1.0)[0, 0]


@dataclass(frozen=True)
class Case:
    """``plain`` maps the dotted names of the fast path to what replaces them."""

    fast_path: str
    job: str
    prepare: Callable[[Path], Job]
    plain: dict[str, Any]
    environment: dict[str, str] = field(default_factory=dict)


def _trains(fast_path: str, name: str, tiles: int, plain: dict[str, Any]) -> Case:
    return Case(fast_path, f"Train {name}, {tiles:,} tiles", partial(training, name, tiles), plain)


def _predicts(fast_path: str, name: str, tiles: int, plain: dict[str, Any]) -> Case:
    job = f"Predict {name}, {tiles:,} tiles"
    return Case(fast_path, job, partial(prediction, name, tiles), plain)


def cases() -> list[Case]:
    def ours(name: str, replacement: Any) -> dict[str, Any]:
        return {f"napari_jigsaw_mil.{name}": replacement}

    torch_engine = ours("encoders.runtimes.find_spec", lambda name: None)
    direct = ours("encoders.runtimes.apply_winograd", lambda model: None)
    openslide = ours("slides.tiff.is_jpeg_tiled", lambda page: False)
    gathered = ours("models.jigsaw.convolve", plain_convolve)
    cdist = ours("models.kernels.negative_manhattan", lambda q, k: -torch.cdist(q, k, p=1))
    checkpointed = ours("models.kernels.attend", checkpointed_attention)
    fused = ours("models.kernels.DotKernel.forward", torch_attention)
    # With eˣ for 2ˣ the scores differ, but the work is that of the plain form.
    base_e = {"torch.Tensor.exp2": torch.Tensor.exp, "torch.Tensor.exp2_": torch.Tensor.exp_}
    plain_power = ours("models.kernels.power", torch.pow)
    dropout = ours(
        "models.layers.dropout_mask", lambda x, p, _: torch.empty_like(x).bernoulli_(1 - p)
    )
    return [
        Case("openvino", "Extract", extraction, torch_engine),
        Case("winograd", "Extract, with AVX2 alone", extraction, direct, AVX2),
        Case("jpeg", "Extract", extraction, openslide),
        Case("profile", "View", viewing, ours("slides.slide.srgb_converter", plain_srgb_converter)),
        _trains("convolution", "jigsaw-cnn", 2000, gathered),
        _predicts("convolution", "jigsaw-cnn", 30_000, gathered),
        _trains("manhattan", "sa-abmilp-laplace", 2000, cdist),
        _trains("blockwise", "sa-abmilp", 8192, checkpointed),
        _predicts("blockwise", "sa-abmilp", 10_000, checkpointed),
        _trains("dot", "sa-abmilp", 2000, fused),
        _predicts("dot", "sa-abmilp", 10_000, fused),
        _predicts("exp2", "sa-abmilp-rbf", 10_000, base_e),
        _predicts("power", "sa-abmilp-module", 8000, plain_power),
        _trains("power", "sa-abmilp-module", 2000, plain_power),
        _trains("dropout", "jigsaw-cnn", 2000, dropout),
    ]


def patched(replacements: dict[str, Any]) -> ExitStack:
    stack = ExitStack()
    for name, replacement in replacements.items():
        stack.enter_context(patch(name, replacement))
    return stack


def measure(number: int, folder: Path, rounds: int) -> None:
    torch.set_num_threads(1)
    case = cases()[number]
    sides, jobs, times = ({}, case.plain), [], np.zeros((rounds, 2))
    for side in sides:
        with patched(side):
            jobs.append(case.prepare(folder))
    for turn, side in np.ndindex(times.shape):
        with patched(sides[side]):
            start = time.process_time()
            jobs[side]()
            times[turn, side] = time.process_time() - start
    on, off = times.min(0)
    row(case.fast_path, case.job, on, off, f"{off / on:.2f}×")


def main() -> None:
    names = list(dict.fromkeys(case.fast_path for case in cases()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fast_paths", nargs="*", help=f"default: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    if unknown := set(given.fast_paths) - set(names):
        parser.error(f"there is no fast path {min(unknown)!r}")
    header("Fast path | Job | On, CPU-seconds | Off | Ratio")
    with tempfile.TemporaryDirectory() as folder:
        for number, case in enumerate(cases()):
            if case.fast_path not in (given.fast_paths or names):
                continue
            with patch.dict(os.environ, case.environment):
                # Libraries read their limits as they load, so those need a new process.
                run = partial(alone, measure) if case.environment else measure
                run(number, Path(folder), given.rounds)


if __name__ == "__main__":
    main()
