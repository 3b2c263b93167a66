"""Rerun the experiments of the SA-AbMILP paper, end to end from pixels, on the public API.

``--protocol paper`` uses the paper's optimiser, early stopping, folds, repeats and models, and
takes days on a CPU. ``short`` keeps its data, encoders, objective and augmentations, with a larger
learning rate for a fixed number of epochs. Either resumes where it was stopped.
"""

import argparse
import gzip
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_auc_score

import napari_jigsaw_mil as jm
from benchmarks.common import header, real_data, row

KERNELS = [
    "sa-abmilp",
    *(f"sa-abmilp-{k}" for k in ("rbf", "inverse-quadratic", "laplace", "module")),
]
BASELINES = ["instance-max", "instance-mean", "embedding-max", "embedding-mean"]
RULES = {
    "standard": lambda digits: 9 in digits,
    "presence": lambda digits: 9 in digits and 7 in digits,
    "threshold": lambda digits: (digits == 9).sum() >= 2,
}
SHARED = {
    "native": True,
    "width": 512,
    "tile_loss": 0,
    "weight_decay": 0,
    "initialisation": "paper",
    "feature_dropout": 0.25,
}
PROTOCOLS: dict[str, dict[str, Any]] = {
    "paper": {
        "mnist": {
            "learning_rate": 1e-5,
            "bags_per_step": 1,
            "patience": 5,
            "epochs": 1000,
            "repeats": 5,
        },
        "histology": {
            "learning_rate": 1e-4,
            "bags_per_step": 1,
            "patience": 25,
            "epochs": 1000,
            "folds": 10,
            "repeats": 5,
        },
        "sizes": [50, 100, 150, 200, 300, 400, 500],
        "models": ["abmilp", *KERNELS, *BASELINES],
    },
    "short": {
        "mnist": {"learning_rate": 5e-4, "epochs": 15},
        "histology": {"learning_rate": 5e-4, "epochs": 20, "folds": 5, "max_tiles": 192},
        "sizes": [50, 200, 500],
        "models": ["abmilp", "sa-abmilp"],
    },
}
TEST_BAGS = 500


def digit_pools() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Train on the 5,000 digits of one file and test on the official 10,000, less any in both."""
    folder = real_data() / "mnist"
    rows = pd.read_csv(folder / "mnist_5k.csv.gz", header=None).to_numpy(np.uint8)
    images, digits = (
        np.frombuffer(
            gzip.decompress((folder / f"t10k-{name}-ubyte.gz").read_bytes()), np.uint8, offset=skip
        )
        for name, skip in (("images-idx3", 16), ("labels-idx1", 8))
    )
    images, seen = images.reshape(-1, 784), {image.tobytes() for image in rows[:, :-1]}
    new = np.array([image.tobytes() not in seen for image in images])
    return {"train": (rows[:, :-1], rows[:, -1]), "test": (images[new], digits[new])}


def draw_bags(
    pool: tuple[np.ndarray, np.ndarray], rule: str, count: int, seed: int
) -> list[np.ndarray]:
    """Bags of N(10, 2) digits, as (n, 28, 28). Odd ones are positive."""
    random, bags = np.random.default_rng(seed), []
    while len(bags) < count:
        chosen = random.choice(len(pool[1]), max(2, round(random.normal(10, 2))), replace=False)
        if RULES[rule](pool[1][chosen]) == len(bags) % 2:
            bags.append(pool[0][chosen].reshape(-1, 28, 28))
    return bags


def mnist_aucs(
    folder: Path, rule: str, size: int, model: str, options: dict[str, Any]
) -> list[float]:
    """Two folds of ``size`` bags give two networks, each trained on one fold and tested apart."""
    if (result := folder / f"{rule}-{size}-{model}.json").exists():
        return json.loads(result.read_text())
    pools, inputs = digit_pools(), folder / f"{rule}-{size}"
    for number, bag in enumerate(
        draw_bags(pools["train"], rule, 2 * size, seed=0) * (not inputs.exists())
    ):
        (inputs / str(number % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.hstack(bag)).save(inputs / str(number % 2) / f"{number}.png")
    options = (
        SHARED
        | options
        | {
            "encoder": "lenet5",
            "tile_px": 28,
            "tissue": "all",
            "augment": "none",
            "folds": 2,
            "feature_dropout": 0,
        }
    )
    if model == "abmilp":  # It has no self-attention to start.
        del options["initialisation"]
    ensemble = jm.load_model(
        jm.train(inputs, result.with_suffix(""), model=model, overwrite=True, **options).model_path
    )
    tests = [
        jm.Bag(bag.repeat(3).reshape(len(bag), -1))
        for bag in draw_bags(pools["test"], rule, TEST_BAGS, seed=1)
    ]
    singles = [replace(ensemble, networks=(network,)) for network in ensemble.networks]
    aucs = [
        roc_auc_score(np.arange(TEST_BAGS) % 2, [single.predict(bag).logits[1] for bag in tests])
        for single in singles
    ]
    result.write_text(json.dumps(aucs))
    return aucs


def mnist(work: Path, protocol: dict[str, Any]) -> None:
    sizes, figure = protocol["sizes"], Figure(figsize=(11, 3.4), layout="constrained")
    header(" | ".join(["Rule", "Model", *(f"{size} bags" for size in sizes)]))
    for axes, rule in zip(figure.subplots(1, 3, sharey=True), RULES, strict=True):
        for model in ("abmilp", *KERNELS):
            aucs = [
                np.mean(mnist_aucs(work / "mnist", rule, size, model, protocol["mnist"]))
                for size in sizes
            ]
            axes.plot(
                sizes,
                aucs,
                "o--" if model == "abmilp" else "o-",
                color="black" if model == "abmilp" else None,
                label=model,
                markersize=3,
            )
            row(rule, model, *(f"{auc:.3f}" for auc in aucs))
        axes.set(title=rule.capitalize(), xlabel="Training bags")
    figure.axes[0].set_ylabel("AUC")
    figure.axes[0].legend(frameon=False, fontsize="small")
    figure.savefig(work / "mnist.png", dpi=90)


def histology(work: Path, name: str, protocol: dict[str, Any]) -> None:
    data = real_data() / name
    tiles = (
        {"tile_px": 32, "tissue": "not-white"}
        if name == "breast"
        else {"tile_px": 27, "points": data / "nuclei.csv", "labels": data / "labels.csv"}
    )
    options = (
        SHARED
        | protocol["histology"]
        | tiles
        | {"encoder": "sc-cnn", "augment": "rotate,flip,stain"}
    )
    if not (table := work / name / "comparison.md").exists():
        jm.compare(data, work / name, protocol["models"], **options)
    print(f"\n{name}\n\n{table.read_text('utf-8')}")
    if name == "breast":
        draw_example(work, [jm.load_run(work / name / model) for model in ("abmilp", "sa-abmilp")])


def draw_example(work: Path, runs: list[jm.Run]) -> None:
    """Like the paper's Figure 4: both models' attention, and what the top tile depends on."""
    slide = min(
        (s for s in runs[1].record["slides"] if s["label"] == "malignant"), key=lambda s: s["error"]
    )
    plain, attending = (jm.analyse(run.unseen_by(slide), slide["slide"]) for run in runs)
    dependency = attending.dependency(top := int(attending.prediction.attention.argmax()))
    maps = {
        "AbMILP attention": plain.prediction.attention,
        "SA-AbMILP attention": attending.prediction.attention,
        "Dependencies of the top tile": dependency.weights,
    }
    figure = Figure(figsize=(12, 3), layout="constrained")
    image = np.asarray(Image.open(slide["slide"]))
    corners = attending.bag.coords
    for axes, (title, values) in zip(
        figure.subplots(1, 4), {"Held-out image": None, **maps}.items(), strict=True
    ):
        light = np.full(image.shape[:2], float(values is None))
        for (x, y), value in zip(
            corners,
            () if values is None else (values - values.min()) / np.ptp(values),
            strict=False,
        ):
            light[y : y + 32, x : x + 32] = value
        axes.imshow((image * light[..., None]).astype(np.uint8))
        axes.set(title=title, xticks=[], yticks=[])
    axes.plot(*(corners[top] + 16), "s", markerfacecolor="none", color="lime")
    figure.savefig(work / "breast.jpg", dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for runs and figures")
    parser.add_argument("--protocol", choices=PROTOCOLS, default="short")
    parser.add_argument("--data", default="mnist,breast,colon")
    given = parser.parse_args()
    work, protocol = given.work / given.protocol, PROTOCOLS[given.protocol]
    for name in given.data.split(","):
        mnist(work, protocol) if name == "mnist" else histology(work, name, protocol)


if __name__ == "__main__":
    main()
