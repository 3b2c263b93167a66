"""How long encoding and training will take, from short trials on this computer."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_jigsaw_mil.commands.planning import architecture_for
from napari_jigsaw_mil.encoders.encoder import load_encoder
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.extraction.encoding import features_key
from napari_jigsaw_mil.extraction.tiler import SlideTiler
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.runs.cohort import Cohort
from napari_jigsaw_mil.settings import Runtime, Tiling, Training
from napari_jigsaw_mil.threads import map_ahead
from napari_jigsaw_mil.training.batches import tiles_per_bag
from napari_jigsaw_mil.training.fit import FoldData, fit
from napari_jigsaw_mil.training.store import BagStore, Summary

_TIMED_VALUES = 3000 * 512


def encoding_seconds(
    slides: Sequence[Source], tiling: Tiling, runtime: Runtime, progress: Progress
) -> float:
    """Return the time to encode one tile of every slide that the cache lacks."""
    recipe, waiting = make_recipe(tiling, runtime), 0
    for source in slides:
        progress.check()
        with SlideTiler.of(source, runtime) as tiler:
            waiting += not tiler.cache.path(features_key(tiler, recipe)).exists()
    if not waiting:
        return 0.0
    encoder = load_encoder(recipe, runtime)
    batch = [np.zeros((tiling.tile_px, tiling.tile_px, 3), np.uint8)] * encoder.engine.batch_size
    encoder(batch)
    start, batches = time.perf_counter(), 4 * encoder.engine.threads
    for _ in map_ahead(encoder, [batch] * batches, encoder.engine.threads):
        progress.check()
    return waiting * (time.perf_counter() - start) / (batches * len(batch))


def training_seconds(
    cohort: Cohort,
    training: Training,
    tiling: Tiling | None,
    tiles: int,
    width: int,
    runtime: Runtime,
    progress: Progress,
) -> float:
    """Time one short epoch on noise of the right size, and scale it up."""
    architecture = architecture_for(cohort, training, width, tiling)
    tiles = min(tiles, tiles_per_bag(architecture, training))
    timed = max(1, min(tiles, _TIMED_VALUES // width))
    noise = np.random.default_rng(0).integers(256, size=(timed, width))
    bag = Bag(noise.astype(np.uint8 if architecture.encoder else np.float32))
    count = int(np.clip(2 * _TIMED_VALUES // (timed * width), 2, len(cohort.bags)))
    store = BagStore([lambda: bag] * count, [Summary.of(bag)] * count, runtime.device)
    data = FoldData(store, cohort.task, cohort.targets[:count], np.arange(count), np.arange(1))
    for _ in range(2):  # The first time includes loading.
        start = time.perf_counter()
        fit(architecture, data, replace(training, epochs=1), progress.branch(lambda _: None))
    per_bag = (time.perf_counter() - start) / count
    growth = (tiles / timed) ** (2 if training.model.startswith("sa-") else 1)
    sizes = [len(cohort.folds.split(*job)[0]) for job in cohort.folds.jobs]
    return per_bag * growth * sum(size * training.epochs_for(size) for size in sizes)
