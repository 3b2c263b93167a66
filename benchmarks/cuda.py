"""Time encoders, extraction, training and prediction on a GPU. Needs no data.

``pytest tests/devices`` checks the results against the CPU's.
"""

import argparse
import copy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image

import napari_jigsaw_mil as jm
from benchmarks import extraction
from benchmarks.common import header, lattice, repeated_slide, row, seconds
from napari_jigsaw_mil.catalogue import ENCODERS, MODELS
from napari_jigsaw_mil.devices import on_device, pick_device
from napari_jigsaw_mil.encoders.encoder import Encoder
from napari_jigsaw_mil.encoders.networks import TileNetwork, build_backbone, load_network
from napari_jigsaw_mil.encoders.runtimes import TorchEngine
from napari_jigsaw_mil.encoders.weights import is_at_hand, make_recipe, weights_file
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.pixels import Pixels, resize
from napari_jigsaw_mil.settings import Runtime, Tiling, Training
from napari_jigsaw_mil.slides.synthetic import draw_slide
from napari_jigsaw_mil.tasks.classification import Classification
from napari_jigsaw_mil.training.fit import FoldData, evaluate, fit
from napari_jigsaw_mil.training.store import BagStore, Summary

TIMM = [name for name, entry in ENCODERS.items() if entry.library == "timm" and not entry.trained]


def tile_network(name: str, given: argparse.Namespace) -> tuple[TileNetwork, str]:
    """Use weights that are at hand, and random ones otherwise, so that nothing is downloaded."""
    runtime = Runtime(weights=given.weights if name == "resnet18" else None)
    if is_at_hand(name, runtime):
        file = weights_file(make_recipe(Tiling(name), runtime), runtime.weights)
        return load_network(name, ENCODERS[name], file), "pretrained"
    with given.device:
        network = TileNetwork(build_backbone(ENCODERS[name]), ENCODERS[name])
    for key, tensor in network.eval().requires_grad_(False).named_parameters():
        if key.endswith(("gamma", "bn2.weight", "bn3.weight")):  # At 0, they hide their blocks.
            tensor.fill_(0.5)
    return network, "random"


def encoders(given: argparse.Namespace, piece: Pixels, _: Path) -> None:
    header("Encoder | Weights | fp16, tiles/s | Least cosine | fp32, tiles/s | Error | Peak GPU GB")
    tiles = np.stack([resize(piece[at : at + 448, at : at + 448], 224, 224) for at in (900, 1800)])
    for name in given.encoders.split(","):
        network, kind = tile_network(name, given)
        plain, cells = copy.deepcopy(network).cpu()(torch.from_numpy(tiles)), []
        peak_gb(given.device)
        for exact in (False, True):
            engine = TorchEngine(network, 224, given.device, exact)
            features = torch.from_numpy(engine(tiles))
            cosine = f"{torch.cosine_similarity(features.double(), plain.double()).min():.6f}"
            error = f"{(features - plain).norm() / plain.norm():.0e}"
            rate = extraction.encoder_rate(Encoder(engine, 224, flips=False), 224, 1)
            cells += [rate, error if exact else cosine]
        row(name, kind, *cells, peak_gb(given.device))


def slides(given: argparse.Namespace, piece: Pixels, folder: Path) -> None:
    header("Encoder | Slide | Tiles | Seconds | Tiles/s | Of the encoder alone")
    scans = {"40x": (given.across, 0.25), "20x": (given.across // 2, 0.5)}
    paths = [repeated_slide(folder / f"{name}.tiff", piece, *scan) for name, scan in scans.items()]
    for name in given.slide_encoders.split(","):
        weights = folder / f"{name}.safetensors"
        safetensors.torch.save_model(tile_network(name, given)[0].backbone.cpu(), str(weights))
        options = {"weights": weights, "device": str(given.device)}
        jm.open_slide(paths[0]).close()  # Imports the readers.
        alone = extraction.encoder_alone(Tiling(name), Runtime(**options), 1)[0]
        for path in paths:
            out = folder / name
            took = seconds(partial(jm.extract, path, out, cache=out, encoder=name, **options))
            count = len(jm.read_features(out / f"{path.stem}.h5"))
            row(name, path.stem, count, took, count / took, f"{count / took / alone:.0%}")


def models(given: argparse.Namespace, *_: object) -> None:
    header("Model | Training, bags/s | Peak GPU GB | Predict a large bag, s | Peak GPU GB")
    random, progress = np.random.default_rng(0), jm.Progress()
    usual, large = (
        Bag(random.standard_normal((size, 512), np.float32), lattice(size), 448, 448)
        for size in (given.tiles, 12 * given.tiles)
    )
    for name in given.models.split(","):
        store = BagStore([lambda: usual] * 16, [Summary.of(usual)] * 16, str(given.device))
        fold = FoldData(
            store, Classification(("a", "b")), np.arange(16) % 2, np.arange(16), np.arange(1)
        )
        architecture = Architecture(name, 512, 2)
        peak_gb(given.device)
        train = partial(fit, architecture, fold, Training(epochs=2), progress)
        cells = [32 / seconds(train, 2), peak_gb(given.device)]
        if not MODELS[name].compare_only:
            store = BagStore([lambda: large], [Summary.of(large)], str(given.device))
            del fold, train
            network = on_device(given.device, build_network(architecture).to, given.device)
            predict = partial(evaluate, network, store, np.arange(1), progress)
            cells += [seconds(predict, 2), peak_gb(given.device)]
        row(name, *cells)


def peak_gb(device: torch.device) -> float:
    """Return the most memory that tensors took on a GPU since the last call."""
    if device.type != "cuda":
        return np.nan
    peak = torch.cuda.max_memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    return peak / 1e9


def main() -> None:
    parts = {part.__name__: part for part in (encoders, slides, models)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default=",".join(parts))
    parser.add_argument("--device", default="cuda", type=pick_device)
    parser.add_argument("--encoders", default=",".join(TIMM))
    parser.add_argument("--slide-encoders", default="resnet18,uni")
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--weights", type=Path, help="of ResNet-18, if they are not downloaded")
    parser.add_argument("--piece", type=Path, help="4,096 px of tissue; default: generated")
    parser.add_argument("--across", type=int, default=20, help="pieces along the 40x slide's side")
    parser.add_argument("--tiles", type=int, default=8000, help="of a training bag")
    given = parser.parse_args()
    if given.piece:
        piece = np.array(Image.open(given.piece).convert("RGB"))
    else:
        piece = draw_slide(7, (4096, 4096), 0.25, lesion=True)[0]
    with tempfile.TemporaryDirectory() as folder:
        for name in given.parts.split(","):
            parts[name](given, piece, Path(folder))


if __name__ == "__main__":
    main()
