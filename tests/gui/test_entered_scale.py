"""The scale that a user enters for a slide without one is also that of the viewer."""

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import LESION_SLIDE


@pytest.fixture(scope="module")
def pixels():
    return tifffile.imread(LESION_SLIDE)[400:900, 400:1100]


def analyse_at(ui, run, mpp):
    dock = ui.analyse(run.model_path)
    ui.type(dock.form["slide_mpp"], mpp)
    return ui.analyse(run.model_path).state


@pytest.mark.parametrize("from_file", [True, False], ids=["our reader", "an array"])
def test_the_viewer_takes_the_entered_scale_and_its_correction(
    ui, run, pixels, tmp_path, from_file
):
    Image.fromarray(pixels).save(tmp_path / "a.bmp")
    slide = ui.open(tmp_path / "a.bmp") if from_file else ui.viewer.add_image(pixels, rgb=True)
    for mpp, tile_px in ((0.5, 224), (0.7, 160)):
        state = analyse_at(ui, run, mpp)
        assert state.overlay.size == tile_px
        assert tuple(slide.scale) == (mpp, mpp)
        assert [str(unit) for unit in ui.viewer.layers.units] == ["micrometer"] * 2
        corner = slide.data_to_world((-0.5, -0.5))
        for layer in (state.area.mask, *state.overlay.layers.values()):
            assert layer.data_to_world((-0.5, -0.5)) == pytest.approx(corner)
        assert state.overlay.layers["Attention"].scale == pytest.approx([112, 112])
        covered_px = np.multiply(state.area.mask.data.shape, state.area.mask.scale) / mpp
        assert covered_px == pytest.approx(pixels.shape[:2], abs=16)


def test_a_slide_stays_under_the_users_own_layers(ui, run, pixels):
    slide = ui.viewer.add_image(pixels, rgb=True)
    ui.viewer.add_points([[100, 100]])
    assert analyse_at(ui, run, 0.5).overlay.size == 224
    assert tuple(slide.scale) == (1, 1)
