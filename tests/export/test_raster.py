import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import grid

from napari_jigsaw_mil.export.raster import Raster, tile_at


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
