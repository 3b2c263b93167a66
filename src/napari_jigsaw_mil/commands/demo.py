"""``demo``: draw a synthetic cohort, train on it, and predict slides that were not trained on."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.commands.predict import predict
from napari_jigsaw_mil.commands.train import train
from napari_jigsaw_mil.export.tables import write_csv
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.runs.run import Run, load_run
from napari_jigsaw_mil.slides.synthetic import draw_slide, write_pyramid
from napari_jigsaw_mil.threads import map_ahead, usable_cores

MPP = 0.5
TRAINING_SLIDES = 20
NEW_SLIDES = 4


@dataclass(frozen=True)
class Demo:
    """The demo's run, its predictions for the new slides, and a new slide with a lesion."""

    run: Run
    predictions: pd.DataFrame
    slide: Path


def write_cohort(
    folder: Path,
    seeds: range,
    progress: Progress,
    size: tuple[int, int] = (2688, 2240),
    quality: int = 75,
) -> list[Path]:
    """Draw slides, odd ones with a lesion, and ``labels.csv``, which says where each lesion is."""
    paths = [folder / f"synthetic_{seed:02}.tiff" for seed in seeds]

    def draw(seed: int) -> dict[str, object]:
        image, lesion = draw_slide(seed, size, MPP, lesion=seed % 2 == 1)
        if not (path := paths[seeds.index(seed)]).exists():
            write_pyramid(path, image, MPP, quality)
        where = {f"lesion_{name}": value for name, value in vars(lesion).items()} if lesion else {}
        return {
            "slide_id": path.stem,
            "patient_id": f"synthetic_patient_{seed:02}",
            "label": "lesion" if lesion else "normal",
            **where,
        }

    rows = []
    for row in map_ahead(draw, seeds, min(usable_cores(), 4)):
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
    known, new, run_folder, table = (
        folder / name for name in ("training_slides", "new_slides", "run", "predictions.csv")
    )
    write_cohort(known, range(TRAINING_SLIDES), progress)
    slides = write_cohort(new, range(TRAINING_SLIDES, TRAINING_SLIDES + NEW_SLIDES), progress)
    if (run_folder / "run.json").exists():
        run = load_run(run_folder)
    else:
        run = train(known, run_folder, labels=known / "labels.csv", progress=progress)
    maps = None if table.exists() else folder / "maps"
    predictions = predict(
        run.model_path, new, maps=maps, labels=new / "labels.csv", progress=progress
    )
    if not table.exists():
        write_csv(predictions, table, overwrite=False)
    return Demo(run, predictions, slides[1])
