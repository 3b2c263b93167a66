"""Find the slides and patients of a cohort that a model was trained on."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.extraction.cache import fingerprint
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.prediction.rows import Result
from napari_jigsaw_mil.runs.account import patient_ids
from napari_jigsaw_mil.runs.run import Run, load_run
from napari_jigsaw_mil.tables.table import normalise_text
from napari_jigsaw_mil.training.model import Model
from napari_jigsaw_mil.training.model_file import MODEL_NAME

SAME_PATIENT = (
    "The model was trained on a patient of this id, so the result is no test of it. If this is "
    "another patient, change the id, or give a copy of the model file from outside its folder."
)


def run_of(model: StrPath | Model | Run) -> Run | None:
    """Return the run that made a model, where its folder is at hand."""
    if isinstance(model, Model | Run):
        return model if isinstance(model, Run) else None
    path = Path(model).expanduser()
    with suppress(JigsawError):
        return load_run(path.parent if path.name == MODEL_NAME else path)
    return None


@dataclass(frozen=True)
class TrainingRecord:
    """What a run's folder knows of the training slides, beyond what the model file does."""

    slides: list[dict[str, Any]]

    @classmethod
    def of(cls, run: Run | None) -> "TrainingRecord":
        return cls([s for s in run.record["slides"] if s["fold"] != "test"] if run else [])

    def has_patient(self, source: Source) -> bool:
        return not self._patients.isdisjoint(map(normalise_text, patient_ids(source)))

    def has_file(self, path: Path) -> bool:
        """Tell whether a file equals one that still lies where the run found it."""
        with suppress(OSError, JigsawError):
            same_size = self._files.get(path.stat().st_size, [])
            return any(fingerprint(file) == fingerprint(path) for file in same_size)
        return False

    @cached_property
    def _patients(self) -> set[str]:
        return {normalise_text(name) for slide in self.slides for name in slide["patient_ids"]}

    @cached_property
    def _files(self) -> dict[int, list[Path]]:
        by_size = defaultdict(list)
        for path in (Path(slide["slide"] or slide["features"]) for slide in self.slides):
            with suppress(OSError):
                by_size[path.stat().st_size].append(path)
        return by_size


def overlap_notes(
    model: Model, run: Run | None, results: Sequence[Result], *, is_scored: bool
) -> Iterator[str]:
    """Say of a labelled cohort why it has no figures, or what could not be checked."""
    if all(result.label is None for result in results):
        return
    if not is_scored and any(result.in_training for result in results):
        yield (
            "There are no figures, as the model was trained on these slides or their patients. "
            "Its run's report has their held-out results."
        )
    has_patients = any(result.patient for result in results)
    if is_scored and run is None and (model.training_slides is None or has_patients):
        unknown = "patients" if model.training_slides else "slides and patients"
        yield (
            f"The model file does not know its training {unknown}, so they could not be kept out "
            "of the figures. Give the run's folder instead, if you have it."
        )
