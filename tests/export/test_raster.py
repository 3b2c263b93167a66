import tracemalloc

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from support import grid

from napari_jigsaw_mil.export.raster import Raster, outline, tile_at


@given(st.integers(0, 999), st.sampled_from([16, 8, 12, 2]))
def test_a_raster_equals_painting_every_pixel(seed, step):
    random = np.random.default_rng(seed)
    coords = np.unique(random.integers(8, size=(12, 2)), axis=0) * step + (1001, 77)
    values = random.normal(size=12)
    total, count = np.zeros((2, 250, 1200))
    for (x, y), value in zip(coords, values, strict=False):
        total[y : y + 16, x : x + 16] += value
        count[y : y + 16, x : x + 16] += 1
    raster = Raster.of(coords, 16)
    left, right, bottom, top = map(int, raster.extent)
    painted = (
        raster.paint(values[: len(coords)]).repeat(int(raster.cell), 0).repeat(int(raster.cell), 1)
    )
    np.testing.assert_allclose(
        painted, (total / np.where(count, count, np.nan))[top:bottom, left:right], rtol=1e-5
    )


def test_off_lattice_tiles_are_drawn_where_they_are():
    coords = np.array([[5937, 6550], [7001, 9333]])
    raster = Raster.of(coords, 256)
    rows, columns = np.nonzero(raster.paint(np.array([0.0, 1.0])) == 1)
    corner = np.array([columns.min(), rows.min()]) * raster.cell + raster.origin
    assert np.abs(corner - coords[1]).max() <= 256 / 16
    assert (tile_at(coords, 256, 7002, 9588), tile_at(coords, 256, 7000, 9400)) == (1, None)


def test_a_huge_slide_takes_one_cell_per_tile():
    assert Raster.of(grid(400 * 400) * 500, 500).shape == (400, 400)


@pytest.mark.parametrize("size", [16, 256, 512])
def test_memory_follows_the_tiles_and_not_the_slide(size):
    piece = grid(100) * size
    coords = np.vstack([piece, np.add(piece, (195_003, 85_007))])
    tracemalloc.start()
    raster = Raster.of(coords, size)
    painted = raster.paint(np.arange(200.0) >= 100)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60e6
    corner = np.argwhere(painted == 1).min(0)[::-1] * raster.cell
    assert np.abs(corner - coords[100]).max() <= 64


@given(st.integers(0, 999), st.sampled_from([16, 8, 5]))
def test_an_outline_equals_the_union_of_every_tile(seed, step):
    coords = np.random.default_rng(seed).integers(8, size=(seed % 20 + 1, 2)) * step
    expected = shapely.union_all(shapely.box(*coords.T, *(coords + 16).T))
    assert outline(coords, 16).equals(expected)
