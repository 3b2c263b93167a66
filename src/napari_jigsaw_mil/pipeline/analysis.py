"""One slide under one model: its prediction, its maps, and their files."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from napari_jigsaw_mil.cohort.bag import Bag
from napari_jigsaw_mil.cohort.compatibility import misfit
from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.cohort.feature_file import read_features
from napari_jigsaw_mil.errors import JigsawError, NoTissueError
from napari_jigsaw_mil.export import annotations
from napari_jigsaw_mil.export.picture import OVERVIEW_PX, write_picture
from napari_jigsaw_mil.export.tables import tile_table, write_csv
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.pipeline.area import Area, annotated_area
from napari_jigsaw_mil.pipeline.encoding import encode_slide
from napari_jigsaw_mil.pipeline.preview import Previewer
from napari_jigsaw_mil.pipeline.scans import Scan, recipe_for
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Predicting, Recipe, Runtime
from napari_jigsaw_mil.slides.overview import read_overview
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.slides.tiles import Lattice, detect_tissue
from napari_jigsaw_mil.training.model import Dependency, Model, Prediction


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

    def save_maps(
        self, folder: StrPath, *, annotation_store: bool = False, overwrite: bool = False
    ) -> None:
        """Write ``<slide_id>.tiles.csv``, ``.geojson``, ``.regions.geojson`` and ``.png``."""
        bag, prediction = self.placed, self.prediction

        def path(suffix: str) -> Path:
            return Path(folder) / f"{self.slide_id}{suffix}"

        overview = None
        if self.opener:
            with self.opener() as slide:
                overview = read_overview(slide, max(1, max(slide.size) / OVERVIEW_PX), Progress())
        # First, because the picture is the one name that a slide of the user's could also have.
        write_picture(self.slide_id, bag, prediction, overview, path(".png"), overwrite=overwrite)
        write_csv(self.tiles(), path(".tiles.csv"), overwrite=overwrite)
        annotations.write_geojson(bag, prediction, path(".geojson"), overwrite=overwrite)
        annotations.write_regions(bag, prediction, path(".regions.geojson"), overwrite=overwrite)
        if annotation_store:
            annotations.write_store(bag, prediction, path(".db"), overwrite=overwrite)


def model_recipe(model: Model, scan: Scan, options: Predicting) -> Recipe:
    """Return how a slide must be encoded for a model."""
    if model.provenance.recipe is None:
        raise JigsawError(
            "The model was trained on another tool's features, so it cannot read the slide "
            f"{scan.name}. Give feature files made the same way."
        )
    return recipe_for(model.provenance.recipe, model.provenance.slide_mpp, scan.mpp, options)


def analyse_scan(
    model: Model,
    scan: Scan,
    options: Predicting,
    progress: Progress,
    area: Area | None = None,
    *,
    live: bool = False,
) -> Analysis:
    """Encode a slide and score it. With ``live``, its `Tissue` and then `Preview`s are shown."""
    recipe = model_recipe(model, scan, options)
    if live:
        progress.show(scan.tissue(recipe.tiling, progress)[1])
    edit = partial(area.mask, origin=scan.slide.origin) if area else None
    bag = encode_slide(scan, recipe, progress, edit, Previewer(model, progress) if live else None)
    return _analysis(scan.name, model, bag, scan.opener, progress, area)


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
    """Score a slide, or its stored features where the model cannot read slides."""
    area = area or annotated_area(source, options.regions)
    with Scan.of(source, runtime) if source.slide else nullcontext() as scan:
        if scan and (model.provenance.recipe or not source.features):
            return analyse_scan(model, scan, options, progress, area, live=live)
        bag = read_features(source.features or source.path)
        _check_fits(model, bag, source, options)
        if needs_places or area:
            bag = _placed(bag, scan, source.mpp or runtime.slide_mpp, options)
        if area:
            bag = _tiles_within(bag, area)
        return _analysis(source.slide_id, model, bag, scan.opener if scan else None, progress, area)


def _analysis(
    name: str,
    model: Model,
    bag: Bag,
    opener: Callable[[], Slide] | None,
    progress: Progress,
    area: Area | None,
) -> Analysis:
    notes: tuple[str, ...] = (area.note,) if area else ()
    prediction = model.predict(bag, progress)
    if prediction.unfamiliar:
        notes += ("Unlike the training data: do not trust this prediction.",)
    if prediction.classes and prediction.label != prediction.classes[prediction.outputs.argmax()]:
        notes += (
            "The prediction follows the model's decision threshold, not the largest probability.",
        )
    if bag.provenance.damaged_tiles:
        notes += (bag.provenance.damage_note,)
    return Analysis(name, model, bag, prediction, notes, opener)


def _check_fits(model: Model, bag: Bag, source: Source, options: Predicting) -> None:
    wanted, have = model.provenance, bag.provenance
    if wanted.recipe and have.recipe:
        wanted = replace(
            wanted, recipe=recipe_for(wanted.recipe, wanted.slide_mpp, have.slide_mpp, options)
        )
    if difference := misfit(bag.features.shape[1], have, model.architecture.features, wanted):
        raise JigsawError(
            f"The features of {source.slide_id} do not fit the model: they have {difference}. "
            "Extract them as the model's were."
        )


def _placed(bag: Bag, scan: Scan | None, mpp: float | None, options: Predicting) -> Bag:
    """Put stored features in level-0 pixels, with the slide's help where it is at hand."""
    placed = bag.on_slide(scan.mpp if scan else mpp, options.tile_size, options.features_mpp)
    if scan is None:
        return placed
    slide = scan.slide
    placed = replace(
        placed,
        provenance=replace(
            placed.provenance, slide_mpp=scan.mpp, slide_size=slide.size, origin=slide.origin
        ),
    )
    if bag.unit == "um-either-order":  # STAMP 1 stores (x, y) or (y, x), and does not say which.
        size = int(placed.tile_size or 1)
        tissue = detect_tissue(slide, Lattice(size, size, 224), "auto", Progress())
        readings = (np.asarray(placed.coords), np.asarray(placed.coords)[:, ::-1])
        placed = replace(
            placed, coords=max(readings, key=lambda xy: tissue.covers(xy + size / 2).sum())
        )
    if (np.asarray(placed.coords).max(0) >= slide.size).any():
        raise JigsawError(
            f"The tiles of these features lie outside {slide.name}. Check its scale, and that "
            "they belong together."
        )
    return placed


def _tiles_within(bag: Bag, area: Area) -> Bag:
    centres = np.asarray(bag.coords) + (bag.tile_size or 0) / 2 - bag.provenance.origin
    if not (keep := area.regions.contain(centres)).any():
        raise NoTissueError("No tile lies within the annotations.")
    return bag.subset(keep)
