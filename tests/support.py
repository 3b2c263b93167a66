"""Small inputs that many tests need."""

import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import tifffile
import torch
from PIL import Image, ImageDraw, ImageFont

from napari_jigsaw_mil.evaluation.held_out import HeldOutPredictions
from napari_jigsaw_mil.models.losses import Supervision
from napari_jigsaw_mil.slides.synthetic import draw_slide
from napari_jigsaw_mil.tasks.classification import Classification

ROOT = Path(__file__).parents[1]
SAMPLES = ROOT / "sample_data"
LESION_SLIDE = SAMPLES / "new" / "synthetic_53.tiff"
NORMAL_SLIDE = SAMPLES / "new" / "synthetic_52.tiff"
GLASS = (244, 243, 245)
COMMAND = [sys.executable, "-m", "napari_jigsaw_mil"]


@cache
def _tissue(width, height, seed):
    image = draw_slide(seed, (2 * width, 2 * height), lesion=False)[0]
    return image[height // 2 : height // 2 + height, width // 2 : width // 2 + width]


def tissue(width=896, height=672, seed=0):
    """An image that is all tissue."""
    return _tissue(width, height, seed).copy()


def glass(width=896, height=672, colour=GLASS, noise=2.0):
    pixels = np.random.default_rng(0).normal(colour, noise, (height, width, 3))
    return pixels.clip(0, 255).astype(np.uint8)


def write_tiff(path, image, mpp=0.5, **options):
    """Write a tiled TIFF, lossless unless told otherwise."""
    scale = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, image, **{"tile": (256, 256), "metadata": None, **scale, **options})
    return path


def damage_tiles(path, indices):
    """Overwrite some of a TIFF's stored tiles."""
    with tifffile.TiffFile(path) as tiff:
        spans = [(tiff.pages[0].dataoffsets[i], tiff.pages[0].databytecounts[i]) for i in indices]
    with path.open("r+b") as file:
        for offset, count in spans:
            file.seek(offset)
            file.write(b"\x07" * count)


def grid(count, columns=None):
    """(count, 2) cells in raster order, as (x, y)."""
    return np.column_stack(np.divmod(np.arange(count), columns or int(np.ceil(count**0.5)))[::-1])


def write_bag(path, features, coords=None, size=100, **attributes):
    """Write features as another tool would."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"] = np.asarray(features, np.float32)
        file["coords"] = grid(len(features)) * (size or 100) if coords is None else coords
        file["features"].attrs.update(attributes)
        if size:
            file["coords"].attrs["patch_size_level0"] = size
    return path


def feature_cohort(folder, counts=(12, 12), seed=0, signal=4.0, tiles=25, marked=5, width=16):
    """Class folders of bags. In class c > 0, a few tiles stand out in channel c."""
    random = np.random.default_rng(seed)
    for label, count in enumerate(counts):
        for number in range(count):
            features = random.normal(size=(tiles, width))
            features[:marked, label] += signal * (label > 0)
            write_bag(folder / "abcd"[label] / f"{'abcd'[label]}{number}.h5", features)
    return folder


def read_csv(path, **options):
    """Read a table with ids and classes as text."""
    return pd.read_csv(
        path, dtype={"slide_id": str, "patient_id": str}, keep_default_na=False, **options
    )


def cosines(a, b):
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def python(code, *arguments, **options):
    """Run code in a new interpreter, and return what it printed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def digit_cohort(folder, count, seed=0):
    """Strips of six printed digits, in which only the class "with" has a 9: the third."""
    random, font = np.random.default_rng(seed), ImageFont.load_default(20)
    for number in range(count):
        digits, strip = random.integers(9, size=6), Image.new("L", (6 * 28, 28))
        digits[2] = 9 if number % 2 else digits[2]
        for place, digit in enumerate(digits):
            corner = (28 * place + random.integers(5, 11), random.integers(0, 5))
            ImageDraw.Draw(strip).text(corner, str(digit), 255, font)
        (path := folder / ("with" if number % 2 else "not") / f"{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        strip.save(path)
    return folder


def classes(count=2):
    """The task of telling the classes a, b, ... apart."""
    return Classification(tuple("abcd"[:count]))


def supervision(targets, weights=None):
    """Class numbers, with the loss of a classification."""
    weights = torch.ones(len(targets)) if weights is None else weights
    return Supervision(
        targets, weights, partial(torch.nn.functional.cross_entropy, reduction="none")
    )


def held_out(task, targets, outputs, patients=None):
    """A record of (R, n, C) outputs, of which the largest is the prediction."""
    return HeldOutPredictions(
        task=task,
        targets=targets,
        patients=np.arange(len(targets)) if patients is None else patients,
        folds=np.zeros(outputs.shape[:2], int),
        scores=outputs,
        outputs=outputs,
        decisions=outputs.argmax(-1),
    )
