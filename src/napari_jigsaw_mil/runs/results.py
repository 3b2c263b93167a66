"""Turn a cross-validated experiment into the files of a run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.evaluation.metrics import HeldOutPredictions
from napari_jigsaw_mil.export.report import render_report
from napari_jigsaw_mil.export.tables import (
    MIXED_LABELS,
    output_columns,
    patient_means,
    result_columns,
    score_columns,
    scored_rows,
    write_csv,
)
from napari_jigsaw_mil.runs import run as runs
from napari_jigsaw_mil.runs.account import patient_ids
from napari_jigsaw_mil.runs.cohort import Cohort
from napari_jigsaw_mil.runs.idle_options import idle_training_options
from napari_jigsaw_mil.runs.top_tiles import top_tiles
from napari_jigsaw_mil.settings import Runtime
from napari_jigsaw_mil.training.crossval import (
    Assessment,
    Experiment,
    FoldResult,
    assess,
    fit_novelty,
)
from napari_jigsaw_mil.training.folds import TEST
from napari_jigsaw_mil.training.model import Model
from napari_jigsaw_mil.training.model_file import MODEL_NAME, save_model
from napari_jigsaw_mil.verbs import Call

WORST_ERRORS = 15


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
    def _in_test(self) -> np.ndarray:
        return self.experiment.folds.assignment[0] == TEST

    @cached_property
    def _placed(self) -> bool:
        """Whether the tiles' positions are known."""
        return self.experiment.store.summaries[0].placed

    @cached_property
    def scored(self) -> HeldOutPredictions:
        """The results behind the headline figures: the user's test set if there is one."""
        scored = self.assessment.scored
        return scored.of(self._in_test, slice(1)) if self._in_test.any() else scored

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per slide and repeat. The slides of a patient's bag share its prediction."""
        repeats = map(self._repeat_table, range(len(self.experiment.folds.assignment)))
        table = pd.concat(repeats, ignore_index=True)
        return table[(table["repeat"] == 0) | (table["fold"] != "test")]

    def _repeat_table(self, repeat: int) -> pd.DataFrame:
        cohort, scored = self.cohort, self.assessment.scored
        classes, targets = cohort.classes, cohort.slide_targets
        bag_of = np.zeros(len(cohort.sources), int)
        for bag, slides in enumerate(cohort.bags):
            bag_of[slides] = bag
        folds = self.experiment.folds.assignment[repeat, bag_of].tolist()
        outputs, decisions = scored.outputs[repeat, bag_of], scored.decisions[repeat, bag_of]
        scores = scored.scores[repeat, bag_of]
        return pd.DataFrame(
            {
                "slide_id": [source.slide_id for source in cohort.sources],
                "patient_id": [source.patient_id for source in cohort.sources],
                "repeat": repeat,
                "fold": ["test" if fold == TEST else fold for fold in folds],
                "label": np.array(classes)[targets] if classes else targets,
                **result_columns(classes, outputs, decisions),
                **{name: scores[:, c] for name, c in score_columns(classes).items()},
            }
        )

    @cached_property
    def errors(self) -> np.ndarray:
        """How wrong each slide's result is in the first repeat."""
        classes, targets = self.cohort.classes, self.cohort.slide_targets
        outputs = self.table[output_columns(classes)].to_numpy()[: len(targets)]
        if not classes:
            return np.abs(outputs[:, 0] - targets)
        return 1 - outputs[np.arange(len(targets)), targets]

    @cached_property
    def patient_table(self) -> pd.DataFrame:
        """A row per patient and repeat: the mean of the slides."""
        classes, keys = self.cohort.classes, ["patient_id", "repeat", "fold"]
        patients = patient_means(self.table, keys, classes)
        outputs = patients[output_columns(classes)].to_numpy()
        used = dict(zip(self.experiment.folds.jobs, self.assessment.fold_calibrations, strict=True))
        jobs = zip(patients["repeat"], patients["fold"], outputs, strict=True)
        decisions = [used.get((r, f), self.assessment.calibration).decide(p) for r, f, p in jobs]
        results = result_columns(classes, outputs, np.array(decisions))
        scores = {name: patients[name] for name in score_columns(classes)}
        table = patients[[*keys, "n_slides", "label"]].assign(**results, **scores)
        table["prediction"] = table["prediction"].mask(patients["mixed"])
        return table.assign(note=np.where(patients["mixed"], MIXED_LABELS, ""))

    def _patient_scores(self) -> HeldOutPredictions | None:
        """Score patients, where that differs from scoring bags and each has one label."""
        table = self.patient_table
        table = table[table["fold"] == "test"] if self._in_test.any() else table
        as_bags = self.cohort.labelling.patient_bags or table["n_slides"].max() == 1
        if as_bags or table["label"].isna().any():
            return None
        repeats = table["repeat"].nunique()
        return scored_rows(table, self.cohort.classes, np.arange(len(table) // repeats), repeats)

    def metrics(self) -> dict[str, Any]:
        """Return the content of ``metrics.json``."""
        cohort, folds, seed = self.cohort, self.experiment.folds, self.cohort.evaluation.seed
        everything = self.assessment.scored
        metrics = self.scored.summary(seed)
        evaluated_on = "out of fold"
        if self._in_test.any():
            evaluated_on = "test set"
            metrics["cross_validation"] = everything.of(~self._in_test).summary(seed)
        if cohort.labelling.patient_bags:
            evaluated_on += ", per patient"
        if per_patient := self._patient_scores():
            metrics["per_patient"] = per_patient.summary(seed)
        if len(cohort.classes) == 2:
            metrics["threshold"] = self.assessment.calibration.cutoffs[1]
        by_fold = {
            (r, f): everything.of(folds.split(r, f)[1], slice(r, r + 1)) for r, f in folds.jobs
        }
        return metrics | {
            "folds": [{"repeat": r, "fold": f, **own.values()} for (r, f), own in by_fold.items()],
            "model": self.experiment.architecture.name,
            "evaluated_on": evaluated_on,
            "classes": list(cohort.classes),
            "n_folds": int(folds.assignment.max()) + 1,
            "n_repeats": len(folds.assignment),
            "cohort": cohort.counts(),
            "cautions": [str(caution) for caution in cohort.cautions()],
            "format_version": runs.FORMAT_VERSION,
        }

    def model(self) -> Model:
        cohort, networks = self.cohort, tuple(fold.network for fold in self.folds)
        trained_on = (self.table["fold"] != "test").to_numpy()[: len(cohort.sources)]
        novelty = fit_novelty(self.experiment.store, self.experiment.folds)
        return Model(
            networks,
            cohort.classes,
            self.assessment.calibration,
            novelty,
            cohort.provenance(),
            cohort.target,
            cohort.labelling.patient_bags,
            cohort.signatures.subset(trained_on),
        )

    def settings(self, runtime: Runtime) -> dict[str, Any]:
        """Return the settings as they took effect in the first fold. Idle ones are None."""
        cohort, training, network = self.cohort, self.experiment.training, self.folds[0].network
        groups = (cohort.labelling, training, cohort.evaluation, runtime)
        settings = {name: value for group in groups for name, value in asdict(group).items()}
        settings["encoder"] = (provenance := cohort.provenance()).encoder
        if recipe := provenance.recipe:
            settings |= asdict(recipe.tiling) | {"encoder_revision": recipe.revision}
        bags = len(self.experiment.folds.split(0, 0)[0])
        settings["epochs"] = training.epochs_for(bags)
        settings["bags_per_step"] = training.bags_per_step_for(bags)
        settings["context_rate"] = training.context_rate or network.context_rate(self._placed)
        settings["layout"] = training.layout if self._placed else "square"
        return settings | dict.fromkeys(self.idle_options)

    @property
    def idle_options(self) -> list[str]:
        return list(idle_training_options(self.folds[0].network))

    def record(self, command: str, runtime: Runtime) -> dict[str, Any]:
        """Return the content of ``run.json``."""
        rows = self.table[: len(self.cohort.sources)].to_dict("records")
        slides = [
            {
                **row,
                "error": error,
                "slide": m.slide,
                "features": m.features,
                "mpp": s.provenance.slide_mpp or m.mpp or runtime.slide_mpp,
                "patient_ids": patient_ids(m),
            }
            for row, error, m, s in zip(
                rows, self.errors.tolist(), self.cohort.sources, self.cohort.stored, strict=True
            )
        ]
        return {
            "format_version": runs.FORMAT_VERSION,
            "command": command,
            "settings": self.settings(runtime),
            "versions": runs.versions(),
            "target": self.cohort.target,
            "notes": self.cohort.notes,
            "limitations": [caution.statement for caution in self.cohort.cautions()],
            "files": self.cohort.account(),
            "left_out": self.cohort.left_out,
            "failed": self.cohort.failed,
            "fold_calibrations": [asdict(c) for c in self.assessment.fold_calibrations],
            "slides": slides,
        }

    def worst(self) -> pd.DataFrame:
        """Return the wrong predictions of the first repeat, worst first."""
        ranked = self.table[: len(self.errors)].iloc[np.argsort(-self.errors, kind="stable")]
        wrong = ranked[ranked["label"] != ranked["prediction"]][:WORST_ERRORS]
        return wrong.drop(columns=["patient_id", "repeat", *score_columns(self.cohort.classes)])

    def write(self, folder: Path, call: Call, runtime: Runtime) -> runs.Run:
        """Write the run. ``run.json`` comes last, and marks it as finished."""
        metrics, record = self.metrics(), self.record(call.command(), runtime)
        is_ours = not MODELS[self.experiment.architecture.name].compare_only
        curves = [epoch for fold in self.folds for epoch in fold.curve]
        first_repeat = self.folds[: metrics["n_folds"]]
        scores = self.assessment.scored.scores[0]
        tiles = top_tiles(self.cohort, first_repeat, scores) if is_ours and self._placed else {}
        shareable = record | {"command": call.shareable_command()}
        report = render_report(shareable, metrics, self.scored, curves, self.worst(), tiles)
        (folder / "run.json").unlink(missing_ok=True)
        if is_ours:
            save_model(self.model(), folder / MODEL_NAME)
        write_csv(self.table, folder / "cv_predictions.csv", overwrite=True)
        write_csv(self.patient_table, folder / "cv_patients.csv", overwrite=True)
        files.write(folder / "report.html", report, overwrite=True)
        runs.write_json(metrics, folder / "metrics.json", overwrite=True)
        runs.write_json(record, folder / "run.json", overwrite=True)
        return replace(runs.load_run(folder), scored=self.scored)
