"""No export of a dock replaces an input, even when the user has agreed to replace the file."""

import shutil

import pytest
import tifffile
from PIL import Image
from support import LESION_SLIDE


def refused(ui, dock, button, path, monkeypatch):
    before = path.read_bytes()
    monkeypatch.setattr("napari_jigsaw_mil.gui.parts.confirm", lambda *_: True)
    ui.save_to(monkeypatch, path)
    ui.press(button)
    ui.settle()
    return path.read_bytes() == before and f"{path} is an input" in dock.status.message.text()


@pytest.mark.parametrize("turned", [False, True], ids=["as in its file", "changed in napari"])
def test_another_readers_image_its_model_and_other_layers_are_safe(
    ui, run, tmp_path, monkeypatch, turned
):
    Image.fromarray(tifffile.imread(LESION_SLIDE)[400:900, 400:900]).save(tmp_path / "s.png")
    (tmp_path / "marks.csv").write_text("index,axis-0,axis-1\n0,1,2\n")
    (layer,) = ui.viewer.open(tmp_path / "s.png", plugin="napari", scale=(0.5, 0.5), units="um")
    ui.viewer.open(tmp_path / "marks.csv", plugin="napari")[0].units = "um"
    if turned:
        layer.data = layer.data[::-1]
    model = shutil.copy(run.model_path, tmp_path / "m.safetensors")
    dock = ui.analyse(model)
    ui.type(dock.form["model"], "")
    assert refused(ui, dock, dock.panel.export_maps, tmp_path / "s.png", monkeypatch)
    for path in (tmp_path / "s.png", tmp_path / "marks.csv", model):
        assert refused(ui, dock, dock.panel.export_csv, path, monkeypatch)


def test_reviews_never_replace_the_table_the_features_or_the_run(
    ui, bags_run, tmp_path, monkeypatch
):
    root = shutil.copytree(bags_run.folder.parent, tmp_path / "copy")
    (table := root / "t.csv").write_text("slide,label\na0,a\nb0,b\n")
    dock = ui.dock("Cohort")
    dock.form.assign({"folder": root / "in", "model": root / "run", "labels": table})
    ui.press(dock.run_button)
    ui.settle()
    dock.form.assign({"labels": ""})
    for path in (table, root / "in" / "a" / "a1.h5", root / "run" / "model.safetensors"):
        assert refused(ui, dock, dock.export_button, path, monkeypatch)
    dock.open_run(root / "run")
    ui.settle()
    assert refused(ui, dock, dock.export_button, root / "run" / "cv_predictions.csv", monkeypatch)
    ui.dock("Train").form.assign({"labels": table})
    assert refused(ui, ui.dock("Cohort"), dock.export_button, table, monkeypatch)


def test_the_inner_files_of_a_slide_are_safe_and_its_neighbours_are_not_held_back(
    ui, bags_run, tmp_path, monkeypatch
):
    root = shutil.copytree(bags_run.folder.parent / "in", tmp_path / "in")
    inner = [root / "m" / "Slidedat.ini", root / "z.ome.zarr" / "0" / "0.0"]
    for path in (*inner, root / "m.mrxs", root / "old.csv"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("kept")
    dock = ui.dock("Cohort")
    dock.form.assign({"folder": root, "model": bags_run.folder})
    ui.press(dock.run_button)
    ui.settle()
    for path in inner:
        assert refused(ui, dock, dock.export_button, path, monkeypatch)
    assert not refused(ui, dock, dock.export_button, root / "old.csv", monkeypatch)
    assert "slide_id" in (root / "old.csv").read_text()
