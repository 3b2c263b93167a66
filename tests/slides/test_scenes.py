import json

import numpy as np
import pytest
import shapely
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import (
    LESION_SLIDE,
    NORMAL_SLIDE,
    feature_cohort,
    glass,
    read_csv,
    tissue,
    write_bag,
    write_tiff,
)

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.gui.reader import slide_layer
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.slides.arrays import array_levels
from napari_jigsaw_mil.slides.mosaic import SceneImage, lay_out
from napari_jigsaw_mil.slides.slide import Slide

FIRST, SECOND, LABEL = tissue(672, 448, 1), tissue(896, 672, 2), tissue(300, 200, 3)
TILED = {"tile": (256, 256)}


def reduced(image, factor):
    return np.asarray(Image.fromarray(image).reduce(factor))


def write_ome(path, *images, **options):
    """Each image is (name, pixels, microns per pixel or None)."""
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for name, pixels, mpp in images:
            scale = {"PhysicalSizeX": mpp, "PhysicalSizeY": mpp} if mpp else {}
            tiff.write(pixels, **TILED, metadata={"Name": name, **scale}, **options)
    return path


def write_zarr(path, *images):
    root = zarr.open_group(path, mode="w", zarr_format=2)
    root.attrs["bioformats2raw.layout"] = 3
    root.create_group("OME")
    for number, (name, pixels, mpp) in enumerate(images):
        unit = {"unit": "micrometer"} if mpp else {}
        axes = [{"name": "c"}, *({"name": axis, **unit} for axis in "yx")]
        group = root.create_group(str(number))
        group.create_array("0", data=pixels.transpose(2, 0, 1), chunks=(3, 256, 256))
        scale = [{"type": "scale", "scale": [1, mpp or 1, mpp or 1]}]
        datasets = [{"path": "0", "coordinateTransformations": scale}]
        group.attrs["multiscales"] = [{"name": name, "axes": axes, "datasets": datasets}]
    return path


def scenes_of(path):
    with jm.open_slide(path, for_display=True) as slide:
        return [slide.read(*box) for box in slide.boxes]


def assert_scenes(path, *expected):
    found = scenes_of(path)
    assert [image.shape for image in found] == [image.shape for image in expected]
    assert all(map(np.array_equal, found, expected))


@pytest.mark.parametrize(("name", "write"), [("a.ome.tif", write_ome), ("a.zarr", write_zarr)])
@pytest.mark.parametrize(
    "picture",
    [
        ("label image", LABEL, 0.5),
        ("a.vsi - overview", tissue(1200, 900, 4), 0.5),
        ("a.czi #3", LABEL, None),
        ("a.czi #3", tissue(1200, 900, 4), 6.5),
        ("a.czi #3", reduced(SECOND, 2), 0.5),
    ],
    ids=["label", "overview", "unscaled", "coarse", "copy"],
)
def test_every_scene_is_read_and_no_other_picture(tmp_path, name, write, picture):
    path = write(tmp_path / name, ("a.czi #1", FIRST, 0.5), ("a.czi #2", SECOND, 0.5), picture)
    assert_scenes(path, FIRST, SECOND)


def test_a_word_in_the_files_name_makes_no_scene_a_label(tmp_path):
    names = ("label 7.czi #1", "label 7.czi macrophages", "label image")
    images = zip(names, (FIRST, SECOND, LABEL), [0.5] * 3, strict=True)
    assert_scenes(write_ome(tmp_path / "a.ome.tif", *images), FIRST, SECOND)


@pytest.mark.parametrize("other", [tissue(896, 672, 5), tissue(448, 336, 5)], ids=["same", "half"])
def test_pages_of_other_tissue_are_scenes_whatever_their_size(tmp_path, other):
    path = write_tiff(tmp_path / "a.tif", SECOND)
    write_tiff(path, other, append=True)
    write_tiff(path, LABEL, append=True, tile=None)
    assert_scenes(path, SECOND, other)


@pytest.mark.parametrize("marked", [0, 1])
def test_each_scene_of_a_plain_tiff_keeps_its_own_levels(tmp_path, marked):
    images = SECOND, tissue(896, 672, 5)
    for image in images:
        write_tiff(tmp_path / "a.tif", image, append=True)
        write_tiff(tmp_path / "a.tif", reduced(image, 4), None, append=True, subfiletype=marked)
    with jm.open_slide(tmp_path / "a.tif") as slide:
        for (x, y, *_), image in zip(slide.boxes, images, strict=True):
            assert np.array_equal(slide.read(x, y, 224, 168, 4), reduced(image, 4))


@pytest.mark.parametrize("mpp", [0.25, 0.5])
def test_a_coarser_scene_is_brought_to_the_scale_of_the_finer(tmp_path, mpp):
    path = write_ome(tmp_path / "a.ome.tif", ("coarse", FIRST, 2 * mpp), ("fine", SECOND, mpp))
    with jm.open_slide(path) as slide:
        assert slide.mpp == mpp
        assert [box[2:] for box in slide.boxes] == [(1344, 896), (896, 672)]
        assert np.array_equal(slide.read(0, 0, 672, 448, 2), FIRST)


def test_leica_scenes_of_unlike_scales_are_all_read(tmp_path):
    def image(ifd, pixels, nm, offset):
        height, width = pixels.shape[:2]
        size = f'sizeX="{width}" sizeY="{height}"'
        return (
            f'<image name="image_{ifd}"><creationDate>2020</creationDate><device/>'
            f'<pixels {size}><dimension {size} r="0" ifd="{ifd}"/></pixels>'
            f'<view sizeX="{width * nm}" sizeY="{height * nm}" offsetX="{offset}" offsetY="0"/>'
            f"<scanSettings><objectiveSettings><objective>{10_000 // nm}</objective>"
            "</objectiveSettings><illuminationSettings><illuminationSource>brightfield"
            "</illuminationSource></illuminationSettings></scanSettings></image>"
        )

    stored = [(LABEL, 9000, 0), (FIRST, 500, 1000), (SECOND, 250, 900_000)]
    xml = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        '<collection sizeX="2700000" sizeY="1800000">'
        f"{''.join(image(n, *each) for n, each in enumerate(stored))}</collection></scn>"
    )
    for pixels, nm, _ in stored:
        write_tiff(tmp_path / "a.scn", pixels, nm / 1000, append=True, description=xml)
    with jm.open_slide(tmp_path / "a.scn") as slide:
        assert [scene.name for scene in slide.scenes] == ["image_1", "image_2"]
        assert np.array_equal(slide.read(*slide.boxes[1]), SECOND)


@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), min_size=2, max_size=7),
    st.integers(-60, 60),
    st.integers(-60, 60),
)
def test_scenes_lie_apart_and_read_as_they_do_alone(sizes, x, y):
    images = [SECOND[n : n + height, :width] for n, (width, height) in enumerate(sizes)]
    alone = [Slide("", array_levels("", [image], "YXS")) for image in images]
    slide = lay_out("a", [SceneImage("", each, (0.5, 0.5)) for each in alone])
    boxes = [shapely.box(a, b, a + width, b + height) for a, b, width, height in slide.boxes]
    assert min(a.distance(b) for n, a in enumerate(boxes) for b in boxes[:n]) * 0.5 >= 896
    for (left, top, *_), each in zip(slide.boxes, alone, strict=True):
        assert np.array_equal(slide.read(left + x, top + y, 99, 99), each.read(x, y, 99, 99))


@pytest.fixture(scope="module")
def two_scenes(tmp_path_factory):
    """A larger scene that is normal, and a smaller one with a lesion."""
    normal = np.hstack([image := tifffile.imread(NORMAL_SLIDE), glass(224, len(image))])
    images = ("left", normal, 0.5), ("=right", tifffile.imread(LESION_SLIDE), 0.5)
    return write_ome(tmp_path_factory.mktemp("scenes") / "two.ome.tif", *images)


def shapes_in(path):
    return [shapely.geometry.shape(f["geometry"]) for f in json.loads(path.read_text())["features"]]


def test_a_lesion_in_the_smaller_scene_is_found_shown_and_exported(run, two_scenes, tmp_path):
    analysis, alone = jm.analyse(run, two_scenes), jm.analyse(run, LESION_SLIDE)
    assert analysis.prediction.label == "lesion"
    analysis.save_maps(tmp_path)
    assert set(tmp_path.iterdir()) == set(analysis.map_files(tmp_path).values())
    table = read_csv(tmp_path / "two.tiles.csv").query("scene == 2")
    assert set(table["scene_name"]) == {"'=right"}
    assert table[["scene_x", "scene_y"]].to_numpy().tolist() == alone.bag.coords.tolist()
    corners = [list(tile.bounds[:2]) for tile in shapes_in(tmp_path / "two.scene2.geojson")]
    assert corners == alone.bag.coords.tolist()
    lesion = read_csv(LESION_SLIDE.with_name("labels.csv")).query("label == 'lesion'").iloc[0]
    centre = shapely.Point(float(lesion["lesion_x"]), float(lesion["lesion_y"]))
    assert shapely.intersects(shapes_in(tmp_path / "two.scene2.regions.geojson"), centre).any()
    x, y, own_x, own_y = table[["x", "y", "scene_x", "scene_y"]].iloc[0]
    shown = slide_layer(Source("two", two_scenes))[0][0][y : y + 99, x : x + 99]
    assert np.array_equal(shown, tifffile.imread(LESION_SLIDE)[own_y:, own_x:][:99, :99])


def annotate(path, box, name="Tumor"):
    properties = {"classification": {"name": name}}
    feature = {"geometry": shapely.box(*box).__geo_interface__, "properties": properties}
    path.write_text(json.dumps([feature]))
    return path


def test_annotations_are_measured_from_their_scene(run, two_scenes, tmp_path):
    box = (448, 448, 896, 896)
    annotate(tmp_path / "two.scene2.geojson", box)
    tiles = jm.analyse(run, two_scenes, regions=tmp_path).tiles()
    expected = [[2, x, y] for y in (448, 672) for x in (448, 672)]
    assert tiles[["scene", "scene_x", "scene_y"]].to_numpy().tolist() == expected
    annotate(tmp_path / "two.scene2.geojson", box, "Ignore*")
    assert len(jm.analyse(run, two_scenes, regions=tmp_path).bag) == (
        len(jm.analyse(run, two_scenes).bag) - 4
    )
    with pytest.raises(jm.JigsawError, match=r"which.*two\.scene1\.geojson for 'left'"):
        jm.analyse(run, two_scenes, regions=annotate(tmp_path / "two.geojson", box))


def test_a_feature_file_keeps_its_scenes(two_scenes, tmp_path):
    jm.extract(two_scenes, tmp_path)
    with jm.open_slide(two_scenes) as slide:
        assert jm.read_features(tmp_path / "two.h5").provenance.scenes == slide.scenes


def test_the_space_between_scenes_is_never_tiled(tmp_path):
    path = write_ome(tmp_path / "a.ome.tif", ("a", FIRST, 0.46), ("b", FIRST[::-1], 0.46))
    jm.extract(path, tmp_path / "out", tissue="all")
    coords = jm.read_features(tmp_path / "out" / "a.h5").coords
    assert len(coords) == 12
    assert np.array_equal(coords[6:] - coords[6], coords[:6])


def test_another_tools_tiles_are_put_on_the_first_scene(tmp_path):
    run = jm.train(feature_cohort(tmp_path / "bags", (4, 4)), tmp_path / "run", folds=2, epochs=1)
    folder = tmp_path / "in"
    write_bag(folder / "a.h5", np.ones((4, 16)), size=200)
    write_ome(folder / "a.ome.tif", ("coarse", FIRST, 0.5), ("fine", SECOND, 0.25))
    jm.predict(run, folder, maps=tmp_path / "maps")
    table = read_csv(tmp_path / "maps" / "a.tiles.csv")
    assert table[["x", "size", "scene", "scene_x"]].iloc[1].tolist() == [400, 400, 1, 200]
