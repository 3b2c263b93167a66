"""One slide under one model: its prediction, its maps, and their files."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.cohort.bag import Bag
from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.export import annotations
from napari_jigsaw_mil.export.shading import headline
from napari_jigsaw_mil.export.tables import write_csv
from napari_jigsaw_mil.export.tile_table import tile_table
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.pipeline.area import Area, annotated_area
from napari_jigsaw_mil.pipeline.fitting import source_bag
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Predicting, Runtime
from napari_jigsaw_mil.slides.opening import open_slide
from napari_jigsaw_mil.slides.overview import read_overview
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.training.model import Dependency, Model, Prediction

if TYPE_CHECKING:
    from napari_jigsaw_mil.export.picture import Picture


@dataclass(frozen=True)
class Analysis:
    """A slide's result.

    Attributes
    ----------
    prediction
        The slide's class or number, and each tile's attention, scores and contributions.
    bag
        The tiles, in the order of the prediction's rows.
    notes
        Warnings, and changes to the area analysed.
    """

    slide_id: str
    model: Model
    bag: Bag
    prediction: Prediction
    notes: tuple[str, ...] = ()
    opener: Callable[[], Slide] | None = None
    slide: Path | None = None

    def tiles(self) -> pd.DataFrame:
        """Return a row per tile, with its place in level-0 pixels."""
        return tile_table(self.placed, self.prediction)

    @cached_property
    def placed(self) -> Bag:
        """The bag, known to have positions in level-0 pixels."""
        return self.bag.on_slide(None, None, None)

    @cached_property
    def _dependencies(self) -> Callable[[int], Dependency] | None:
        return self.model.dependencies(self.bag)

    def dependency(self, tile: int) -> Dependency | None:
        """Return which tiles shaped one tile, or None where tiles do not interact."""
        return self._dependencies(tile) if self._dependencies else None

    def figure(self, tile: int | None = None) -> "Picture":
        """Draw the slide, its tile scores and attention, and any ``tile``'s dependency map."""
        from napari_jigsaw_mil.export.picture import OVERVIEW_PX, draw_picture

        overview = None
        if self.opener:
            with self.opener() as slide:
                overview = read_overview(slide, max(1, max(slide.size) / OVERVIEW_PX), Progress())
        target = f", trained on {self.model.target!r}" if self.model.target else ""
        notes = (f"Model: {self.model.architecture.name}{target}.", *self.notes)
        dependency = None if tile is None else self.dependency(tile)
        return draw_picture(self._title, notes, self.placed, self.prediction, overview, dependency)

    def map_files(self, folder: StrPath) -> dict[str, Path]:
        """Return the files that `save_maps` writes, by suffix."""
        suffixes = (".png", ".tiles.csv", ".geojson", ".regions.geojson")
        return {suffix: Path(folder) / f"{self.slide_id}{suffix}" for suffix in suffixes}

    def save_maps(
        self, folder: StrPath, *, annotation_store: bool = False, overwrite: bool = False
    ) -> None:
        """Write ``<slide_id>.tiles.csv``, ``.geojson``, ``.regions.geojson`` and ``.png``."""
        from napari_jigsaw_mil.export.picture import DPI
        from napari_jigsaw_mil.export.plots import png

        bag, prediction, paths = self.placed, self.prediction, self.map_files(folder)
        if self.slide and paths[".png"].exists() and paths[".png"].samefile(self.slide):
            raise JigsawError(
                f"The heatmap would replace the slide {self.slide}. Choose another folder for maps."
            )
        # First, because the picture is the one name that a slide of the user's could also have.
        files.write(paths[".png"], png(self.figure(), DPI), overwrite=overwrite)
        write_csv(self.tiles(), paths[".tiles.csv"], overwrite=overwrite)
        annotations.write_geojson(bag, prediction, paths[".geojson"], overwrite=overwrite)
        annotations.write_regions(bag, prediction, paths[".regions.geojson"], overwrite=overwrite)
        if annotation_store:
            store = paths[".png"].with_suffix(".db")
            annotations.write_store(bag, prediction, store, overwrite=overwrite)

    @property
    def _title(self) -> str:
        return f"{self.slide_id}: {headline(self.prediction)}"

    def __repr__(self) -> str:
        return " ".join([f"<Analysis of {self._title}; {len(self.bag):,} tiles>", *self.notes])

    def _repr_png_(self) -> bytes | None:
        with suppress(JigsawError):  # Features without positions have no picture.
            return self.figure()._repr_png_()
        return None


def analyse_source(
    model: Model,
    source: Source,
    runtime: Runtime,
    options: Predicting,
    progress: Progress,
    area: Area | None = None,
    *,
    needs_places: bool = False,
    live: bool = False,
) -> Analysis:
    """Score a slide or its stored features."""
    area = area or annotated_area(source, options.regions)
    bag = source_bag(
        model, source, runtime, options, progress, area, needs_places=needs_places, live=live
    )
    opener = partial(open_slide, source.slide) if source.slide else None
    analysis = analyse_bag(source.slide_id, model, bag, opener, progress, area)
    return replace(analysis, slide=source.slide)


def analyse_bag(
    name: str,
    model: Model,
    bag: Bag,
    opener: Callable[[], Slide] | None,
    progress: Progress,
    area: Area | None,
) -> Analysis:
    """Score a bag, and note what the user should know of the result."""
    notes = [area.note] if area else []
    prediction = model.predict(bag, progress)
    if prediction.unfamiliar:
        notes.append("Unlike the training data: do not trust this prediction.")
    if prediction.classes and prediction.label != prediction.classes[prediction.outputs.argmax()]:
        notes.append(
            "The prediction follows the model's decision threshold, not the largest probability."
        )
    if bag.provenance.damaged_tiles:
        notes.append(bag.provenance.damage_note)
    return Analysis(name, model, bag, prediction, tuple(notes), opener)
