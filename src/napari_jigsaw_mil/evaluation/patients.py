"""From the results of slides to those of their patients."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_jigsaw_mil.inputs.discovery import Source

MIXED_LABELS = "The slides differ in label, so they are not averaged. See each slide's result."


@dataclass(frozen=True)
class Patients:
    """The patients of some slides, in the order in which they first appear.

    ``labels`` holds each slide's label as it is reported, or None.
    """

    sources: Sequence[Source]
    labels: Sequence[str | float | None]

    @cached_property
    def slides(self) -> dict[str, list[int]]:
        """The numbers of each patient's slides."""
        slides = defaultdict(list)
        for number, source in enumerate(self.sources):
            slides[source.patient_id].append(number)
        return dict(slides)

    @cached_property
    def firsts(self) -> np.ndarray:
        return np.array([own[0] for own in self.slides.values()])

    @cached_property
    def _distinct_labels(self) -> list[set[str | float | None]]:
        return [{self.labels[n] for n in own} - {None} for own in self.slides.values()]

    @cached_property
    def mixed(self) -> np.ndarray:
        """Whether each patient's slides differ in label."""
        return np.array([len(own) > 1 for own in self._distinct_labels])

    @cached_property
    def common_labels(self) -> list[str | float | None]:
        """Each patient's label, or None where there is not just one."""
        return [next(iter(own)) if len(own) == 1 else None for own in self._distinct_labels]

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average (slides, C) values, passing over the NaN of slides without a result.

        A `mixed` patient gets NaN: benign slides would outvote a malignant one.
        """
        means = np.full((len(self.slides), values.shape[1]), np.nan)
        for patient, own in enumerate(self.slides.values()):
            known = values[own][np.isfinite(values[own, 0])]
            if len(known) and not self.mixed[patient]:
                means[patient] = known.mean(0)
        return means
