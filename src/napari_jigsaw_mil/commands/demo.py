"""``demo``: draw synthetic cohorts, train on each, and predict slides that were not trained on.

In the first, a slide's label is whether it has a lesion. In the second, in ``pairing``, it is
whether its two patches are of different kinds, which no tile can tell by itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.commands.predict import analyse, predict
from napari_jigsaw_mil.commands.train import train
from napari_jigsaw_mil.export.tables import write_csv
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.runs.run import Run, load_run
from napari_jigsaw_mil.slides.synthetic import Kind, draw_pair, draw_slide, write_pyramid
from napari_jigsaw_mil.threads import map_ahead, usable_cores

MPP = 0.5
TRAINING_SLIDES = 20
NEW_SLIDES = 4
# Many small slides of small tiles: the rule takes more slides to learn, and the demo must be quick.
PAIRING_SLIDES, PAIRING_MPP, PAIRING_SIZE = 48, 0.9, (1024, 640)
PAIRING_OPTIONS: dict[str, Any] = {
    "positive": "paired",
    "mpp": PAIRING_MPP,
    "tile_px": 64,
    "folds": 3,
    # The defaults find the rule too. These memorise less of so few slides, so the map is cleaner.
    "feature_dropout": 0.6,
    "learning_rate": 5e-4,
}
# Each kind is as common, on each side, under both labels.
_PAIRS: tuple[tuple[Kind, Kind], ...] = (
    ("nest", "nest"),
    ("nest", "pigment"),
    ("pigment", "pigment"),
    ("pigment", "nest"),
)

Row = dict[str, object]


@dataclass(frozen=True)
class Demo:
    """A run, its predictions for the new slides, and a new slide of the positive class.

    ``pairing`` is the same for the cohort in which pairing matters. Its ``tip`` says where to
    click on its slide.
    """

    run: Run
    predictions: pd.DataFrame
    slide: Path
    tip: str = ""
    pairing: "Demo | None" = None


def write_cohort(
    folder: Path,
    seeds: range,
    progress: Progress,
    size: tuple[int, int] = (2688, 2240),
    quality: int = 75,
) -> list[Path]:
    """Draw slides, odd ones with a lesion, and ``labels.csv``, which says where each lesion is."""

    def draw(seed: int) -> tuple[Pixels, Row]:
        image, lesion = draw_slide(seed, size, MPP, lesion=seed % 2 == 1)
        where = {f"lesion_{name}": value for name, value in vars(lesion).items()} if lesion else {}
        return image, {"label": "lesion" if lesion else "normal", **where}

    return _write_slides(folder, seeds, draw, MPP, quality, progress)


def write_pairing_cohort(folder: Path, seeds: range, progress: Progress) -> list[Path]:
    """Draw slides with two patches, of different kinds in odd ones, and ``labels.csv``."""

    def draw(seed: int) -> tuple[Pixels, Row]:
        kinds = _PAIRS[seed % len(_PAIRS)]
        image, patches = draw_pair(seed, PAIRING_SIZE, PAIRING_MPP, kinds)
        row: Row = {"label": "unpaired" if kinds[0] == kinds[1] else "paired"}
        for side, patch in zip(("left", "right"), patches, strict=True):
            row |= {f"{side}_{name}": value for name, value in vars(patch).items()}
        return image, row

    return _write_slides(folder, seeds, draw, PAIRING_MPP, 85, progress)


def _write_slides(
    folder: Path,
    seeds: range,
    draw: Callable[[int], tuple[Pixels, Row]],
    mpp: float,
    quality: int,
    progress: Progress,
) -> list[Path]:
    paths = [folder / f"synthetic_{seed:02}.tiff" for seed in seeds]

    def write(seed: int) -> Row:
        image, row = draw(seed)
        if not (path := paths[seeds.index(seed)]).exists():
            write_pyramid(path, image, mpp, quality)
        return {"slide_id": path.stem, "patient_id": f"synthetic_patient_{seed:02}", **row}

    rows = []
    for row in map_ahead(write, seeds, min(usable_cores(), 4)):
        rows.append(row)
        progress.step("Drawing synthetic slides", len(rows), len(seeds))
    files.write(
        folder / "labels.csv",
        pd.DataFrame(rows).convert_dtypes().to_csv(index=False, lineterminator="\n"),
        overwrite=False,
    )
    return paths


def demo(out: files.StrPath = "jigsaw-demo", *, progress: Progress | None = None) -> Demo:
    """Run the whole job on synthetic slides. What an earlier demo left in ``out`` is reused."""
    folder, progress = Path(out).expanduser().absolute(), progress or Progress()
    files.check_writable(folder)
    lesions = _train_and_predict(folder, write_cohort, range(TRAINING_SLIDES), progress)
    return replace(lesions, pairing=pairing_demo(folder / "pairing", progress))


def pairing_demo(folder: Path, progress: Progress) -> Demo:
    """Run the demo's second half."""
    seeds = range(100, 100 + PAIRING_SLIDES)
    result = _train_and_predict(folder, write_pairing_cohort, seeds, progress, **PAIRING_OPTIONS)
    # The rule can be learned either way round, so the model is asked which patch takes the credit.
    tiles = analyse(result.run, result.slide).tiles()
    is_left = tiles["x"][tiles["score_paired"].idxmax()] < PAIRING_SIZE[0] / 2
    patch = "purple patch on the left" if is_left else "brown patch on the right"
    tip = (
        "This slide is paired, as it has both a purple and a brown patch. "
        f"Click the reddest tile of the {patch}, to see what its score depends on."
    )
    return replace(result, tip=tip)


def _train_and_predict(
    folder: Path,
    write: Callable[[Path, range, Progress], list[Path]],
    seeds: range,
    progress: Progress,
    **options: Any,
) -> Demo:
    known, new, run_folder, table = (
        folder / name for name in ("training_slides", "new_slides", "run", "predictions.csv")
    )
    write(known, seeds, progress)
    slides = write(new, range(seeds.stop, seeds.stop + NEW_SLIDES), progress)
    if (run_folder / "run.json").exists():
        run = load_run(run_folder)
    else:
        run = train(known, run_folder, labels=known / "labels.csv", progress=progress, **options)
    maps = None if table.exists() else folder / "maps"
    predictions = predict(
        run.model_path, new, maps=maps, labels=new / "labels.csv", progress=progress
    )
    if not table.exists():
        write_csv(predictions, table, overwrite=False)
    return Demo(run, predictions, slides[1])
