"""Check a GPU against the CPU for every model and encoder, and time it. Needs no data."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch

import napari_jigsaw_mil as jm
from benchmarks import attention, extraction
from benchmarks.common import generated_slide, header, quick_model, row, seconds
from napari_jigsaw_mil.catalogue import ENCODERS, MODELS
from napari_jigsaw_mil.devices import pick_device
from napari_jigsaw_mil.encoders.networks import build_backbone
from napari_jigsaw_mil.encoders.weights import encoder_entry, is_at_hand
from napari_jigsaw_mil.settings import Runtime

SLIDE = Path(__file__).parents[1] / "sample_data" / "new" / "synthetic_53.tiff"
VIT_L = "vit_large_patch16_224"


def weights_for(name: str, folder: Path) -> Path | None:
    """Use weights that are at hand, and random ones otherwise, so that nothing is downloaded."""
    if is_at_hand(name, Runtime()):
        return None
    safetensors.torch.save_model(
        build_backbone(encoder_entry(name)), path := str(folder / f"{name}.safetensors")
    )
    return Path(path)


def check_encoder(name: str, device: str, folder: Path) -> bool:
    weights, bags = weights_for(name, folder), []
    for options in ({"device": device}, {"device": "cpu", "precision": "fp32"}):
        jm.extract(
            SLIDE,
            folder / "out",
            overwrite=True,
            cache=folder / device,
            encoder=name,
            weights=weights,
            mpp=1.5,
            **options,
        )
        bags.append(jm.read_features(folder / "out" / f"{SLIDE.stem}.h5").features)
    cosine = float(((bags[0] * bags[1]).sum(1) / np.linalg.norm(bags, axis=2).prod(0)).min())
    rate, runtime = extraction.encoder_alone(
        jm.read_features(folder / "out" / f"{SLIDE.stem}.h5").provenance.recipe.tiling,
        Runtime(device=device, weights=weights),
        1,
    )
    row(name, "random" if weights else "pretrained", runtime, rate, f"{cosine:.5f}")
    if weights:
        weights.unlink()
    return cosine > 0.999


def check_model(name: str, device: str, folder: Path, **options: object) -> bool:
    """Train twice on the device, then compare the model's results there and on the CPU."""
    runs = []
    took = seconds(
        lambda: runs.append(
            quick_model(
                folder / f"{options.get('encoder')}-{len(runs)}",
                name,
                device=device,
                epochs=3,
                folds=2,
                **options,
            )
        ),
        2,
    )
    shared = {key: options[key] for key in ("weights",) if key in options}
    here = jm.analyse(runs[0].model_path, SLIDE, device=device, **shared)
    there = jm.Analysis(
        "", model := jm.load_model(runs[0].model_path), here.bag, model.predict(here.bag)
    )
    gap = float(np.abs(here.prediction.contributions - there.prediction.contributions).sum(0).max())
    maps = [analysis.dependency(3) for analysis in (here, there)]
    map_gap = float(np.abs(maps[0].weights - maps[1].weights).sum()) if maps[0] else 0.0
    repeats = runs[0].model_path.read_bytes() == runs[1].model_path.read_bytes()
    row(name, options.get("encoder", "resnet18"), took, gap, map_gap, repeats)
    return max(gap, map_gap) < 1e-2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument(
        "--encoders",
        default=",".join(n for n, e in ENCODERS.items() if e.library == "timm" and not e.trained),
    )
    parser.add_argument("--no-timings", action="store_true", help="skip the comparisons with peers")
    given = parser.parse_args()
    device = str(pick_device(given.device))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        header("Encoder | Weights | Runtime | Tiles/s alone | Least cosine to CPU fp32")
        passed = [check_encoder(encoder, device, folder) for encoder in given.encoders.split(",")]
        header(
            "Model | Encoder | Training, s | Contributions differ by | "
            "Dependencies differ by | Repeats exactly"
        )
        weights = weights_for("resnet18", folder)
        passed += [
            check_model(model, device, folder, weights=weights)
            for model, entry in MODELS.items()
            if not entry.compare_only
        ]
        passed += [
            check_model(
                "sa-abmilp", device, folder, encoder=encoder, weights=weights, mpp=4, tile_px=32
            )
            for encoder, entry in ENCODERS.items()
            if entry.trained
        ]
        if not given.no_timings:
            attention.main(device)
            slide = generated_slide(folder / "generated_40x.tiff", 5000, 0.252)
            for encoder in ("resnet18", VIT_L):
                extraction.measure(
                    [slide], [encoder], ["auto"], device, weights_for(encoder, folder)
                )
    sys.exit(0 if all(passed) else "Some results differ from the CPU's.")


if __name__ == "__main__":
    main()
