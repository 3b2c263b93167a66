"""Turn a cross-validated experiment into the files of a run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.cohort.feature_file import read_features
from napari_jigsaw_mil.cohort.folds import TEST
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.export.report import TopTile, render_report
from napari_jigsaw_mil.export.tables import result_columns, write_csv
from napari_jigsaw_mil.pipeline import runs
from napari_jigsaw_mil.pipeline.dataset import Cohort
from napari_jigsaw_mil.slides.opening import open_slide
from napari_jigsaw_mil.training.crossval import (
    Assessment,
    Experiment,
    FoldResult,
    assess,
    fit_novelty,
)
from napari_jigsaw_mil.training.metrics import Scored
from napari_jigsaw_mil.training.model import Model
from napari_jigsaw_mil.training.model_file import MODEL_NAME, save_model

WORST_ERRORS = 15
TOP_TILES = 8


@dataclass(frozen=True)
class Results:
    """One model's held-out results on a cohort."""

    cohort: Cohort
    experiment: Experiment
    folds: Sequence[FoldResult]

    @cached_property
    def assessment(self) -> Assessment:
        return assess(self.experiment, self.folds, self.cohort.patients[self.cohort.firsts])

    @cached_property
    def reported(self) -> np.ndarray:
        """The bags of the headline figures: the user's test set if there is one, else all."""
        in_test = self.experiment.folds.assignment[0] == TEST
        return np.flatnonzero(in_test) if in_test.any() else np.arange(len(in_test))

    @cached_property
    def scored(self) -> Scored:
        return self.assessment.scored.of(
            self.reported, repeats=slice(1) if self._has_test_set else slice(None)
        )

    @property
    def _has_test_set(self) -> bool:
        return bool((self.experiment.folds.assignment == TEST).any())

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per slide and repeat. The slides of a patient's bag share its prediction."""
        cohort, scored = self.cohort, self.assessment.scored
        bag_of = np.repeat(np.arange(len(cohort.bags)), [len(bag) for bag in cohort.bags])[
            np.argsort(np.concatenate(cohort.bags))
        ]
        repeats = [
            pd.DataFrame(
                {
                    "slide_id": [member.source.slide_id for member in cohort.members],
                    "patient_id": [member.patient_id for member in cohort.members],
                    "repeat": repeat,
                    "fold": ["test" if fold == TEST else fold for fold in folds[bag_of].tolist()],
                    "label": np.array(cohort.classes)[cohort.slide_targets]
                    if cohort.classes
                    else cohort.slide_targets,
                    **result_columns(
                        cohort.classes,
                        scored.outputs[repeat, bag_of],
                        scored.decisions[repeat, bag_of],
                    ),
                }
            )
            for repeat, folds in enumerate(self.experiment.folds.assignment)
        ]
        table = pd.concat(repeats, ignore_index=True)
        return table[(table["repeat"] == 0) | (table["fold"] != "test")]

    @cached_property
    def errors(self) -> np.ndarray:
        """How wrong each slide's result is in the first repeat."""
        first, targets = self.table[: len(self.cohort.members)], self.cohort.slide_targets
        if not self.cohort.classes:
            return np.abs(first["prediction"].to_numpy() - targets)
        return (
            1
            - first.iloc[:, -len(self.cohort.classes) :].to_numpy()[
                np.arange(len(targets)), targets
            ]
        )

    @cached_property
    def patient_table(self) -> pd.DataFrame:
        """A row per patient and repeat: the mean of the slides. Mixed labels are left empty."""
        classes, table = self.cohort.classes, self.table
        grouped = table.groupby(["repeat", "patient_id"], sort=False)
        patients = grouped.agg(
            fold=("fold", "first"), label=("label", "first"), n_slides=("label", "size")
        ).reset_index()
        patients["label"] = patients["label"].where(grouped["label"].nunique().to_numpy() == 1)
        outputs = grouped[list(table.columns[-(len(classes) or 1) :])].mean().to_numpy()
        used = dict(zip(self.experiment.folds.jobs, self.assessment.fold_calibrations, strict=True))
        jobs = zip(patients["repeat"], patients["fold"], outputs, strict=True)
        decisions = np.array(
            [used.get((r, f), self.assessment.calibration).decide(p) for r, f, p in jobs]
        )
        patients = patients[["patient_id", "repeat", "fold", "n_slides", "label"]]
        return patients.assign(**result_columns(classes, outputs, decisions))

    def _patient_scores(self) -> Scored | None:
        classes, table = self.cohort.classes, self.patient_table
        table = table[table["fold"] == "test"] if self._has_test_set else table
        if (
            table["label"].isna().any()
            or table["n_slides"].max() == 1
            or self.cohort.labelling.patient_bags
        ):
            return None
        shape = (table["repeat"].nunique(), -1)
        labels, decisions = (
            (table[c].map(classes.index) if classes else table[c]).to_numpy().reshape(shape)
            for c in ("label", "prediction")
        )
        outputs = table.iloc[:, -(len(classes) or 1) :].to_numpy().reshape(*labels.shape, -1)
        return Scored(labels[0], outputs, decisions, np.arange(labels.shape[1]))

    def metrics(self) -> dict[str, Any]:
        """Return the content of ``metrics.json``."""
        cohort, folds, seed = self.cohort, self.experiment.folds, self.cohort.evaluation.seed
        everything = self.assessment.scored
        metrics = self.scored.summary(seed)
        if self._has_test_set:
            metrics["cross_validation"] = everything.of(
                np.flatnonzero(folds.assignment[0] != TEST)
            ).summary(seed)
        if per_patient := self._patient_scores():
            metrics["per_patient"] = per_patient.summary(seed)
        if len(cohort.classes) == 2:
            metrics["threshold"] = self.assessment.calibration.cutoffs[1]
        return metrics | {
            "folds": [
                {
                    "repeat": r,
                    "fold": f,
                    **everything.of(folds.split(r, f)[1], slice(r, r + 1)).values(),
                }
                for r, f in folds.jobs
            ],
            "model": self.experiment.architecture.name,
            "evaluated_on": ("test set" if self._has_test_set else "out of fold")
            + ", per patient" * cohort.labelling.patient_bags,
            "classes": list(cohort.classes),
            "n_folds": int(folds.assignment.max()) + 1,
            "n_repeats": len(folds.assignment),
            "cohort": cohort.counts(),
            "cautions": cohort.cautions(),
            "format_version": runs.FORMAT_VERSION,
        }

    def model(self) -> Model:
        cohort, networks = self.cohort, tuple(fold.network for fold in self.folds)
        novelty = fit_novelty(self.experiment.store, self.experiment.folds)
        return Model(
            networks,
            cohort.classes,
            self.assessment.calibration,
            novelty,
            cohort.provenance(),
            cohort.target,
            cohort.labelling.patient_bags,
        )

    def record(self, command: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the content of ``run.json``."""
        rows = self.table[: len(self.cohort.members)].to_dict("records")
        slides = [
            {
                **row,
                "error": error,
                "slide": m.source.slide,
                "features": m.source.features,
                "mpp": s.provenance.slide_mpp or m.source.mpp,
            }
            for row, error, m, s in zip(
                rows, self.errors.tolist(), self.cohort.members, self.cohort.stored, strict=True
            )
        ]
        return {
            "format_version": runs.FORMAT_VERSION,
            "command": command,
            "settings": dict(settings),
            "versions": runs.versions(),
            "target": self.cohort.target,
            "notes": self.cohort.notes,
            "left_out": self.cohort.left_out,
            "failed": self.cohort.failed,
            "fold_calibrations": [asdict(c) for c in self.assessment.fold_calibrations],
            "slides": slides,
        }

    def worst(self) -> pd.DataFrame:
        """Return the wrong predictions of the first repeat, worst first."""
        ranked = self.table[: len(self.errors)].iloc[np.argsort(-self.errors, kind="stable")]
        return ranked[ranked["label"] != ranked["prediction"]].drop(columns="repeat")[:WORST_ERRORS]

    def top_tiles(self) -> dict[str, list[TopTile]]:
        """Return, for each class, the top tile of the held-out slides that score highest for it."""
        first_repeat = [
            fold
            for fold, job in zip(self.folds, self.experiment.folds.jobs, strict=True)
            if job[0] == 0
        ]
        tiles = {
            int(bag): top
            for fold in first_repeat
            for bag, top in zip(fold.bags, fold.top_tiles, strict=True)
        }
        outputs = self.assessment.scored.outputs[0]
        return {
            name: [
                self._tile(bag, int(tiles[bag][c]))
                for bag in np.argsort(-outputs[:, c])[
                    : min(TOP_TILES, len(outputs) // outputs.shape[1])
                ].tolist()
            ]
            for c, name in enumerate(self.cohort.classes[:12] or ("Highest values",))
        }

    def _tile(self, bag: int, tile: int) -> TopTile:
        for number in self.cohort.bags[bag]:
            if tile < (count := self.cohort.stored[number].summary.tiles):
                break
            tile -= count
        source = self.cohort.members[number].source
        stored = read_features(self.cohort.stored[number].path)
        if stored.coords is None:
            return TopTile(source.slide_id, f"tile {tile}", None)
        x, y = np.round(stored.coords[tile]).astype(int).tolist()
        pixels = None
        if source.slide and stored.tile_size:
            with suppress(JigsawError), open_slide(source.slide) as slide:
                edge = int(min(stored.tile_size, 224))
                pixels = slide.read(x, y, edge, edge, stored.tile_size / edge)
        return TopTile(source.slide_id, f"x {x}, y {y}", pixels)

    def write(self, folder: Path, command: str, settings: Mapping[str, Any]) -> runs.Run:
        """Write the run. ``run.json`` comes last, and marks it as finished."""
        metrics, record = self.metrics(), self.record(command, settings)
        is_ours = not MODELS[self.experiment.architecture.name].compare_only
        curves = [epoch for fold in self.folds for epoch in fold.curve]
        report = render_report(
            record, metrics, self.scored, curves, self.worst(), self.top_tiles() if is_ours else {}
        )
        (folder / "run.json").unlink(missing_ok=True)
        if is_ours:
            save_model(self.model(), folder / MODEL_NAME)
        write_csv(self.table, folder / "cv_predictions.csv", overwrite=True)
        write_csv(self.patient_table, folder / "cv_patients.csv", overwrite=True)
        files.write(folder / "report.html", report, overwrite=True)
        runs.write_json(metrics, folder / "metrics.json", overwrite=True)
        runs.write_json(record, folder / "run.json", overwrite=True)
        return replace(runs.load_run(folder), scored=self.scored)
