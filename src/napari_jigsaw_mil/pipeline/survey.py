"""Look over a cohort before training: what is there, what is wrong, and how long it will take."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.cohort.feature_file import read_features
from napari_jigsaw_mil.cohort.matching import listing
from napari_jigsaw_mil.cohort.tables import read_table
from napari_jigsaw_mil.encoders.weights import encoder_entry, is_at_hand
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.pipeline.estimate import encoding_seconds, training_seconds
from napari_jigsaw_mil.pipeline.gathering import read_cohort
from napari_jigsaw_mil.pipeline.scans import Scan
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Labelling, Runtime, Tiling, Training
from napari_jigsaw_mil.slides.overview import read_overview

_SAMPLED_SLIDES = 3
_FEW_TILES = 16
_PREVIEW_PX = (300, 190)


@dataclass(frozen=True)
class Columns:
    """The columns of the label tables."""

    names: list[str]


@dataclass(frozen=True)
class Census:
    """Slides and patients per class, and what matched."""

    counts: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Unscaled:
    """Some slides need a scale."""


@dataclass(frozen=True)
class TilingPreview:
    pixels: Pixels
    caption: str


@dataclass(frozen=True)
class Estimate:
    seconds: float
    caption: str
    caveat: str


def survey(
    folder: Path, models: Sequence[str], options: Mapping[str, Any], progress: Progress
) -> None:
    """Report findings through ``progress`` as they come, quickest first. Nothing is downloaded."""
    labelling = Labelling.pick(options)
    tiling = Tiling.pick(options)
    runtime = Runtime.pick(options)
    tables = [read_table(path) for path in (labelling.labels, labelling.slide_table) if path]
    progress.show(Columns(list(dict.fromkeys(name for table in tables for name in table.columns))))
    cohort = read_cohort(folder, options)
    progress.show(Census(cohort.count_lines(), [*cohort.notes, *cohort.cautions()]))
    sources = _usable([member.source for member in cohort.members], tiling, runtime, progress)
    if not sources:
        return
    sample = sources[:: len(sources) // _SAMPLED_SLIDES + 1]
    sizes, widths, captions = zip(
        *(_measure(s, tiling, runtime, progress, show=s is sample[0]) for s in sample), strict=True
    )
    tiles = max(1, round(float(np.mean(sizes))))
    trainings = [replace(Training.pick(options), model=name) for name in models]
    seconds = sum(
        training_seconds(cohort, training, tiling, tiles, widths[0], runtime, progress)
        for training in trainings
    )
    slides, caveat = [source for source in sources if source.slide], ""
    if slides and is_at_hand(tiling.encoder, runtime):
        seconds += tiles * encoding_seconds(slides, tiling, runtime, progress)
    elif slides:
        caveat = ", after the encoder has been downloaded and the slides encoded"
    advice = " Smaller tiles would give finer maps." if slides and tiles < _FEW_TILES else ""
    progress.show(Estimate(seconds, captions[0] + advice, caveat))


def _usable(
    sources: Sequence[Source], tiling: Tiling, runtime: Runtime, progress: Progress
) -> list[Source]:
    usable: list[Source] = []
    unscaled: list[Source] = []
    unreadable = []
    for source in sources:
        progress.check()
        try:
            with Scan.of(source, runtime) if source.slide else nullcontext() as scan:
                lacks_scale = scan is not None and scan.mpp is None and not tiling.native
            (unscaled if lacks_scale else usable).append(source)
        except (JigsawError, OSError) as error:
            unreadable.append(str(error))
    if names := [source.slide_id for source in unscaled]:
        progress.note(
            f"{len(names)} slides have no scale ({listing(names, 2)}). Give their µm/px, or use "
            "native pixels."
        )
        progress.show(Unscaled())
    if unreadable:
        progress.note(f"{len(unreadable)} slides cannot be read. {unreadable[0]}")
    return usable


def _measure(
    source: Source, tiling: Tiling, runtime: Runtime, progress: Progress, *, show: bool
) -> tuple[int, int, str]:
    """Return a slide's number of tiles, their features' width, and both in words."""
    if not source.slide:
        tiles, width = read_features(source.path).features.shape
        return tiles, width, f"{source.slide_id} has {tiles:,} tiles."
    with Scan.of(source, runtime) as scan:
        lattice, coords = scan.tissue(tiling, progress)[0], scan.tiles(tiling, progress)
        caption = f"{source.slide_id} gives {len(coords):,} tiles."
        if show:
            downsample = max(np.divide(scan.slide.size, _PREVIEW_PX))
            pixels = read_overview(scan.slide, downsample, progress).pixels
            outlined = _outlined(pixels, coords / downsample, lattice.size / downsample)
            progress.show(TilingPreview(outlined, caption))
    entry = encoder_entry(tiling.encoder)
    return len(coords), 3 * tiling.tile_px**2 if entry.trained else entry.width or 1024, caption


def _outlined(pixels: Pixels, corners: np.ndarray, size: float) -> Pixels:
    marked = np.zeros(np.add(pixels.shape[:2], int(size) + 2), bool)
    boxes = np.round(np.hstack([corners, corners + size])).astype(int)
    for left, top, right, bottom in boxes.tolist():
        marked[top : bottom + 1, [left, right]] = marked[[top, bottom], left : right + 1] = True
    green = pixels // 2 + np.array((0, 90, 50), np.uint8)
    return np.where(marked[: len(pixels), : pixels.shape[1], None], green, pixels)
