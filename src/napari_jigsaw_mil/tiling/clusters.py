"""Keep small clusters of cells, as on a cytology slide, though they fill little of a tile."""

import numpy as np
from scipy import ndimage

from napari_jigsaw_mil.tiling.morphology import MIN_TISSUE_SHARE, CellSizes, Mask

_MIN_STRONG_SHARE = 0.2


def with_room_for_clusters(mask: Mask, strong: Mask, left_out: Mask, sizes: CellSizes) -> Mask:
    """Widen the mask round each cluster, until the tiles that hold most of it are kept."""
    widened = mask.copy()
    for cells in _clusters(mask, strong, left_out, sizes.tile):
        places = ((cells + 0.5) // sizes.step).astype(int)
        tiles, counts = np.unique(places, axis=0, return_counts=True)
        for place in tiles[counts >= len(cells) / 4]:
            first = np.round(place * sizes.step).astype(int)
            last = np.round(place * sizes.step + sizes.tile).astype(int)
            centre = cells[(places == place).all(1)].mean(0)
            _fill_enough(widened[first[0] : last[0], first[1] : last[1]], centre - first)
    return widened


def _clusters(mask: Mask, strong: Mask, left_out: Mask, tile_cells: float) -> list[np.ndarray]:
    """Return the (row, column) cells of each well-stained piece that is smaller than a tile.

    A piece that touches what was ``left_out`` is the rim of a marker stroke.
    """
    pieces, count = ndimage.label(mask, np.ones((3, 3)))
    areas, stained, touching = (
        np.bincount(pieces[cells & mask], minlength=count + 1) for cells in (mask, strong, left_out)
    )
    wanted = (areas < tile_cells**2) & (stained > _MIN_STRONG_SHARE * areas) & (touching == 0)
    if not wanted.any():
        return []
    cells = ndimage.value_indices(pieces * wanted[pieces], ignore_value=0)
    return [np.column_stack(piece) for piece in cells.values()]


def _fill_enough(tile: Mask, centre: np.ndarray) -> None:
    """Mark a square near a (row, column) centre, within the tile so that no other is drawn in."""
    if tile.size and tile.mean() < MIN_TISSUE_SHARE:
        edge = int(np.ceil(max(tile.shape) * np.sqrt(MIN_TISSUE_SHARE))) + 1
        corner = np.minimum(centre - edge / 2, np.subtract(tile.shape, edge))
        top, left = np.round(corner).clip(0).astype(int)
        tile[top : top + edge, left : left + edge] = True
