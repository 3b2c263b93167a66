import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
import tifffile
from support import LESION_SLIDE, write_tiff

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.prediction.analysis import map_files


@pytest.fixture(scope="module")
def analysis(run):
    return jm.analyse(run, LESION_SLIDE)


def first_tile(path):
    return shapely.geometry.shape(json.loads(path.read_text())["features"][0]["geometry"]).bounds


@pytest.mark.parametrize("suffix", [".png", ".tiles.csv", ".regions.geojson"])
def test_no_map_is_written_unless_all_can_be(analysis, tmp_path, suffix):
    (taken := tmp_path / f"synthetic_53{suffix}").write_text("mine")
    with pytest.raises(jm.JigsawError, match="already exists"):
        analysis.save_maps(tmp_path)
    assert [(path, path.read_text()) for path in tmp_path.iterdir()] == [(taken, "mine")]


def test_annotations_that_were_read_are_never_replaced(run, tmp_path):
    text = json.dumps({"geometry": shapely.box(0, 0, 900, 900).__geo_interface__})
    (tmp_path / "q").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "q")
    (drawn := tmp_path / "q" / "synthetic_53.geojson").write_text(text)
    analysis = jm.analyse(run, LESION_SLIDE, regions=tmp_path / "q")
    with pytest.raises(jm.JigsawError, match="is an input"):
        analysis.save_maps(tmp_path / "link", overwrite=True)
    assert [(path, path.read_text()) for path in drawn.parent.iterdir()] == [(drawn, text)]


def test_qupath_gets_tiles_measured_from_the_scanned_area(analysis, tmp_path):
    bag = replace(analysis.bag, provenance=replace(analysis.bag.provenance, origin=(100, 30)))
    replace(analysis, bag=bag).save_maps(tmp_path)
    x, y = bag.coords[0]
    assert first_tile(tmp_path / "synthetic_53.geojson") == (x - 100, y - 30, x + 124, y + 194)
    assert set(tmp_path.iterdir()) == set(map_files(tmp_path, "synthetic_53"))


def test_oblong_pixels_give_square_tiles_which_qupath_gets_in_the_files_pixels(
    run, analysis, tmp_path
):
    tall = tifffile.imread(LESION_SLIDE).repeat(2, axis=0)
    oblong = jm.analyse(run, write_tiff(tmp_path / "a.tif", tall, resolution=(2e4, 4e4)))
    assert np.array_equal(oblong.bag.coords, analysis.bag.coords)
    assert np.allclose(oblong.bag.features, analysis.bag.features, atol=0.05)
    assert "were resampled" in " ".join(oblong.notes)
    oblong.save_maps(tmp_path)
    x, y = analysis.bag.coords[0]
    assert first_tile(tmp_path / "a.geojson") == (x, 2 * y, x + 224, 2 * y + 448)
