import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import LESION_SLIDE, damage_tiles, tissue, write_tiff

from napari_jigsaw_mil import JigsawError, open_slide
from napari_jigsaw_mil.errors import DamagedRegionError
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.slides import arrays

IMAGE = tissue(1024, 768)
HALF = np.asarray(Image.fromarray(IMAGE).reduce(2))


def pages(path):
    write_tiff(path, IMAGE)
    write_tiff(path, HALF, 1.0, append=True, subfiletype=1)


def sub_ifds(path):
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        tiff.write(IMAGE, tile=(256, 256), subifds=1)
        tiff.write(HALF, tile=(256, 256), subfiletype=1)


def ome_zarr(path, version):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for name, level in (("s0", IMAGE), ("s1", HALF)):
        group.create_array(name, data=level.transpose(2, 0, 1)[None], chunks=(1, 3, 256, 256))
    axes = [{"name": "t"}, {"name": "c"}, *({"name": axis, "unit": "nanometer"} for axis in "yx")]
    datasets = [
        {
            "path": f"s{n}",
            "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 500 << n, 500 << n]}],
        }
        for n in (0, 1)
    ]
    pyramid = {"multiscales": [{"axes": axes, "datasets": datasets}]}
    group.attrs.update(pyramid if version == 2 else {"ome": pyramid})


def philips(path):
    xml = """<?xml version="1.0"?><DataObject ObjectType="DPUfsImport">
    <Attribute Name="PIM_DP_SCANNED_IMAGES"><Array><DataObject ObjectType="DPScannedImage">
    <Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>
    <Attribute Name="DICOM_PIXEL_SPACING">"0.0005" "0.0005"</Attribute>
    <Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>
    <DataObject ObjectType="PixelDataRepresentation">
    <Attribute Name="DICOM_PIXEL_SPACING">"0.0005" "0.0005"</Attribute>
    </DataObject></Array></Attribute></DataObject></Array></Attribute></DataObject>"""
    write_tiff(path, IMAGE, None, description=xml, software="Philips DP v1.0")


WRITERS = {
    "pages.tiff": (pages, 2),
    "UPPER.TIF": (pages, 2),
    "sub.btf": (sub_ifds, 2),
    "a.ome.tiff": (sub_ifds, 2),
    "a.SVS": (lambda p: write_tiff(p, IMAGE, description="Aperio Image Library\nx|MPP = 0.5"), 1),
    "philips.tiff": (philips, 1),
    "strips.tif": (lambda p: write_tiff(p, IMAGE, tile=None, compression="lzw"), 1),
    "planes.tif": (
        lambda p: write_tiff(
            p, IMAGE.transpose(2, 0, 1), planarconfig="separate", photometric="rgb"
        ),
        1,
    ),
    "deep.tif": (lambda p: write_tiff(p, IMAGE.astype(np.uint16) * 257), 1),
    "twelve-bit.tif": (lambda p: write_tiff(p, IMAGE.astype(np.uint16) * 16), 1),
    "old.ome.zarr": (lambda p: ome_zarr(p, 2), 2),
    "new.zarr": (lambda p: ome_zarr(p, 3), 2),
    "a.jp2": (lambda p: import_cleanly("glymur").Jp2k(p, data=IMAGE), 5),
    "a.PNG": (lambda p: Image.fromarray(IMAGE).save(p, "PNG"), 1),
    "a (é) [1].bmp": (lambda p: Image.fromarray(IMAGE).save(p), 1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_container_gives_the_same_pixels(tmp_path, name):
    write, levels = WRITERS[name]
    write(tmp_path / name)
    with open_slide(tmp_path / name) as slide:
        assert (slide.size, len(slide.levels)) == ((1024, 768), levels)
        assert np.array_equal(slide.read(300, 200, 224, 224), IMAGE[200:424, 300:524])
        assert (
            np.abs(slide.read(512, 256, 200, 200, 2).astype(int) - HALF[128:328, 256:456]).mean()
            < 6
        )
        over_the_edge = slide.read(1000, 700, 100, 100)
        assert np.array_equal(over_the_edge[:68, :24], IMAGE[700:, 1000:])
        assert (over_the_edge[68:] == 255).all()
        assert (slide.read(5000, -500, 32, 32) == np.full((32, 32, 3), 255)).all()
        if "zarr" in name or "philips" in name:
            assert slide.mpp == pytest.approx(0.5)


def test_transparency_is_white_and_grey_is_rgb(tmp_path):
    alpha = np.full(IMAGE.shape[:2], 255, np.uint8)
    alpha[:100] = 0
    Image.fromarray(np.dstack([IMAGE * (alpha[..., None] > 0), alpha])).save(tmp_path / "a.png")
    pixels = open_slide(tmp_path / "a.png").read(0, 0, 200, 200)
    assert (pixels[:100] == 255).all()
    assert np.array_equal(pixels[100:], IMAGE[100:200, :200])
    with open_slide(write_tiff(tmp_path / "grey.tif", IMAGE[..., 1])) as slide:
        assert np.array_equal(slide.read(0, 0, 50, 50), IMAGE[:50, :50, [1, 1, 1]])


@pytest.mark.parametrize("tile", [(512, 512), None])
def test_a_large_single_level_tiff_is_not_loaded_whole(tmp_path, tile):
    image = np.broadcast_to(np.uint8(200), (10_000, 10_000, 3))
    path = write_tiff(
        tmp_path / "a.tif", image, tile=tile, compression="zlib", compressionargs={"level": 1}
    )
    import_cleanly("tiatoolbox.wsicore.wsireader")
    tracemalloc.start()
    with open_slide(path) as slide:
        assert (slide.read(9000, 9000, 224, 224) == 200).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.size / 4


def test_a_flat_image_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_FLAT_PIXELS", 1000)
    Image.fromarray(IMAGE).save(tmp_path / "a.png")
    with pytest.raises(JigsawError, match=r"limit.*pyramidal"):
        open_slide(tmp_path / "a.png")


@pytest.mark.parametrize(
    "name", ["a.svs", "a.tif", "a.png", "a.ndpi", "a.dcm", "a.jp2", "a.czi", "a"]
)
def test_rubbish_gets_one_line_that_names_the_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"not a slide")
    with pytest.raises(JigsawError, match=rf"^{name} (cannot be read|is not in a format)"):
        open_slide(tmp_path / name)


def test_a_truncated_slide_is_refused(tmp_path):
    path = write_tiff(tmp_path / "a.tif", IMAGE)
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(JigsawError, match="cut short"):
        open_slide(path)


def test_many_channels_are_not_brightfield(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.ome.tif", np.ones((5, 64, 64), np.uint16), metadata={"axes": "CYX"}
    )
    with pytest.raises(JigsawError, match="not a brightfield"):
        open_slide(tmp_path / "a.ome.tif")


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_a_sound_tile_reads_after_a_damaged_one(tmp_path, compression):
    path = write_tiff(tmp_path / "a.tif", IMAGE, compression=compression)
    damage_tiles(path, [0])
    with open_slide(path) as slide:
        with pytest.raises(DamagedRegionError):
            slide.read(0, 0, 100, 100)
        assert (
            np.abs(slide.read(512, 512, 100, 100).astype(int) - IMAGE[512:612, 512:612]).mean() < 4
        )


@given(st.integers(-300, 1800), st.integers(-300, 1400), st.integers(1, 600), st.integers(1, 600))
def test_direct_jpeg_reading_equals_tifffile(x, y, width, height):
    whole = np.pad(
        tifffile.imread(LESION_SLIDE), ((700, 700), (700, 700), (0, 0)), constant_values=255
    )
    with open_slide(LESION_SLIDE) as slide:
        assert np.array_equal(
            slide.read(x, y, width, height), whole[700 + y :, 700 + x :][:height, :width]
        )


REAL = [
    "CMU-1-Small-Region.svs",
    "CMU-1-dicom",
    "tcga-cr-7395-01a-01-ts1.svs",
    "XYC-tiled.jp2",
    "13917.tiff",
]


@pytest.mark.parametrize("name", REAL)
def test_threads_read_the_same_pixels_as_one(data, name):
    corners = np.random.default_rng(0).integers(0, 450 if "XYC" in name else 2000, (24, 2)).tolist()
    with open_slide(data / "slides" / name) as slide, ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda xy: slide.read(*xy, 128, 128), corners))
    with open_slide(data / "slides" / name) as slide:
        assert np.array_equal(together, [slide.read(*xy, 128, 128) for xy in corners])


def test_a_real_svs_reads_as_tiatoolbox_reads_it(data, tmp_path):
    path = data / "slides" / "CMU-1-Small-Region.svs"
    reference = import_cleanly("tiatoolbox.wsicore.wsireader").WSIReader.open(path)
    with open_slide(shutil.copy(path, tmp_path / "A.SVS")) as slide:
        assert slide.mpp == reference.info.mpp[0]
        assert np.array_equal(
            slide.read(900, 1000, 500, 400), reference.read_rect((900, 1000), (500, 400))
        )
