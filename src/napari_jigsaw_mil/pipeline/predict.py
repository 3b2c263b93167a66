"""``predict`` and ``analyse``: apply a model to slides."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.cohort.discovery import Source, discover
from napari_jigsaw_mil.devices import pick_device
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.export.tables import write_csv
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.pipeline.analysis import Analysis, analyse_source
from napari_jigsaw_mil.pipeline.external import (
    labelled_members,
    patient_table,
    score_cohort,
    with_labels,
)
from napari_jigsaw_mil.pipeline.runs import write_json
from napari_jigsaw_mil.pipeline.spreading import Outcome, each_slide
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Labelling, Predicting, Runtime, check_names
from napari_jigsaw_mil.training.model import Model
from napari_jigsaw_mil.training.model_file import load_model

Row = dict[str, Any]


@dataclass(frozen=True)
class Predicted:
    """An event: one slide of a batch is done."""

    source: Source
    row: Row


def ready_model(model: StrPath | Model, runtime: Runtime) -> Model:
    """Return a model on the device that the settings ask for."""
    loaded = model if isinstance(model, Model) else load_model(model)
    device = pick_device(runtime.device)
    return loaded if loaded.device == device else loaded.to(device)


def analyse(
    model: StrPath | Model, slide: StrPath, *, progress: Progress | None = None, **options: Any
) -> Analysis:
    """Score one slide or feature file, and keep its maps.

    Parameters
    ----------
    model
        A model file, a run's folder, or a loaded model.
    slide
        A slide, an image or a feature file.
    progress, **options
        As for `predict`.
    """
    check_names("predict", options)
    sources, runtime, settings = discover(slide), Runtime.pick(options), Predicting.pick(options)
    if len(sources) > 1:
        raise JigsawError(f"{slide} holds {len(sources)} slides. Use predict, or give one.")
    placed = bool(settings.tile_size or settings.features_mpp or runtime.slide_mpp)
    return analyse_source(
        ready_model(model, runtime),
        sources[0],
        runtime,
        settings,
        progress or Progress(),
        needs_places=placed,
    )


def predict(
    model: StrPath | Model,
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
        A model file, a run's folder, or a loaded model. It decides tiling and encoder.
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
    runtime = Runtime.pick(options)
    settings = Predicting.pick(options)
    settings = replace(
        settings,
        **{
            name: path.absolute()
            for name in ("maps", "regions")
            if (path := getattr(settings, name))
        },
    )
    loaded = model if isinstance(model, Model) else load_model(model)
    loaded = loaded if runtime.scheduler else ready_model(loaded, runtime)
    members = labelled_members(loaded, discover(inputs), Labelling.pick(options), progress)
    path = Path(out).expanduser() if out else None
    scores_path = (
        path.with_suffix(".metrics.json")
        if path and any(m.label is not None for m in members)
        else None
    )
    _check_outputs([path, settings.patients, scores_path], settings, runtime, len(members))
    rows = []
    for outcome in each_slide(
        partial(_predict_one, loaded, runtime, settings),
        [m.source for m in members],
        runtime,
        progress,
    ):
        rows.append(_row_of(outcome))
        label = members[len(rows) - 1].label
        progress.show(
            Predicted(outcome.source, rows[-1] | ({} if label is None else {"label": label}))
        )
    table = with_labels(prediction_table(rows, loaded.classes), members, loaded.classes)
    patients = (
        patient_table(loaded, table, members, runtime, settings, progress)
        if settings.patients or loaded.patient_bags
        else None
    )
    if loaded.patient_bags and not settings.patients:
        progress.note(
            "This model was trained on a bag per patient: --patients FILE writes those predictions."
        )
    if metrics := score_cohort(
        loaded, patients if loaded.patient_bags and patients is not None else table
    ):
        table.attrs["metrics"] = metrics
        if scores_path:
            write_json(metrics, scores_path, overwrite=runtime.overwrite)
    if settings.patients and patients is not None:
        write_csv(
            patients,
            settings.patients,
            overwrite=runtime.overwrite or _holds_no_result(settings.patients),
        )
    if path:
        write_csv(table, path, overwrite=runtime.overwrite or _holds_no_result(path))
    return table


def prediction_row(analysis: Analysis) -> Row:
    """Return a slide's row of the predictions table."""
    prediction = analysis.prediction
    return {
        "slide_id": analysis.slide_id,
        "status": "ok",
        "prediction": prediction.label,
        **{f"prob_{name}": value for name, value in prediction.probabilities.items()},
        "uncertainty": prediction.uncertainty,
        "unlike_training": prediction.unfamiliar,
        "n_tiles": len(analysis.bag),
        "note": " ".join(analysis.notes),
    }


def prediction_table(rows: Sequence[Row], classes: Sequence[str]) -> pd.DataFrame:
    """Return rows as a table with the same columns whatever failed."""
    probabilities = [f"prob_{name}" for name in classes]
    columns = [
        "slide_id",
        "status",
        "prediction",
        *probabilities,
        "uncertainty",
        "unlike_training",
        "n_tiles",
        "note",
    ]
    return pd.DataFrame(rows, columns=columns)


def write_prediction(analysis: Analysis, path: Path) -> None:
    """Write one slide's result as ``predict`` would, to a place that the user has confirmed."""
    write_csv(
        prediction_table([prediction_row(analysis)], analysis.model.classes), path, overwrite=True
    )


def _predict_one(
    model: Model, runtime: Runtime, options: Predicting, source: Source, progress: Progress
) -> Row:
    analysis = analyse_source(
        ready_model(model, runtime),
        source,
        runtime,
        options,
        progress,
        needs_places=bool(options.maps),
    )
    if options.maps:
        if (picture := options.maps / f"{source.slide_id}.png").resolve() == source.path.resolve():
            raise JigsawError(
                f"The heatmap would replace the slide {picture}. Choose another folder for --maps."
            )
        analysis.save_maps(
            options.maps, annotation_store=options.annotation_store, overwrite=runtime.overwrite
        )
    return prediction_row(analysis)


def _row_of(outcome: Outcome[Row]) -> Row:
    return outcome.result or {
        "slide_id": outcome.source.slide_id,
        "status": outcome.status,
        "n_tiles": 0,
        "note": outcome.note,
    }


def _check_outputs(
    paths: Sequence[Path | None], options: Predicting, runtime: Runtime, slides: int
) -> None:
    for path in filter(None, paths):
        files.check_writable(path.parent)
        if path.is_dir():
            raise JigsawError(f"{path} is a folder. Give the name of a CSV file.")
        # Scores are written before the table, so a killed run may have left them.
        if (
            path.suffix != ".json"
            and path.exists()
            and not runtime.overwrite
            and not _holds_no_result(path)
        ):
            raise files.already_exists(path)
    if options.maps:
        files.check_writable(options.maps)
    if (
        options.regions
        and not options.regions.is_dir()
        and (slides > 1 or not options.regions.exists())
    ):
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
