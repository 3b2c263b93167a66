"""``predict`` and ``analyse``: apply a model to slides."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.cohort.bag import Bag
from napari_jigsaw_mil.cohort.discovery import Source, discover
from napari_jigsaw_mil.cohort.labels import Member, label_slides
from napari_jigsaw_mil.devices import pick_device
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.export.tables import probability_columns, write_csv
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.pipeline.analysis import Analysis, analyse_source
from napari_jigsaw_mil.pipeline.area import annotated_area
from napari_jigsaw_mil.pipeline.external import (
    add_labels,
    labelled_members,
    patient_table,
    score_cohort,
)
from napari_jigsaw_mil.pipeline.fitting import source_bag
from napari_jigsaw_mil.pipeline.runs import Run, write_json
from napari_jigsaw_mil.pipeline.spreading import each_slide
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Labelling, Predicting, Runtime
from napari_jigsaw_mil.training.model import Model
from napari_jigsaw_mil.training.model_file import load_model
from napari_jigsaw_mil.verbs import check_names

Row = dict[str, Any]


@dataclass(frozen=True)
class Predicted:
    """An event: one slide of a batch is done."""

    source: Source
    row: Row


def ready_model(model: StrPath | Model | Run, runtime: Runtime) -> Model:
    """Return a model on the device that the settings ask for."""
    model = model.folder if isinstance(model, Run) else model
    loaded = model if isinstance(model, Model) else load_model(model)
    device = pick_device(runtime.device)
    return loaded if loaded.device == device else loaded.to(device)


def analyse(
    model: StrPath | Model | Run,
    slide: StrPath,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Analysis:
    """Score one slide or feature file, and keep its maps.

    Parameters
    ----------
    model
        A model file, a run or its folder, or a loaded model.
    slide
        A slide, an image or a feature file.
    progress, **options
        As for `predict`, less the options that name outputs.
    """
    check_names("analyse", options)
    sources, runtime, settings = discover(slide), Runtime.pick(options), Predicting.pick(options)
    if len(sources) > 1:
        raise JigsawError(f"{slide} holds {len(sources)} slides. Use predict, or give one.")
    source = label_slides(sources, Labelling.pick(options), None).members[0].source
    placed = bool(settings.tile_size or settings.features_mpp or runtime.slide_mpp or source.mpp)
    loaded, progress = ready_model(model, runtime), progress or Progress()
    return analyse_source(loaded, source, runtime, settings, progress, needs_places=placed)


def predict(
    model: StrPath | Model | Run,
    inputs: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Score slides. One that fails gets a row with the reason, and the rest go on.

    Parameters
    ----------
    model
        A model file, a run or its folder, or a loaded model. It decides tiling and encoder.
    inputs
        Slides, images, feature files, or folders of them.
    out
        A CSV file to write. With labels, ``<out>.metrics.json`` is written beside it.
    progress
        Receives progress and notes, and can cancel.
    **options
        The options of ``jigsaw-mil predict``, such as ``maps="maps"``.

    Returns
    -------
    pandas.DataFrame
        A row per input. With labels, its ``attrs["metrics"]`` scores the cohort.
    """
    check_names("predict", options)
    progress = progress or Progress()
    runtime, settings = Runtime.pick(options), Predicting.pick(options)
    # On a cluster, each worker puts the model on its own device.
    loaded = ready_model(model, replace(runtime, device="cpu") if runtime.scheduler else runtime)
    members = labelled_members(loaded, discover(inputs), Labelling.pick(options), progress)
    path = Path(out).expanduser() if out else None
    _check_outputs([path, settings.patients], settings, runtime, len(members))
    table = scored = _predict_all(loaded, members, runtime, settings, progress)
    tables = [(table, path)]

    def bag_of(source: Source) -> Bag:
        area = annotated_area(source, settings.regions)
        return source_bag(loaded, source, runtime, settings, progress, area)

    if settings.patients or loaded.patient_bags:
        patients = patient_table(loaded, table, members, bag_of, progress)
        scored = patients if loaded.patient_bags else table
        tables.insert(0, (patients, settings.patients))
    if loaded.patient_bags and not settings.patients:
        progress.note(
            "This model was trained on a bag per patient: --patients FILE writes those predictions."
        )
    if metrics := score_cohort(loaded, scored):
        table.attrs["metrics"] = metrics
    if metrics and path:  # Before the tables, so that a run that is killed here can be repeated.
        write_json(metrics, path.with_suffix(".metrics.json"), overwrite=runtime.overwrite)
    for content, place in tables:
        if place:
            write_csv(content, place, overwrite=runtime.overwrite or _holds_no_result(place))
    return table


def write_prediction(analysis: Analysis, path: Path) -> None:
    """Write one slide's result as ``predict`` would, to a place that the user has confirmed."""
    write_csv(pd.DataFrame([_row(analysis)]), path, overwrite=True)


def _predict_all(
    model: Model, members: list[Member], runtime: Runtime, options: Predicting, progress: Progress
) -> pd.DataFrame:
    """Return a row per slide, with the same columns whatever failed."""
    one, rows = partial(_predict_one, model, runtime, options), []
    outcomes = each_slide(one, [member.source for member in members], runtime, progress)
    for outcome, member in zip(outcomes, members, strict=True):
        failure = {"slide_id": member.source.slide_id, "status": outcome.status, "n_tiles": 0}
        rows.append(outcome.result or failure | {"note": outcome.note})
        label = {} if member.label is None else {"label": member.label}
        progress.show(Predicted(member.source, rows[-1] | label))
    first = ["slide_id", "status", "prediction", *probability_columns(model.classes)]
    table = pd.DataFrame(
        rows, columns=[*first, "uncertainty", "unlike_training", "n_tiles", "note"]
    )
    add_labels(table, members)
    return table


def _predict_one(
    model: Model, runtime: Runtime, options: Predicting, source: Source, progress: Progress
) -> Row:
    model, maps = ready_model(model, runtime), options.maps
    analysis = analyse_source(model, source, runtime, options, progress, needs_places=bool(maps))
    if maps:
        analysis.save_maps(
            maps, annotation_store=options.annotation_store, overwrite=runtime.overwrite
        )
    return _row(analysis)


def _row(analysis: Analysis) -> Row:
    prediction = analysis.prediction
    probabilities = prediction.probabilities.values()
    return {
        "slide_id": analysis.slide_id,
        "status": "ok",
        "prediction": prediction.label,
        **dict(zip(probability_columns(prediction.classes), probabilities, strict=True)),
        "uncertainty": prediction.uncertainty,
        "unlike_training": prediction.unfamiliar,
        "n_tiles": len(analysis.bag),
        "note": " ".join(analysis.notes),
    }


def _check_outputs(
    paths: Sequence[Path | None], options: Predicting, runtime: Runtime, slides: int
) -> None:
    for path in filter(None, paths):
        files.check_writable(path.parent)
        if path.is_dir():
            raise JigsawError(f"{path} is a folder. Give the name of a CSV file.")
        if path.exists() and not (runtime.overwrite or _holds_no_result(path)):
            raise files.already_exists(path)
    if options.maps:
        files.check_writable(options.maps)
    regions = options.regions
    if regions and not (regions.is_dir() or (regions.exists() and slides == 1)):
        raise JigsawError(
            "--regions must be a GeoJSON file for one slide, or a folder with one for each slide."
        )


def _holds_no_result(path: Path) -> bool:
    """Tell whether a file is our own table of failures alone, which a retry may replace."""
    with suppress(OSError, ValueError):
        table = pd.read_csv(path, dtype=str)
        return (
            list(table.columns[1:3]) == ["status", "prediction"]
            and table.columns[-1] == "note"
            and bool((table["status"] == "failed").all())
        )
    return False
