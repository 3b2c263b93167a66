import shutil

import h5py
import numpy as np
import pytest
from PIL import Image
from support import LESION_SLIDE, cosines, damage_tiles, glass, tissue, write_tiff

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.progress import Step


@pytest.fixture
def extract(tmp_path):
    """Extract into a new folder, with the test's own cache. Returns the table and the folder."""
    folders = (tmp_path / f"out{number}" for number in range(99))

    def call(inputs, **options):
        out = next(folders)
        return jm.extract(inputs, out, cache=tmp_path / "cache", **options), out

    return call


def test_the_file_is_laid_out_for_other_tools(extract):
    table, out = extract(LESION_SLIDE)
    with h5py.File(out / "synthetic_53.h5") as file:
        assert file["features"].shape == (table["n_tiles"][0], 512)
        assert file["coords"].attrs["patch_size_level0"] == 224
        assert not (file["coords"][:] % 224).any()
        assert file.attrs["jigsaw_mil_format"] == 2


def test_torchmil_reads_our_features(extract, tmp_path):
    table, out = extract(LESION_SLIDE)
    (tmp_path / "t.csv").write_text("slide,label\nsynthetic_53,1\n")
    shutil.copytree(out, tmp_path / "features_resnet18")
    (tmp_path / "patches").mkdir()
    shutil.copy(out / "synthetic_53.h5", tmp_path / "patches" / "synthetic_53_patches.h5")
    dataset = import_cleanly("torchmil.datasets").TridentWSIDataset(
        f"{tmp_path}/",
        str(tmp_path / "t.csv"),
        "resnet18",
        bag_keys=["X", "Y", "coords"],
        patch_size=224,
        wsi_name_col="slide",
        wsi_label_col="label",
    )
    assert dataset[0]["X"].shape == (table["n_tiles"][0], 512)


def test_the_cache_is_used_only_when_all_matches(extract, tmp_path, encoded):
    path = write_tiff(tmp_path / "a.tif", tissue(), None)
    base = {"slide_mpp": 0.5}
    extract(path, **base)
    assert encoded() == 12
    extract(shutil.copy(path, tmp_path / "renamed.tif"), **base)
    assert encoded() == 0
    for change in (
        {"slide_mpp": 0.4},
        {"mpp": 1},
        {"tile_px": 128},
        {"overlap": 0.25},
        {"stain": "reinhard"},
        {"encoder": "sc-cnn"},
    ):
        extract(path, **base | change)
        assert encoded() > 0, change


def test_a_slide_replaced_under_its_name_is_encoded_again(tmp_path):
    def features(seed):
        jm.extract(write_tiff(tmp_path / "a.tif", tissue(seed=seed)), tmp_path / "out")
        return jm.read_features(tmp_path / "out" / "a.h5").features

    assert not np.allclose(features(0), features(1))


def test_other_files_are_not_overwritten(tmp_path):
    (tmp_path / "synthetic_53.h5").write_text("mine")
    assert "--overwrite" in jm.extract(LESION_SLIDE, tmp_path)["note"][0]
    assert (tmp_path / "synthetic_53.h5").read_text() == "mine"
    assert jm.extract(LESION_SLIDE, tmp_path, overwrite=True)["status"][0] == "ok"
    assert jm.extract(LESION_SLIDE, tmp_path)["status"][0] == "ok"
    assert jm.extract(LESION_SLIDE, tmp_path, tile_px=128)["status"][0] == "failed"


def test_a_cancelled_slide_keeps_its_tiles(extract, encoded):
    progress = jm.Progress(
        lambda event: isinstance(event, Step) and event.done >= 12 and progress.cancel()
    )
    with pytest.raises(jm.Cancelled):
        extract(LESION_SLIDE, progress=progress)
    encoded()
    table, resumed = extract(LESION_SLIDE)
    assert 0 < encoded() <= table["n_tiles"][0] - 12
    jm.extract(LESION_SLIDE, resumed / "whole")
    a, b = (jm.read_features(folder / "synthetic_53.h5") for folder in (resumed, resumed / "whole"))
    np.testing.assert_allclose(a.features, b.features, atol=1e-5)


def test_a_damaged_cache_file_is_made_again(extract, tmp_path, encoded):
    count = extract(LESION_SLIDE)[0]["n_tiles"][0]
    cached = next((tmp_path / "cache" / "features").iterdir())
    cached.write_bytes(cached.read_bytes()[:5000])
    assert extract(LESION_SLIDE)[0]["status"][0] == "ok"
    assert encoded() == 2 * count


def test_one_bad_slide_does_not_end_a_batch(cli, tmp_path):
    folder = tmp_path / "slides (é) [1]"
    for name in ("a/x.tif", "b/x.tif"):
        write_tiff(folder / name, tissue())
    write_tiff(folder / "blank.tif", glass())
    write_tiff(folder / "unscaled.tif", tissue(), None)
    (folder / "broken.svs").write_text("no")
    (folder / "other.czi").write_text("no")
    status, text = cli("extract", folder, "--out", tmp_path / "out")
    assert status == 1
    assert sorted(
        p.relative_to(tmp_path / "out").as_posix() for p in (tmp_path / "out").rglob("*.*")
    ) == ["a/x.h5", "b/x.h5"]
    for line in (
        "blank: No tissue",
        "broken: broken.svs cannot be read",
        "other: other.czi",
        "--slide-mpp",
    ):
        assert line in text


def test_a_table_gives_each_slide_its_scale(extract, tmp_path):
    for name in "ab":
        write_tiff(tmp_path / "in" / f"{name}.tif", tissue(), None)
    (tmp_path / "t.csv").write_text("slide,mpp\na,0.25\nb,0.5\n")
    _, out = extract(tmp_path / "in", labels=tmp_path / "t.csv")
    bags = [jm.read_features(out / f"{name}.h5") for name in "ab"]
    assert [(bag.tile_size, bag.provenance.slide_mpp) for bag in bags] == [(448, 0.25), (224, 0.5)]


def test_tiles_can_be_centred_on_points(extract, tmp_path):
    Image.fromarray(tissue()).save(tmp_path / "a.png")
    (tmp_path / "t.csv").write_text("slide_id,x,y,type\na,100.4,50.6,x\na,300.5,40.5,y\n")
    _, out = extract(
        tmp_path / "a.png", points=tmp_path / "t.csv", native=True, tile_px=27, encoder="sc-cnn"
    )
    bag = jm.read_features(out / "a.h5")
    assert bag.coords.tolist() == [[287, 27], [87, 37]]
    assert np.array_equal(bag.features[1].reshape(27, 27, 3), tissue()[37:64, 87:114])


@pytest.mark.parametrize(
    ("damaged", "status", "note"),
    [([0], "ok", "damaged tiles were skipped"), (range(20), "failed", "Over 5%")],
)
def test_damaged_tiles_are_counted_up_to_a_share(extract, tmp_path, damaged, status, note):
    path = write_tiff(tmp_path / "a.tif", tissue(1792, 1344), compression="jpeg")
    damage_tiles(path, damaged)
    row = extract(path)[0].iloc[0]
    assert (row["status"], row["n_tiles"]) == (status, 44 if status == "ok" else 0)
    assert note in row["note"]


def test_real_containers_give_the_same_tiles_and_features(data, extract):
    names = ["CMU-1-Small-Region.svs", "CMU-1-dicom", "CMU-1-Small-Region.jpeg.tiff"]
    table, out = extract([data / "slides" / name for name in names], slide_mpp=0.499)
    first, *others = (jm.read_features(out / f"{name}.h5") for name in table["slide_id"])
    for bag in others:
        assert np.array_equal(bag.coords, first.coords)
        assert (
            np.median(cosines(bag.features, first.features)) > 0.97
        )  # The copies were compressed again.


def test_every_real_slide_works_or_says_why_not(data, extract):
    table = extract(data / "slides", mpp=4)[0].set_index("slide_id")
    assert set(table.index[table["status"] == "ok"]) == {
        "CMU-1-Small-Region",
        "CMU-1-dicom",
        "colon_biopsy_40x",
    }
    assert "not a brightfield" in table["note"]["test3-DAPI-2-(387)"]
    assert table["note"].str.contains("--slide-mpp").sum() == 6
    table = extract(data / "slides", mpp=4, slide_mpp=2)[0]
    statuses = table["status"][~table["slide_id"].str.startswith("XYC")]  # Those are test patterns.
    assert statuses.value_counts().to_dict() == {"ok": 7, "failed": 1}


def test_a_40x_scan_gives_the_features_of_tiatoolboxs_read(data):
    from napari_jigsaw_mil.encoders.encoder import load_encoder
    from napari_jigsaw_mil.encoders.weights import make_recipe
    from napari_jigsaw_mil.extraction.tiler import SlideTiler
    from napari_jigsaw_mil.inputs.discovery import discover
    from napari_jigsaw_mil.settings import Runtime, Tiling

    path, runtime = data / "slides" / "colon_biopsy_40x.tiff", Runtime(precision="fp32")
    reference = import_cleanly("tiatoolbox.wsicore.wsireader").OpenSlideWSIReader(path)
    encoder = load_encoder(make_recipe(Tiling(), runtime), runtime)
    with SlideTiler.of(discover(path)[0], runtime) as scan:
        lattice = scan.tissue(Tiling(), jm.Progress())[0]
        corners = scan.tiles(Tiling(), jm.Progress())[::50].tolist()
        pairs = np.array(
            [
                encoder(
                    [lattice.read(scan.slide, *xy), reference.read_rect(xy, (224, 224), 0.5, "mpp")]
                )
                for xy in corners
            ]
        )
    assert cosines(pairs[:, 0], pairs[:, 1]).mean() > 0.995
