"""Every file gives the colours, orientation and places that an image viewer shows."""

import errno
import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps
from support import GLASS, damage_tiles, tissue, write_tiff

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.errors import DamagedRegionError
from napari_jigsaw_mil.gui.reader import slide_layer
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.slides.arrays import array_levels
from napari_jigsaw_mil.slides.slide import Level, Slide

IMAGE = tissue(384, 288)
DEEP = IMAGE.astype(np.uint16)
GREY = IMAGE[..., 1]
FULL, EMPTY = np.full_like(GREY, 255), np.zeros_like(GREY)
YCBCR = np.asarray(Image.fromarray(IMAGE).convert("YCbCr"))
APERIO = "Aperio Image Library v12\n384x288|MPP = 0.5"


def whole(path, **options):
    with jm.open_slide(path, **options) as slide:
        return slide.read(0, 0, *slide.size).astype(int)


def with_hot_pixel(image):
    image = image.copy()
    image[0, 0] = 60_000
    return image


STORED = {
    "hot pixel": (with_hot_pixel(DEEP << 4), {}),
    "12 bits, 16 of alpha": (np.dstack([DEEP << 4, FULL * np.uint16(257)]), {}),
    "11 bits, declared": (DEEP << 3, {"extratags": [(281, 3, 3, (2047,) * 3)]}),
    "11 bits, OME": (DEEP << 3, {"ome": True, "metadata": {"SignificantBits": 11}}),
    "16 bits, said to be 12": (DEEP * 257, {"ome": True, "metadata": {"SignificantBits": 12}}),
    "6 bits": (IMAGE >> 2, {"extratags": [(281, 3, 3, (63,) * 3)]}),
    "unused sample": (np.dstack([IMAGE, EMPTY]), {"extrasamples": [0]}),
    "two extras": (np.dstack([IMAGE, EMPTY, FULL]), {"extrasamples": [0, 2]}),
    "YCbCr": (YCBCR, {"photometric": "ycbcr", "subsampling": (1, 1)}),
    "YCbCr LZW": (YCBCR, {"photometric": "ycbcr", "subsampling": (1, 1), "compression": "lzw"}),
    "JPEG": (IMAGE, {"compression": "jpeg", "compressionargs": {"level": 98}}),
    "CMYK": (np.dstack([255 - IMAGE, EMPTY]), {"photometric": "separated"}),
}


@pytest.mark.parametrize("tile", [None, (128, 128)])
@pytest.mark.parametrize("name", STORED)
def test_however_a_tiff_stores_colours_they_read_the_same(tmp_path, name, tile):
    pixels, options = STORED[name]
    path = write_tiff(tmp_path / "a.tif", pixels, tile=tile, **{"photometric": "rgb", **options})
    assert np.abs(whole(path) - IMAGE).mean() < 3


def test_twelve_bits_in_a_png_or_jpeg_2000_are_not_black(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP << 4))
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(DEEP << 4, bitspersample=12))
    assert np.array_equal(whole(tmp_path / "a.png"), IMAGE)
    assert np.array_equal(whole(tmp_path / "a.jp2"), IMAGE)


def test_grey_of_few_bits_or_inverted_and_premultiplied_colours(tmp_path):
    def read(pixels, **options):
        return whole(write_tiff(tmp_path / "a.tif", pixels, tile=None, **options))

    assert np.array_equal(read(GREY > 150, photometric="minisblack")[..., 0], (GREY > 150) * 255)
    assert np.array_equal(read(255 - GREY, photometric="miniswhite")[..., 0], GREY)
    half = np.dstack([IMAGE // 2, FULL // 2 + 1])
    assert np.array_equal(read(half, photometric="rgb", extrasamples=[1]), IMAGE // 2 + 127)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_its_camera_says(tmp_path, orientation):
    image = Image.fromarray(IMAGE)
    image.getexif()[274] = orientation
    image.save(tmp_path / "a.jpg", exif=image.getexif())
    tag = {"extratags": [(274, 3, 1, orientation)]}
    write_tiff(tmp_path / "a.tif", IMAGE, **tag)
    write_tiff(tmp_path / "b.tif", STORED["CMYK"][0], photometric="separated", tile=None, **tag)
    expected = np.asarray(ImageOps.exif_transpose(image))
    assert np.array_equal(
        whole(tmp_path / "a.jpg"), ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))
    )
    for name in ("a.tif", "b.tif"):
        with jm.open_slide(tmp_path / name) as slide:
            assert slide.size == expected.shape[1::-1]
            assert np.array_equal(slide.read(30, 70, 90, 50), expected[70:120, 30:120])


def padded_pyramid(width, height, step, tile, fill):
    """Return levels padded to whole tiles, and the same without padding."""
    image = np.full((height, width, 3), GLASS, np.uint8)
    image[-400:-112, -500:-116] = IMAGE
    count = {2: 4, 3: 3, 4: 3}[step]
    true = [np.asarray(Image.fromarray(image).reduce(step**n)) for n in range(count)]
    missing = [((0, -len(a) % tile), (0, -a.shape[1] % tile), (0, 0)) for a in true]
    return [np.pad(a, m, constant_values=fill) for a, m in zip(true, missing, strict=True)], true


@given(
    st.integers(600, 1600),
    st.integers(600, 1600),
    st.sampled_from([2, 3, 4]),
    st.sampled_from([128, 240, 256]),
    st.sampled_from([0, 244]),
)
def test_a_padded_level_is_never_misplaced(width, height, step, tile, fill):
    padded, true = padded_pyramid(width, height, step, tile, fill)
    levels = array_levels("", padded, "YXS")
    assert len(levels) > 1
    for level in levels:
        expected = true[[step**n for n in range(len(true))].index(level.downsample)]
        assert np.array_equal(level.read(0, 0, *expected.shape[1::-1]), expected)


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
@pytest.mark.parametrize("marked", [0, 1])
def test_a_padded_tiff_shows_its_tissue_where_it_is(tmp_path, compression, marked):
    padded, true = padded_pyramid(1536, 1536, 2, 256, 0)
    for number, level in enumerate(padded):
        options = {"subfiletype": marked * (number > 0), "compression": compression}
        write_tiff(tmp_path / "a.tif", level, append=True, **options)
    with jm.open_slide(tmp_path / "a.tif") as slide:
        assert not slide.scenes
        for number, expected in enumerate(true):
            found = slide.read(0, 0, len(expected), len(expected), 2**number)
            assert np.abs(found.astype(int) - expected).mean() < 1.5


@pytest.mark.parametrize("compression", ["jpeg", "zlib"])
def test_of_aperios_focal_planes_the_middle_one_is_read(tmp_path, compression):
    path, options = tmp_path / "a.svs", {"append": True, "compression": compression}
    for depth in (0, -1, 1):
        plane, text = IMAGE // (1 + abs(depth)), f"{APERIO}|OffsetZ = {depth}"
        write_tiff(path, plane, description=text, **options)
        if depth == 0:
            write_tiff(path, plane[::8, ::8], description=APERIO, tile=None, **options)
        write_tiff(path, plane[::4, ::4], description=text, **options)
    with jm.open_slide(path) as slide:
        assert (slide.size, slide.mpp) == ((384, 288), 0.5)
        assert np.abs(slide.read(0, 0, 384, 288).astype(int) - IMAGE).mean() < 4
        assert slide.read(0, 0, 96, 72, 4).mean() == pytest.approx(IMAGE.mean(), abs=2)


def test_of_ome_focal_planes_the_middle_one_is_read_and_time_is_refused(tmp_path):
    planes = np.stack([IMAGE // 2, IMAGE, IMAGE // 3])
    path = write_tiff(tmp_path / "a.ome.tif", planes, metadata={"axes": "ZYXS"})
    assert np.array_equal(whole(path), IMAGE)
    with pytest.raises(jm.JigsawError, match="is a stack"):
        whole(write_tiff(path, planes, metadata={"axes": "TYXS"}))


def swapped_profile():
    """Return the profile of a scanner whose red is a screen's blue, and the reverse."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    struct.pack_into("4s", profile, red, b"bXYZ")
    struct.pack_into("4s", profile, blue, b"rXYZ")
    return bytes(profile)


@pytest.mark.parametrize("name", ["a.svs", "a.tif", "a.ome.tif", "a.png"])
def test_a_profile_is_applied_on_screen_and_not_for_features(tmp_path, name):
    path = tmp_path / name
    if name == "a.png":
        Image.fromarray(IMAGE).save(path, icc_profile=swapped_profile())
    else:
        described = {"description": APERIO} if name == "a.svs" else {"metadata": {}}
        write_tiff(path, IMAGE, iccprofile=swapped_profile(), **described)
    assert np.array_equal(whole(path), IMAGE)
    shown = slide_layer(Source("a", path))[0]
    assert np.abs(shown.astype(int) - IMAGE[..., ::-1]).max() <= 1


def test_a_broken_profile_is_passed_over(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "a.png", icc_profile=b"no profile")
    assert np.array_equal(whole(tmp_path / "a.png", for_display=True), IMAGE)


def caused_by(error, cause):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        TimeoutError(),
        ConnectionResetError(),
        OSError(errno.EIO, "Input/output error"),
        OSError("the mount went away"),
        caused_by(RuntimeError("cannot decode chunk"), TimeoutError()),
        tifffile.TiffFileError("read timed out"),
        ValueError("seek of closed file"),
        TypeError("a bug"),
    ],
    ids=repr,
)
def test_only_a_failure_to_decode_is_damage(error):
    def read(*_):
        raise error

    with pytest.raises(type(error)):
        Slide("a", [Level(9, 9, 1, read)]).read(0, 0, 9, 9)


@pytest.mark.parametrize("compression", ["jpeg", "zlib", "lzw", "zstd", "jpeg2000", "webp"])
def test_a_tile_that_no_decoder_can_read_is_damage(tmp_path, compression):
    path = write_tiff(tmp_path / "a.ome.tif", IMAGE, compression=compression)
    damage_tiles(path, [0])
    with jm.open_slide(path) as slide, pytest.raises(DamagedRegionError):
        slide.read(0, 0, 99, 99)


def test_a_file_that_shrinks_while_it_is_open_is_not_damaged(tmp_path):
    path = write_tiff(tmp_path / "a.tif", IMAGE, compression="jpeg")
    with jm.open_slide(path, for_display=True) as slide, path.open("r+b") as file:
        file.truncate(2000)
        with pytest.raises(OSError, match="went away"):
            slide.read(300, 270, 9, 9)
