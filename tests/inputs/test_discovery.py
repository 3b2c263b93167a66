import os
import shutil

import h5py
import numpy as np
import pytest
from PIL import Image
from support import grid, tissue, write_bag, write_tiff

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.inputs.discovery import take_inventory

FEATURES = np.random.default_rng(0).normal(size=(6, 8))


def picture(path, size=(512, 300)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, "pink").save(path)


def used(*inputs):
    """The files that stand for slides. Whatever else is there must be accounted for."""
    inventory = take_inventory(inputs)
    listed = {*inventory.files(), *inventory.passed_over}
    everything = [path for root in inputs for path in root.rglob("*") if not path.is_dir()]
    assert [path for path in everything if listed.isdisjoint([path, *path.parents])] == []
    assert all(inventory.passed_over.values())
    return sorted(source.path.relative_to(inputs[0]).as_posix() for source in inventory.sources)


def test_stamps_thumbnails_are_not_slides(tmp_path):
    for name in ("a", "b"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["feats"], file["coords"] = FEATURES, grid(6) * 128.0
            file.attrs.update(unit="um", tile_size_um=128.0)
    for name in ("a", "b", "without_tissue"):
        picture(tmp_path / f"{name}.jpg")
    assert used(tmp_path) == ["a.h5", "b.h5"]


def test_a_picture_is_a_thumbnail_only_if_the_tiles_lie_beyond_it(tmp_path):
    write_bag(tmp_path / "whole.h5", FEATURES, size=100)
    write_bag(tmp_path / "thumbnail.h5", FEATURES, size=1000)
    for name in ("whole", "thumbnail"):
        picture(tmp_path / f"{name}.png")
    assert used(tmp_path) == ["thumbnail.h5", "whole.png"]


def test_previews_masks_and_originals_that_were_converted_are_not_slides(tmp_path):
    write_tiff(tmp_path / "a.tif", tissue())
    for name in ("a.jpg", "a_thumb.png", "a-mask.tif", "thumbnails/a.jpg", "thumbnails/gone.jpg"):
        picture(tmp_path / name, (64, 48))
    picture(tmp_path / "b_mask.png")
    for name in ("a.vsi", "notes.txt", ".DS_Store"):
        (tmp_path / name).write_text("x")
    assert used(tmp_path) == ["a.tif", "b_mask.png"]
    assert take_inventory([tmp_path / "a.tif", tmp_path / "a_thumb.png"]).passed_over == {}


def test_a_scan_that_is_called_macro_is_a_slide(tmp_path):
    for name in ("a.tif", "a_macro.tif"):
        write_tiff(tmp_path / name, tissue())
    for name in ("b.h5", "b_macro.h5"):
        write_bag(tmp_path / name, FEATURES)
    for name in ("a-macro.jpg", "a_overview.tif"):
        picture(tmp_path / name, (8, 6))
    assert used(tmp_path) == ["a.tif", "a_macro.tif", "b.h5", "b_macro.h5"]


def test_pictures_in_a_folder_called_patches_are_inputs_and_their_masks_are_not(tmp_path):
    for name in ("patches/a.png", "patches/b.png", "masks/a.png", "other/b.png"):
        picture(tmp_path / name)
    assert used(tmp_path) == ["other/b.png", "patches/a.png", "patches/b.png"]


def test_our_own_outputs_are_not_inputs(run, tmp_path):
    for number, name in enumerate(("normal/1.tif", "tumour/1.tif", "tumour/2.tif")):
        write_tiff(tmp_path / name, tissue(448, 224, number))
    jm.extract(tmp_path, tmp_path / "features", cache=tmp_path / "cache")
    jm.predict(run, tmp_path, tmp_path / "p.csv", maps=tmp_path / "maps")
    for table in (tmp_path / "maps").rglob("*.csv"):
        table.unlink()
    (tmp_path / "tumour" / "2.tif").unlink()
    shutil.copytree(run.folder, tmp_path / "run")
    assert used(tmp_path) == ["normal/1.tif", "tumour/1.tif"]
    assert used(tmp_path / "features") == ["2.h5", "normal/1.h5", "tumour/1.h5"]


def test_namesakes_are_paired_with_their_own_features(tmp_path):
    for name in ("a", "b"):
        write_tiff(tmp_path / "slides" / name / "1.tif", tissue(224, 224))
        write_bag(tmp_path / "features" / name / "1.h5", FEATURES)
    sources = take_inventory([tmp_path / "slides", tmp_path / "features"]).sources
    assert [(s.slide_id, s.features.parent.name) for s in sources] == [("a/1", "a"), ("b/1", "b")]


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_what_cannot_be_read_gets_a_row_with_the_cause(run, tmp_path):
    write_tiff(tmp_path / "no suffix", tissue(448, 224))
    (tmp_path / "dead.svs").symlink_to(tmp_path / "unmounted" / "dead.svs")
    (tmp_path / "closed.isyntax").write_text("x")
    table = jm.predict(run, tmp_path).set_index("slide_id")
    assert table["status"].to_dict() == {"closed": "failed", "dead": "failed", "no suffix": "ok"}
    assert "link to something that is gone" in table["note"]["dead"]
    assert "Convert it" in table["note"]["closed"]


def test_a_thumbnail_does_not_rename_a_dicom_slide(data, tmp_path):
    shutil.copytree(data / "slides" / "CMU-1-dicom", tmp_path / "case 7")
    picture(tmp_path / "case 7" / "thumbnail.jpg")
    assert used(tmp_path) == ["case 7"]
