"""A slide on its way to features: identified by content, and opened only if that is needed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.errors import JigsawError, TrainingScaleError
from napari_jigsaw_mil.pipeline.cache import FeatureCache, fingerprint
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Predicting, Recipe, Runtime, Tiling
from napari_jigsaw_mil.slides.opening import open_slide
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.slides.tiles import (
    Coords,
    Lattice,
    detect_tissue,
    lattice_for,
    tiles_at,
    tiles_on,
)
from napari_jigsaw_mil.slides.tissue import Tissue


@dataclass
class Scan:
    """``content`` is a fingerprint; ``stated_mpp`` overrides the file's own scale."""

    name: str
    content: str
    opener: Callable[[], Slide]
    runtime: Runtime
    stated_mpp: float | None = None
    points: tuple[tuple[float, float], ...] | None = None
    _found: dict[Tiling, tuple[Lattice, Tissue]] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, source: Source, runtime: Runtime) -> Self:
        return cls(
            source.slide_id,
            fingerprint(source.path),
            partial(open_slide, source.path),
            runtime,
            source.mpp,
            source.points,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if slide := self.__dict__.pop("slide", None):
            slide.close()

    @cached_property
    def slide(self) -> Slide:
        return self.opener()

    @cached_property
    def cache(self) -> FeatureCache:
        return FeatureCache.at(self.runtime.cache)

    @cached_property
    def mpp(self) -> float | None:
        """Microns per level-0 pixel: from a table, else the file, else ``--slide-mpp``."""
        if self.stated_mpp:
            return self.stated_mpp
        if not (known := self.cache.scale(self.content)):
            known = {"mpp": self.slide.mpp}
            self.cache.remember_scale(self.content, self.slide.mpp)
        return known["mpp"] or self.runtime.slide_mpp

    def tissue(self, tiling: Tiling, progress: Progress) -> tuple[Lattice, Tissue]:
        """Return the slide's lattice and its tissue as detected."""
        if tiling not in self._found:
            lattice = lattice_for(self.slide, tiling, self.mpp)
            self._found[tiling] = (
                lattice,
                detect_tissue(self.slide, lattice, tiling.tissue, progress),
            )
        return self._found[tiling]

    def tiles(self, tiling: Tiling, progress: Progress) -> Coords:
        """Return the corners of the slide's tiles."""
        lattice, tissue = self.tissue(tiling, progress)
        if tiling.tissue != "points":
            return tiles_on(self.slide, lattice, tissue.mask, tissue.downsample)
        if self.points is None:
            raise JigsawError("Tiles are to be centred on points. Give their table with --points.")
        return tiles_at(self.slide, lattice, np.reshape(self.points, (-1, 2)))


def recipe_for(
    recipe: Recipe, trained_mpp: float | None, scan_mpp: float | None, options: Predicting
) -> Recipe:
    """Return a model's recipe as it applies to a slide, where one of the two may lack a scale."""
    tiling, trained_mpp = recipe.tiling, options.training_mpp or trained_mpp
    if scan_mpp is None:
        tiling = replace(tiling, native=tiling.native or options.native)
    elif tiling.native and trained_mpp:
        if abs(scan_mpp / trained_mpp - 1) > 0.02:
            tiling = replace(tiling, native=False, mpp=trained_mpp)
    elif tiling.native and not options.native:
        raise TrainingScaleError(
            f"This slide is at {scan_mpp:.3g} µm/px, but the model was trained with --native, at "
            "an unknown scale. Give that scale with --training-mpp, or use the pixels as they are "
            "with --native."
        )
    return replace(recipe, tiling=tiling)
