"""From a slide to its bag: find tissue, then read and encode the tiles that the cache lacks."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from napari_jigsaw_mil.encoders.encoder import arithmetic, load_encoder
from napari_jigsaw_mil.encoders.weights import encoder_entry
from napari_jigsaw_mil.errors import DamagedRegionError, JigsawError, NoTissueError
from napari_jigsaw_mil.extraction.cache import cache_key
from napari_jigsaw_mil.extraction.tiler import SlideTiler
from napari_jigsaw_mil.features.bag import Bag, Provenance
from napari_jigsaw_mil.files import digest
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.recipe import READ_METHOD, Preprocessing, Recipe
from napari_jigsaw_mil.threads import map_ahead
from napari_jigsaw_mil.tiling.stain import fit_normaliser
from napari_jigsaw_mil.tiling.tiles import Coords, Lattice, reading_order, tiles_on
from napari_jigsaw_mil.tiling.tissue import Mask, Tissue

SAVE_EVERY_S = 5
MAX_DAMAGED_SHARE = 0.05
# One damaged JPEG tile can reach into this many of ours, which is a large share of a small slide.
ALWAYS_TOLERATED = 4
_STAIN_SAMPLE_TILES = 64

MaskEdit = Callable[[Tissue], Mask]


@dataclass(frozen=True)
class Partial:
    """A slide in the making: ``bag()`` gives the tiles so far, of all those at ``coords``."""

    coords: Coords
    done: int
    bag: Callable[[], Bag]


class _Tiles:
    """The features of a slide's tiles, filled in any order. ``detected`` is before any edit."""

    def __init__(
        self, coords: Coords, detected: Coords, lattice: Lattice, provenance: Provenance
    ) -> None:
        self.coords, self.detected = coords, detected
        self.lattice, self._provenance = lattice, provenance
        self.done = np.zeros(len(coords), bool)
        self.unsaved = self.done.copy()
        self._features = np.zeros((len(coords), 0))

    def put(self, rows: np.ndarray, features: np.ndarray) -> None:
        if not self._features.size:
            self._features = np.empty((len(self.coords), features.shape[1]), features.dtype)
        self._features[rows], self.done[rows] = features, True

    def restore(self, piece: Bag) -> None:
        ours, theirs = (np.asarray(c) @ (1, 2**32) for c in (self.coords, piece.coords))
        order = theirs.argsort()
        found = order[np.searchsorted(theirs[order], ours).clip(max=len(order) - 1)]
        rows = np.flatnonzero(theirs[found] == ours)
        self.put(rows, piece.features[found[rows]])

    def bag(self, rows: np.ndarray | None = None) -> Bag:
        whole = Bag(
            self._features, self.coords, self.lattice.size, self.lattice.step, self._provenance
        )
        rows = self.done if rows is None else rows
        return whole if rows.all() else whole.subset(rows)


def features_key(scan: SlideTiler, recipe: Recipe) -> str:
    """Return the name of a slide's features in the cache."""
    content = (
        digest(scan.content, scan.points) if recipe.tiling.tissue == "points" else scan.content
    )
    return cache_key(content, scan.mpp, _as_run_today(recipe), arithmetic(recipe, scan.runtime))


def _as_run_today(recipe: Recipe) -> Recipe:
    """A stored model's slides are read by today's method, and fed as it records, if it does."""
    preprocessing = recipe.preprocessing
    if preprocessing is None and not (entry := encoder_entry(recipe.tiling.encoder)).trained:
        preprocessing = Preprocessing.of(entry)
    return replace(recipe, read_method=READ_METHOD, preprocessing=preprocessing)


def encode_slide(
    scan: SlideTiler,
    recipe: Recipe,
    progress: Progress,
    edit: MaskEdit | None = None,
    watch: Callable[[Partial], None] | None = None,
) -> Bag:
    """Return a slide's features, from the cache as far as it has them.

    ``edit`` changes the tissue mask; such a bag is never cached as the slide's own. With ``watch``,
    tiles are encoded coarse to fine and it is called after each batch.
    """
    recipe = _as_run_today(recipe)
    key = features_key(scan, recipe)
    if edit is None and (finished := scan.cache.finished(key)):
        return _with_scale_note(finished, scan)
    tiles = _lay_tiles(scan, recipe, progress, edit)
    for piece in scan.cache.pieces(key):
        tiles.restore(piece)

    def save() -> None:
        if tiles.unsaved.any():
            scan.cache.add_piece(key, tiles.bag(tiles.unsaved))
            tiles.unsaved = np.zeros_like(tiles.done)

    total = len(tiles.coords)
    order = reading_order(tiles.coords, tiles.lattice, coarse_first=watch is not None)
    missing = order[~tiles.done[order]]
    done, damaged, saved_at = total - len(missing), 0, time.monotonic()
    try:
        with closing(_batches(scan, recipe, tiles, missing)) as batches:
            for asked, rows, features in batches:
                if features is not None:
                    tiles.put(rows, features)
                    tiles.unsaved[rows] = True
                done, damaged = done + asked, damaged + asked - len(rows)
                _check_damage(scan.slide.name, damaged, total)
                progress.step(f"Encoding {scan.name}", done, total, counts_tiles=True)
                if watch and done > damaged:
                    watch(Partial(tiles.coords, done, tiles.bag))
                if time.monotonic() - saved_at > SAVE_EVERY_S:
                    save()
                    saved_at = time.monotonic()
        bag = tiles.bag()
        bag = replace(bag, provenance=replace(bag.provenance, damaged_tiles=damaged))
        if edit is None:
            scan.cache.finish(key, bag)
            tiles.unsaved[:] = False
        return _with_scale_note(bag, scan)
    finally:
        save()


def _with_scale_note(bag: Bag, scan: SlideTiler) -> Bag:
    """The note follows from today's options, so it is never cached."""
    return replace(bag, provenance=replace(bag.provenance, scale_note=scan.scale_note))


def _lay_tiles(
    scan: SlideTiler, recipe: Recipe, progress: Progress, edit: MaskEdit | None
) -> _Tiles:
    tiling, slide = recipe.tiling, scan.slide
    lattice, tissue = scan.tissue(tiling, progress)
    coords = detected = scan.tiles(tiling, progress)
    if edit and tiling.tissue == "points":
        coords = coords[replace(tissue, mask=edit(tissue)).covers(coords + lattice.size / 2)]
    elif edit:
        coords = tiles_on(slide, lattice, edit(tissue), tissue.downsample)
    if not len(coords):
        where = f"the chosen area of {slide.name}" if edit else slide.name
        advice = ""
        if tissue.ink.any() and not edit:
            advice = " What looks like marker was left out; --tissue with-ink keeps it."
        raise NoTissueError(f"No tissue was found in {where}.{advice}")
    tile_um = scan.mpp and lattice.size * scan.mpp
    provenance = Provenance(recipe, tiling.encoder, tile_um, marker_share=tissue.marker_share)
    return _Tiles(coords, detected, lattice, scan.describe(provenance))


def _check_damage(name: str, damaged: int, total: int) -> None:
    if damaged > min(max(ALWAYS_TOLERATED, MAX_DAMAGED_SHARE * total), total / 2):
        raise JigsawError(
            f"Over {MAX_DAMAGED_SHARE:.0%} of the tiles of {name} are damaged. "
            "Copy or scan it again."
        )


def _batches(
    scan: SlideTiler, recipe: Recipe, tiles: _Tiles, missing: np.ndarray
) -> Generator[tuple[int, np.ndarray, np.ndarray | None], None, None]:
    """Yield how many tiles were asked for, the rows that could be read, and their features."""
    if not len(missing):
        return
    encoder, slide = load_encoder(recipe, scan.runtime), scan.slide
    lattice, coords = tiles.lattice, tiles.coords

    def read(x: int, y: int) -> Pixels | None:
        try:
            return lattice.read(slide, x, y)
        except DamagedRegionError:
            return None

    normalise = None
    if recipe.tiling.stain != "none":
        # On the tissue as it was found, so that an edit does not change the other tiles.
        detected = tiles.detected if len(tiles.detected) else coords
        spread_out = detected[:: len(detected) // _STAIN_SAMPLE_TILES + 1].tolist()
        sample = [tile[::3, ::3] for x, y in spread_out if (tile := read(x, y)) is not None]
        normalise = fit_normaliser(slide.name, recipe.tiling.stain, np.concatenate(sample))

    def encode(rows: np.ndarray) -> tuple[int, np.ndarray, np.ndarray | None]:
        pixels = {row: tile for row in rows if (tile := read(*coords[row].tolist())) is not None}
        batch = [normalise(tile) if normalise else tile for tile in pixels.values()]
        return len(rows), np.array(list(pixels), int), encoder(batch) if batch else None

    size = encoder.engine.batch_size
    batches = [missing[at : at + size] for at in range(0, len(missing), size)]
    yield from map_ahead(encode, batches, min(encoder.engine.threads, len(batches)))
