"""The dependency map in the Analyse dock, worked with the mouse."""

import threading

import numpy as np
import pytest
from support import LESION_SLIDE, NORMAL_SLIDE
from wiring import rewired

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.export.explanation import AGAINST, FOR, describe_parts
from napari_jigsaw_mil.training.dependency import NO_PART, SAME_FOR_ALL
from napari_jigsaw_mil.training.model_file import save_model

TILE = 8


@pytest.fixture
def click(ui, run, tmp_path):
    """Analyse a slide with a model that is wired in some way, and click one tile."""

    def work(**wiring):
        save_model(rewired(run, **wiring), path := tmp_path / "model.safetensors")
        slide = ui.open(LESION_SLIDE)
        dock = ui.analyse(path)
        overlay = dock.state.overlay
        assert dock.panel.sentence.text().startswith("Click a tile")
        assert not dock.panel.gallery.buttons["Partners"][0].isVisible()
        ui.drag(ui.on_screen(slide, *(overlay.coords[TILE] + overlay.size / 2)))
        ui.settle()
        return dock.panel, overlay

    return work


def at_tiles(overlay, layer):
    """Return a map's value at the centre of each tile."""
    centres = overlay.coords[:, ::-1] + overlay.size / 2
    return np.array([layer.get_value(overlay.slide.data_to_world(c), world=True) for c in centres])


def signs(panel):
    """Return the colour in the corner of each partner's picture."""
    buttons = panel.gallery.buttons["Partners"]
    icons = [button.icon() for button in buttons if button.isEnabled()]
    return [icon.pixmap(80, 80).toImage().pixelColor(1, 1).name() for icon in icons]


def test_a_click_shows_signed_effects_in_words_pictures_and_links(ui, click):
    panel, overlay = click()
    for name, column in (("lesion", 1), ("normal", 0)):
        ui.pick(panel.controls.column, name)
        ui.settle()
        effects = overlay.analysis.dependency(TILE).effects[:, column].copy()
        own, effects[TILE] = effects[TILE], 0
        assert own + effects.sum() == pytest.approx(overlay.prediction.scores[TILE, column], 1e-3)
        assert describe_parts(own, effects.sum()) in panel.sentence.text()
        assert not panel.remark.isVisible()

        layer = overlay.layers["Dependency"]
        assert (layer.visible, layer.name.split(" ·")[0]) == (True, f"Dependency: {name}")
        assert layer.contrast_limits[0] == -layer.contrast_limits[1]
        np.testing.assert_allclose(np.nan_to_num(at_tiles(overlay, layer)), effects, atol=1e-6)

        strongest = np.argsort(-np.abs(effects))[:6]
        strongest = strongest[np.abs(effects[strongest]) >= np.abs(effects).max() / 5]
        assert signs(panel) == [FOR if effect > 0 else AGAINST for effect in effects[strongest]]
        marks = overlay.marks.layer
        lines = [line for line in marks.data if len(line) == 2]
        ends = [line[1] + 0.01 * (line[1] - line[0]) for line in lines]
        apart = np.abs(overlay.coords - overlay.coords[TILE]).max(1) > overlay.size
        linked = {overlay.tile_at(overlay.slide.data_to_world(end)) for end in ends}
        assert linked == set(strongest[apart[strongest]]) != set()

    ui.press(panel.gallery.buttons["Partners"][1])
    ui.settle()
    assert overlay.tile_at(ui.viewer.scene.camera.center[-2:]) == strongest[1]
    assert overlay.dependency.tile == TILE
    ui.hover(ui.canvas.rect().center())
    assert f"adds {effects[strongest[1]]:+.3g} to" in ui.viewer.canvas.overlays.text.text


def test_the_picked_tiles_outline_is_as_wide_on_the_screen_at_any_zoom(ui, click):
    _, overlay = click()
    on_edge = overlay.coords[TILE, ::-1] + (overlay.size / 2, 0)
    for zoom in (0.5, 20):
        centre = tuple(overlay.slide.data_to_world(on_edge))
        ui.viewer.scene.camera.update({"center": centre, "zoom": zoom})
        ui.settle()
        picture = ui.viewer.screenshot(flash=False)
        middle = picture.shape[1] // 2
        across = picture[len(picture) // 2, middle - 25 : middle + 25, :3]
        assert 3 <= (across == (0, 230, 118)).all(1).sum() <= 5


@pytest.mark.parametrize(
    ("wiring", "remark"), [({"strength": 1e-3}, NO_PART), ({"sharpness": 0}, SAME_FOR_ALL)]
)
def test_where_there_is_no_partner_the_dock_says_so_and_draws_only_the_tile(click, wiring, remark):
    panel, overlay = click(**wiring)
    assert (panel.remark.isVisible(), panel.remark.text()) == (True, remark)
    assert "its own" in panel.sentence.text()
    assert not any(layer.visible for layer in overlay.layers.values())
    assert (overlay.marks.layer.visible, len(overlay.marks.layer.data)) == (True, 1)
    assert not panel.gallery.buttons["Partners"][0].isVisible()
    panel.controls.threshold.setValue(50)
    assert np.isnan(overlay.layers["Dependency"].data).all()


def test_the_maps_are_prepared_once_and_not_by_the_windows_thread(click, monkeypatch):
    threads, prepare = [], jm.Model.dependencies

    def noting(model, bag):
        threads.append(threading.current_thread())
        return prepare(model, bag)

    monkeypatch.setattr(jm.Model, "dependencies", noting)
    click()
    assert [thread is threading.main_thread() for thread in threads] == [False]


def test_a_tip_is_for_its_own_slide(ui, run):
    ui.open(LESION_SLIDE)
    panel = ui.dock("Analyse").panel
    panel.invite("Click the lesion.")
    ui.analyse(run.model_path)
    assert panel.sentence.text() == "Click the lesion."
    ui.open(NORMAL_SLIDE)
    ui.analyse(run.model_path)
    assert panel.sentence.text().startswith("Click a tile")
