"""Treat a napari layer as a slide, whichever reader opened it."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image

from napari_jigsaw_mil import formats
from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.gui.reader import SOURCE_KEY
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Predicting, Runtime
from napari_jigsaw_mil.slides.arrays import array_levels
from napari_jigsaw_mil.slides.opening import open_slide
from napari_jigsaw_mil.slides.scale import judge_scale
from napari_jigsaw_mil.slides.slide import Slide

if TYPE_CHECKING:
    from napari_jigsaw_mil.pipeline.analysis import Analysis
    from napari_jigsaw_mil.pipeline.area import Area
    from napari_jigsaw_mil.training.model import Model


def is_slide(layer: Any) -> bool:
    return isinstance(layer, Image) and layer.rgb and layer.ndim == 2


@dataclass(frozen=True)
class LayerSlide:
    """What a background thread needs of a layer, taken on the GUI thread."""

    name: str
    arrays: list[Any]
    mpp: float | None
    source: Source | None
    path: Path | None

    @classmethod
    def of(cls, layer: Any) -> "LayerSlide":
        microns = [
            (s * unit).to("um").magnitude
            for s, unit in zip(layer.scale, layer.units, strict=True)
            if (1 * unit).check("[length]")
        ]
        arrays = list(layer.data) if layer.multiscale else [layer.data]
        mpp = judge_scale(microns)[0] if len(microns) == 2 else None
        path = Path(layer.source.path) if layer.source.path else None
        return cls(layer.name, arrays, mpp, layer.metadata.get(SOURCE_KEY), path)

    def open(self) -> Slide:
        """Return the layer's own pixels."""
        return Slide(
            self.name,
            array_levels(self.name, self.arrays, "YXS"),
            self.mpp,
            "its layer has no unit of length",
        )

    def analyse(
        self,
        model: "Model",
        runtime: Runtime,
        options: Predicting,
        progress: Progress,
        area: "Area | None",
    ) -> "Analysis":
        from napari_jigsaw_mil.pipeline.analysis import analyse_scan, analyse_source
        from napari_jigsaw_mil.pipeline.scans import Scan

        if source := self.source or self._file():
            return analyse_source(
                model, source, runtime, options, progress, area, needs_places=True, live=True
            )
        with Scan(self.name, self._fingerprint(), self.open, runtime, self.mpp) as scan:
            return analyse_scan(model, scan, options, progress, area, live=True)

    def _file(self) -> Source | None:
        """Prefer the file behind another reader's layer: it has the scale, and shares the cache."""
        if self.path is None:
            return None
        try:
            with open_slide(self.path) as slide:
                (width, height), edge = slide.size, 256
                middle = (width // 2, height // 2, edge, edge)
                same = (
                    slide.size == self.open().size
                    and np.abs(slide.read(*middle).astype(int) - self.open().read(*middle)).mean()
                    < 2
                )
                source = Source(formats.strip_suffix(self.path.name), self.path)
                return replace(source, mpp=None if slide.mpp else self.mpp) if same else None
        except JigsawError:
            return None

    def _fingerprint(self) -> str:
        """Hash the coarsest level, which sees every part, and samples of the finest."""
        hashed = hashlib.sha256(str([array.shape for array in self.arrays]).encode())
        coarsest, finest = self.arrays[-1], self.arrays[0]
        for top in range(0, coarsest.shape[0], 1024):
            hashed.update(np.ascontiguousarray(coarsest[top : top + 1024]).data)
        for y, x in (np.linspace(0.2, 0.8, 7)[:, None] * finest.shape[:2]).astype(int).tolist():
            hashed.update(np.ascontiguousarray(finest[y : y + 64, x : x + 64]).data)
        return hashed.hexdigest()[:32]
