import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import zarr
from support import grid, write_bag

from napari_jigsaw_mil import JigsawError, read_features
from napari_jigsaw_mil.inputs.discovery import discover

FEATURES = np.random.default_rng(0).normal(size=(6, 8)).astype(np.float32)
CORNERS = grid(6) * 512 + (1024, 2048)


def trident(folder):
    path = write_bag(folder / "features_uni_v1" / "a.h5", FEATURES, CORNERS, 512)
    with h5py.File(path, "a") as file:
        file["coords"].attrs.update(patch_size=256, target_magnification=20)
    return path


def clam(folder):
    (folder / "patches").mkdir()
    with h5py.File(folder / "patches" / "a.h5", "w") as file:
        file.create_dataset("coords", data=CORNERS).attrs.update(
            patch_size=256, downsample=(2.0, 2.0)
        )
    (folder / "pt_files").mkdir()
    torch.save(torch.tensor(FEATURES), folder / "pt_files" / "a.pt")
    return write_bag(folder / "h5_files" / "a.h5", FEATURES, CORNERS, None)


def stamp(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["feats"], file["coords"] = FEATURES, CORNERS[:] * 0.25
        file.attrs.update(unit="um", tile_size_um=128.0, extractor="uni", feat_type="tile")
    return folder / "a.h5"


def slideflow(folder):
    torch.save(torch.tensor(FEATURES), folder / "a.pt")
    np.savez(folder / "a.index.npz", CORNERS + 256)
    (folder / "bags_config.json").write_text(json.dumps({"tile_px": 256, "tile_um": 128}))
    return folder / "a.pt"


def toolbox(folder):
    group = zarr.open_group(folder / "a.zarr", mode="w")
    group["features"] = FEATURES
    group["coordinates"] = np.hstack([CORNERS // 2, CORNERS // 2 + 256])
    return folder / "a.zarr"


@pytest.mark.parametrize("write", [trident, clam, stamp, slideflow, toolbox])
def test_each_tools_tiles_land_on_the_same_pixels(tmp_path, write):
    path = write(tmp_path)
    assert [source.features for source in discover(tmp_path)] == [path]
    bag = read_features(path).on_slide(0.25, None, 0.5)
    assert np.array_equal(bag.features, FEATURES)
    assert (bag.coords.tolist(), bag.tile_size) == (CORNERS.tolist(), 512)
    assert bag.cells[:, :0:-1].tolist() == grid(6).tolist()


def test_what_a_map_needs_is_asked_for_by_name(tmp_path):
    for path, flag in (
        (stamp(tmp_path), "--slide-mpp"),
        (toolbox(tmp_path), "--features-mpp"),
        (write_bag(tmp_path / "b.h5", FEATURES, size=None), "--tile-size"),
    ):
        with pytest.raises(JigsawError, match=flag):
            read_features(path).on_slide(None, None, None)


def test_real_feature_files(data):
    bags = {
        path.parent.name + path.suffix: read_features(path)
        for path in (data / "features").glob("*/*.*")
    }
    assert np.array_equal(bags["clam.h5"].features, bags["clam.pt"].features)
    assert bags["stamp1.h5"].on_slide(0.5, None, None).coords[0].tolist() == [0, 8192]
    assert bags["stamp2.h5"].on_slide(0.25, None, None).tile_size == 896
    assert len(np.unique(bags["stamp2.h5"].cells, axis=0)) == 606
    with pytest.raises(JigsawError, match="positions only"):
        read_features(next((data / "features" / "clam" / "patches").iterdir()))


@pytest.mark.parametrize(
    ("features", "coords", "message"),
    [
        (np.where(FEATURES > 1, np.nan, FEATURES), CORNERS, "NaN"),
        (FEATURES[0], CORNERS, "not one row per tile"),
        (FEATURES, CORNERS[:4], "6 tiles but positions"),
        (FEATURES[:0], CORNERS[:0], "no tiles"),
    ],
)
def test_unusable_features_are_refused(tmp_path, features, coords, message):
    with pytest.raises(JigsawError, match=message):
        read_features(write_bag(tmp_path / "a.h5", features, coords))


def test_a_truncated_file_is_refused(tmp_path):
    path = write_bag(tmp_path / "a.h5", FEATURES)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(JigsawError, match=r"a\.h5 is damaged"):
        read_features(path)


def test_a_pickle_is_never_run(tmp_path):
    class LeavesAMark:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "a.pt").write_bytes(pickle.dumps(LeavesAMark(), protocol=2))
    with pytest.raises(JigsawError, match="not a plain tensor"):
        read_features(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


def test_links_to_other_files_are_not_followed(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["features"] = h5py.ExternalLink(
            str(write_bag(tmp_path / "b.h5", FEATURES)), "features"
        )
    with pytest.raises(JigsawError, match="other files"):
        read_features(tmp_path / "a.h5")
