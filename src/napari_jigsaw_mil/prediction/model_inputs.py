"""Get a slide's bag as a model needs it: encoded its way, or read and checked against it."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from napari_jigsaw_mil.errors import JigsawError, NoTissueError, TrainingScaleError
from napari_jigsaw_mil.extraction.encoding import encode_slide
from napari_jigsaw_mil.extraction.tiler import SlideTiler
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.features.compatibility import describe_mismatch
from napari_jigsaw_mil.features.feature_file import read_features
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.prediction.area import Area
from napari_jigsaw_mil.prediction.preview import Previewer
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.recipe import Recipe
from napari_jigsaw_mil.settings import Predicting, Runtime
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.tiling.tiles import Lattice, detect_tissue
from napari_jigsaw_mil.training.model import Model


def encode_for_model(
    model: Model,
    tiler: SlideTiler,
    options: Predicting,
    progress: Progress,
    area: Area | None = None,
    *,
    live: bool = False,
) -> Bag:
    """Encode a slide. With ``live``, its `Tissue` and then `Preview`s are shown."""
    trained = model.provenance
    if trained.recipe is None:
        raise JigsawError(
            "The model was trained on another tool's features, so it cannot read the slide "
            f"{tiler.name}. Give feature files made the same way."
        )
    recipe = _recipe_for(trained.recipe, trained.slide_mpp, tiler.mpp, options)
    if live:
        progress.show(tiler.tissue(recipe.tiling, progress)[1])
    edit = area.placed(tiler.slide.origin, tiler.slide.scenes).mask if area else None
    return encode_slide(tiler, recipe, progress, edit, Previewer(model, progress) if live else None)


def source_bag(
    model: Model,
    source: Source,
    runtime: Runtime,
    options: Predicting,
    progress: Progress,
    area: Area | None = None,
    *,
    needs_places: bool = False,
    live: bool = False,
) -> Bag:
    """Encode a slide, or read its stored features where the model cannot read slides."""
    with SlideTiler.of(source, runtime) if source.slide else nullcontext() as tiler:
        if tiler and (model.provenance.recipe or not source.features):
            return encode_for_model(model, tiler, options, progress, area, live=live)
        bag = read_features(source.features or source.path)
        _check_fits(model, bag, source, options)
        if needs_places or area:
            bag = _placed(bag, tiler, source.mpp or runtime.slide_mpp, options)
        return _tiles_within(bag, area) if area else bag


def _recipe_for(
    recipe: Recipe, trained_mpp: float | None, slide_mpp: float | None, options: Predicting
) -> Recipe:
    """Return a model's recipe as it applies to a slide, where one of the two may lack a scale."""
    tiling, trained_mpp = recipe.tiling, options.training_mpp or trained_mpp
    if slide_mpp is None:
        tiling = replace(tiling, native=tiling.native or options.native)
    elif tiling.native and trained_mpp:
        if abs(slide_mpp / trained_mpp - 1) > 0.02:
            tiling = replace(tiling, native=False, mpp=trained_mpp)
    elif tiling.native and not options.native:
        raise TrainingScaleError(
            f"This slide is at {slide_mpp:.3g} µm/px, but the model was trained with --native, at "
            "an unknown scale. Give that scale with --training-mpp, or use the pixels as they are "
            "with --native."
        )
    return replace(recipe, tiling=tiling)


def _check_fits(model: Model, bag: Bag, source: Source, options: Predicting) -> None:
    wanted, have = model.provenance, bag.provenance
    if wanted.recipe and have.recipe:
        recipe = _recipe_for(wanted.recipe, wanted.slide_mpp, have.slide_mpp, options)
        wanted = replace(wanted, recipe=recipe)
    if difference := describe_mismatch(
        bag.features.shape[1], have, model.architecture.features, wanted
    ):
        raise JigsawError(
            f"The features of {source.slide_id} do not fit the model: they have {difference}. "
            "Extract them as the model's were."
        )


def _placed(bag: Bag, tiler: SlideTiler | None, mpp: float | None, options: Predicting) -> Bag:
    """Put stored features in level-0 pixels, with the slide's help where it is at hand."""
    placed = bag.on_slide(tiler.mpp if tiler else mpp, options.tile_size, options.features_mpp)
    if tiler is None:
        return placed
    slide = tiler.slide
    placed = replace(_on_their_scene(placed, slide), provenance=tiler.describe(bag.provenance))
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


def _on_their_scene(bag: Bag, slide: Slide) -> Bag:
    """Move tiles that were cut from one image of a file: that of their size, or else the first."""
    if not slide.scenes or bag.provenance.scenes:
        return bag
    sized = (scene for scene in slide.scenes if scene.own_size == bag.provenance.slide_size)
    scene = next(sized, slide.scenes[0])
    return replace(
        bag,
        coords=scene.to_slide(np.asarray(bag.coords)).round().astype(np.int64),
        tile_size=bag.tile_size and round(bag.tile_size * scene.stretch_x),
        step=bag.step and bag.step * scene.stretch_x,
    )


def _tiles_within(bag: Bag, area: Area) -> Bag:
    regions = area.placed(bag.provenance.origin, bag.provenance.scenes).regions
    if not (keep := regions.contain(np.asarray(bag.coords) + (bag.tile_size or 0) / 2)).any():
        raise NoTissueError("No tile lies within the annotations.")
    return bag.subset(keep)
