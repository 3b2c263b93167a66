"""``extract``: write each slide's features to a folder."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.cohort.discovery import Source, discover
from napari_jigsaw_mil.cohort.feature_file import read_features, read_notes, write_features
from napari_jigsaw_mil.cohort.labels import label_slides
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import digest
from napari_jigsaw_mil.pipeline.encoding import encode_slide, features_key
from napari_jigsaw_mil.pipeline.scans import Scan
from napari_jigsaw_mil.pipeline.spreading import each_slide
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.recipe import Recipe
from napari_jigsaw_mil.settings import Labelling, Runtime, Tiling
from napari_jigsaw_mil.verbs import check_names


def extract(
    inputs: files.StrPath | Iterable[files.StrPath],
    out: files.StrPath,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Write ``out/<slide_id>.h5`` for each slide. A stopped batch resumes where it was.

    Parameters
    ----------
    inputs
        Slides, images, or folders of them.
    out
        The folder to write to.
    progress
        Receives progress and notes, and can cancel.
    **options
        The options of ``jigsaw-mil extract``, such as ``encoder="swin-t"``.

    Returns
    -------
    pandas.DataFrame
        A row per slide: ``slide_id``, ``status``, ``n_tiles`` and ``note``.
    """
    check_names("extract", options)
    progress = progress or Progress()
    runtime = Runtime.pick(options)
    folder = Path(out).expanduser().absolute()
    files.check_writable(folder)
    slides = [source for source in discover(inputs) if source.slide]
    if not slides:
        raise JigsawError("These inputs are feature files already. Give slides or images.")
    labelled = label_slides(slides, Labelling.pick(options), None)
    for note in labelled.notes:
        progress.note(note)
    one = partial(_extract_one, make_recipe(Tiling.pick(options), runtime), runtime, folder)
    outcomes = each_slide(one, [member.source for member in labelled.members], runtime, progress)
    rows = [(o.source.slide_id, o.status, *(o.result or (0, o.note))) for o in outcomes]
    return pd.DataFrame(rows, columns=["slide_id", "status", "n_tiles", "note"])


def _extract_one(
    recipe: Recipe, runtime: Runtime, folder: Path, source: Source, progress: Progress
) -> tuple[int, str]:
    path = folder / f"{source.slide_id}.h5"
    with Scan.of(source, runtime) as scan:
        # The origin tells a rescanned slide, whose features are stale, from a namesake.
        origin = digest(source.path, recipe.identity())
        notes = {
            "key": features_key(scan, recipe),
            "origin": origin,
            "folders": "/".join(source.folders),
        }
        there = read_notes(path)
        if there.get("key") == notes["key"]:
            with suppress(JigsawError):
                bag = read_features(path)
                return len(bag), bag.provenance.damage_note
        elif path.exists() and not runtime.overwrite and there.get("origin") != origin:
            raise files.already_exists(path)
        bag = encode_slide(scan, recipe, progress)
    write_features(path, bag, notes)
    return len(bag), bag.provenance.damage_note
