"""A run's held-out predictions per slide and per patient, as records and as tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from napari_jigsaw_mil.evaluation.held_out import HeldOutPredictions
from napari_jigsaw_mil.evaluation.patients import MIXED_LABELS, Patients
from napari_jigsaw_mil.runs.cohort import Cohort
from napari_jigsaw_mil.training.crossval import Assessment
from napari_jigsaw_mil.training.folds import TEST

WORST_ERRORS = 15


@dataclass(frozen=True)
class ResultTables:
    cohort: Cohort
    assessment: Assessment

    @cached_property
    def slides(self) -> HeldOutPredictions:
        """The slides of a patient's bag share its prediction."""
        return self.assessment.held_out.of(self.cohort.bag_of)

    @cached_property
    def _labels(self) -> list[Any]:
        return self.cohort.task.decode(self.slides.targets).tolist()

    @cached_property
    def _patients(self) -> Patients:
        return Patients(self.cohort.sources, self._labels)

    @cached_property
    def _patient_means(self) -> HeldOutPredictions:
        """The mean of each patient's slides, decided by the calibration of their fold."""
        patients, assessment = self._patients, self.assessment
        means = replace(
            self.slides.of(patients.firsts),
            patients=np.arange(len(patients.firsts)),
            scores=np.stack([patients.mean(repeat) for repeat in self.slides.scores]),
            outputs=np.stack([patients.mean(repeat) for repeat in self.slides.outputs]),
        )
        decisions = assessment.calibration.decide(means.outputs)
        jobs = zip(self.cohort.folds.jobs, assessment.fold_calibrations, strict=True)
        for (repeat, fold), calibration in jobs:
            own = means.folds[repeat] == fold
            decisions[repeat, own] = calibration.decide(means.outputs[repeat, own])
        return replace(means, decisions=decisions)

    @cached_property
    def _slide_counts(self) -> np.ndarray:
        return np.array([len(own) for own in self._patients.slides.values()])

    def per_patient(self) -> HeldOutPredictions | None:
        """Return the patients behind the headline figures, if they are not simply the bags.

        Where one's slides differ in label there are none, as leaving that one out would bias them.
        """
        in_test = self._patient_means.folds[0] == TEST
        counted = in_test if in_test.any() else np.ones_like(in_test)
        are_bags = self.cohort.labelling.patient_bags or self._slide_counts[counted].max() == 1
        if are_bags or self._patients.mixed[counted].any():
            return None
        return headline_predictions(self._patient_means)

    @cached_property
    def slide_table(self) -> pd.DataFrame:
        """A row per slide and repeat."""
        names = {
            "slide_id": [source.slide_id for source in self.cohort.sources],
            "patient_id": [source.patient_id for source in self.cohort.sources],
        }
        return self._table(self.slides, names, {"label": self._labels}, {})

    def patient_table(self) -> pd.DataFrame:
        """Return a row per patient and repeat."""
        patients = self._patients
        known = {"n_slides": self._slide_counts, "label": patients.common_labels}
        notes = {"note": np.where(patients.mixed, MIXED_LABELS, "")}
        return self._table(self._patient_means, {"patient_id": list(patients.slides)}, known, notes)

    def _table(
        self,
        held_out: HeldOutPredictions,
        names: Mapping[str, Any],
        known: Mapping[str, Any],
        last: Mapping[str, Any],
    ) -> pd.DataFrame:
        task, repeats = self.cohort.task, []
        for repeat, folds in enumerate(held_out.folds.tolist()):
            place = {"repeat": repeat, "fold": ["test" if f == TEST else f for f in folds]}
            results = task.result_columns(held_out.outputs[repeat], held_out.decisions[repeat])
            scores = task.score_columns(held_out.scores[repeat])
            before = {**names, **place, **known, **task.target_columns(held_out.targets)}
            repeats.append(pd.DataFrame({**before, **results, **scores, **last}))
        table = pd.concat(repeats, ignore_index=True)
        # Every repeat's ensemble is the same one, so a test set is listed once.
        return table[(table["repeat"] == 0) | (table["fold"] != "test")]

    @cached_property
    def errors(self) -> np.ndarray:
        """How wrong each slide's result is in the first repeat."""
        return self.cohort.task.errors(self.slides.targets, self.slides.outputs[0])

    def worst(self) -> pd.DataFrame:
        """Return the wrong predictions of the first repeat, worst first."""
        task, slides = self.cohort.task, self.slides
        is_wrong = task.predictions(slides.outputs[0], slides.decisions[0]) != self._labels
        bags = np.array(self.cohort.firsts)
        order = bags[np.argsort(-self.errors[bags], kind="stable")]
        table = self.slide_table.iloc[order[is_wrong[order]][:WORST_ERRORS]]
        derived = task.score_columns(slides.scores[0]) | task.target_columns(slides.targets)
        return table.drop(columns=["patient_id", "repeat", *derived])


def headline_predictions(held_out: HeldOutPredictions) -> HeldOutPredictions:
    """Return what the headline figures come from: the user's test set if there is one."""
    in_test = held_out.folds[0] == TEST
    return held_out.of(in_test, slice(1)) if in_test.any() else held_out
