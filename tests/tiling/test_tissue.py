import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from support import GLASS, glass, grid, tissue

from napari_jigsaw_mil import JigsawError, Progress
from napari_jigsaw_mil.scene import Scene
from napari_jigsaw_mil.slides.arrays import array_levels
from napari_jigsaw_mil.slides.opening import open_slide
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.tiling.morphology import dilate, erode
from napari_jigsaw_mil.tiling.stain import fit_normaliser
from napari_jigsaw_mil.tiling.tiles import Lattice, detect_tissue, reading_order, tiles_on

EDGE = 224
LATTICE = Lattice(EDGE, EDGE, EDGE)


def as_slide(image):
    return Slide("test", array_levels("test", [image], "YXS"))


def cells(image, rule="auto"):
    """The (column, row) of each tile found."""
    found = detect_tissue(slide := as_slide(image), LATTICE, rule, Progress())
    return {
        tuple(cell)
        for cell in (tiles_on(slide, LATTICE, found.mask, found.downsample) // EDGE).tolist()
    }


def block(columns, rows):
    return {(column, row) for column in columns for row in rows}


def slide_with_tissue():
    image = glass(12 * EDGE, 8 * EDGE)
    image[EDGE : 4 * EDGE, EDGE : 5 * EDGE] = tissue()
    return image, block(range(1, 5), range(1, 4))


@pytest.mark.parametrize(
    "colour", [GLASS, (255, 255, 255), (215, 215, 215), (236, 230, 212), (222, 230, 238), (0, 0, 0)]
)
def test_blank_glass_has_no_tissue(colour):
    assert cells(glass(colour=colour, noise=4)) == set()


@pytest.mark.parametrize("paleness", [0, 0.7])
def test_an_image_that_is_all_tissue_keeps_every_tile(paleness):
    image = (tissue() * (1 - paleness) + 250 * paleness).astype(np.uint8)
    assert cells(image) == block(range(4), range(3))


@pytest.mark.parametrize("padding", [0, 255])
def test_padding_is_not_tissue(padding):
    image, expected = slide_with_tissue()
    image[:, 7 * EDGE :] = image[6 * EDGE :] = padding
    assert cells(image) == expected


def test_grey_images_are_tiled_by_darkness():
    image, expected = slide_with_tissue()
    assert cells(image[..., [1, 1, 1]]) == expected


def test_faint_stain_and_fat_are_kept_beside_strong_stain():
    image, expected = slide_with_tissue()
    image[EDGE : 3 * EDGE, 7 * EDGE : 10 * EDGE] = glass(3 * EDGE, 2 * EDGE, (222, 224, 238))
    fat = image[5 * EDGE : 7 * EDGE, 2 * EDGE : 6 * EDGE]
    for wall in range(5):
        fat[wall::110] = fat[:, wall::110] = (225, 160, 200)
    assert cells(image) == expected | block(range(7, 10), (1, 2)) | block(range(2, 6), (5, 6))


@pytest.mark.parametrize(
    "ink",
    [(40, 150, 100), (130, 200, 160), (30, 60, 180), (70, 130, 210), (45, 45, 50), (10, 10, 10)],
)
def test_marker_and_a_coverslip_edge_are_left_out(ink):
    image, expected = slide_with_tissue()
    cv2.line(image, (7 * EDGE, EDGE), (9 * EDGE, 7 * EDGE), ink, 300)
    cv2.line(image, (0, 7 * EDGE), (6 * EDGE, 7 * EDGE + 40), (150, 150, 152), 90)
    assert cells(image) == expected
    assert detect_tissue(as_slide(image), LATTICE, "auto", Progress()).ink.any()


def test_a_blue_stain_can_be_kept():
    assert cells(glass(colour=(70, 130, 210)), "with-ink") == block(range(4), range(3))


def test_the_hole_of_a_ring_is_not_tiled():
    image = tissue(5 * EDGE, 5 * EDGE)
    image[EDGE : 4 * EDGE, EDGE : 4 * EDGE] = GLASS
    assert cells(image) == block(range(5), range(5)) - block(range(1, 4), range(1, 4))


def test_fluorescence_is_recognised():
    image = np.zeros((672, 896, 3), np.uint8)
    image[..., 2] = 200 * (tissue()[..., 1] < 140)
    image[..., 1] = 20
    with pytest.raises(JigsawError, match="not a brightfield"):
        cells(image)


def test_the_papers_rule_drops_tiles_that_are_three_quarters_white():
    image = np.full((EDGE, 2 * EDGE, 3), 255, np.uint8)
    image[:, :50] = image[:, EDGE : EDGE + 60] = 150
    assert cells(image, "not-white") == {(1, 0)}


@given(st.integers(0, 10**6), st.sampled_from([8, 16, 24]))
def test_tiles_equal_a_plain_count_of_the_mask(seed, step):
    mask = np.random.default_rng(seed).random((20, 30)) < 0.25
    slide = as_slide(np.zeros((80, 120, 3), np.uint8))
    expected = [
        [x, y]
        for y in range(0, 80 - 6 + 1, step)
        for x in range(0, 120 - 6 + 1, step)
        if mask[y // 4 : y // 4 + 6, x // 4 : x // 4 + 6].mean() >= 0.25
    ]
    assert tiles_on(slide, Lattice(24, step, 24), mask, 4).tolist() == expected


def test_too_many_tiles_are_refused(monkeypatch):
    monkeypatch.setattr("napari_jigsaw_mil.tiling.tiles.MAX_TILES", 5)
    with pytest.raises(JigsawError, match="limit is 5"):
        cells(tissue())


def test_the_first_tiles_of_a_coarse_order_span_the_slide():
    coords = grid(64 * 64) * EDGE
    first = coords[reading_order(coords, LATTICE, coarse_first=True)[:64]] // EDGE
    assert {tuple(cell) for cell in first.tolist()} == block(range(0, 64, 8), range(0, 64, 8))


@pytest.mark.parametrize("method", ["macenko", "reinhard"])
def test_stain_normalisation_brings_slides_together_and_keeps_tiles_apart(method):
    strong = tissue()
    strong[:100, :100] = (strong[:100, :100] * 0.7).astype(np.uint8)
    faded = (255 * (strong / 255) ** 0.75).astype(np.uint8)
    a, b = (fit_normaliser("test", method, image)(image).astype(float) for image in (strong, faded))
    assert np.abs(a - b).mean() < 0.4 * np.abs(strong.astype(float) - faded).mean()
    assert a[:100, :100].mean() < a[100:].mean() - 20
    assert fit_normaliser("test", method, strong)(np.full((8, 8, 3), 255, np.uint8)).min() > 250


def test_real_fat_is_tissue_and_real_glass_is_not(data):
    images = data / "colon" / "images"
    fat, more_fat, empty = (
        cells(np.asarray(Image.open(next(images.glob(f"img{number}.*")))))
        for number in (28, 34, 76)
    )
    assert (fat, more_fat, empty) == (block(range(2), range(2)), block(range(2), range(2)), set())


def test_faint_walls_enclose_fat_but_a_tint_and_noise_are_glass():
    image, expected = slide_with_tissue()
    image[6 * EDGE :] = glass(12 * EDGE, 2 * EDGE, (244, 238, 243), noise=6)
    fat = image[EDGE : 4 * EDGE + 2, 5 * EDGE : 8 * EDGE + 2]
    for wall in range(2):
        fat[wall::112] = fat[:, wall::112] = (225, 195, 220)
    assert cells(image) == expected | block(range(5, 8), range(1, 4))


def test_the_edge_of_a_small_image_is_tiled():
    assert cells(tissue(2 * EDGE + 70, 2 * EDGE + 30)) == block(range(3), range(2))


def test_a_blank_image_of_one_tile_has_no_tissue():
    assert cells(glass(EDGE, EDGE)) == set()


def lit(image, lamp, vignette=0.25):
    """As a camera shows it: tinted, and darker towards the corners."""
    down, across = (np.linspace(-1, 1, length) ** 2 for length in image.shape[:2])
    light = 1 - vignette * np.add.outer(down, across, dtype=np.float32) / 2
    return (image * np.divide(lamp, GLASS, dtype=np.float32) * light[..., None]).astype(np.uint8)


def restained(image, absorbed):
    """The same structure, in a stain that absorbs red, green and blue in these proportions."""
    return (GLASS * (image[..., 1:2] / 250) ** np.array(absorbed)).clip(0, 255).astype(np.uint8)


def found_in(image):
    return detect_tissue(as_slide(image), LATTICE, "auto", Progress())


LAMPS = [(200, 180, 130), (120, 140, 110), (185, 235, 245), (235, 205, 225), (150, 150, 150)]
STAINS = {
    "alcian blue": (1.6, 0.7, 0.2),
    "light green": (1.5, 0.4, 0.9),
    "fast red": (0.2, 1.8, 1.7),
    "silver": (1.2, 1.2, 1.2),
}


@pytest.mark.parametrize("lamp", LAMPS)
def test_tinted_or_dim_glass_is_glass(lamp):
    image, expected = slide_with_tissue()
    image = lit(image[: 6 * EDGE + 59, : 8 * EDGE + 59], lamp)
    assert cells(image) == expected
    image[:, 7 * EDGE :] = 255
    assert not found_in(image).ink.any()
    assert cells(lit(glass(noise=4), lamp)) == set()
    assert cells(lit(tissue(), lamp)) == block(range(4), range(3))


@pytest.mark.parametrize("stain", STAINS)
def test_textured_tissue_is_kept_whatever_its_colour(stain):
    image, expected = slide_with_tissue()
    image[4 * EDGE : 7 * EDGE, 6 * EDGE : 10 * EDGE] = restained(tissue(seed=1), STAINS[stain])
    assert cells(image) == expected | block(range(6, 10), range(4, 7))
    assert found_in(image).marker_share == 0
    assert cells(restained(tissue(), STAINS[stain])) == block(range(4), range(3))


@pytest.mark.parametrize("ink", [(200, 30, 40), (240, 130, 130), (240, 160, 30), (120, 40, 160)])
def test_blotchy_marker_of_any_colour_is_left_out_and_measured(ink):
    image, expected = slide_with_tissue()
    blotches = cv2.resize(np.random.default_rng(0).normal(1, 0.06, (20, 7)), (2 * EDGE, 6 * EDGE))
    stroke = image[EDGE : 7 * EDGE, 8 * EDGE : 10 * EDGE]
    stroke[:] = stroke * np.divide(ink, GLASS) ** blotches[..., None]
    assert cells(image) == expected
    assert found_in(image).marker_share == pytest.approx(0.5, abs=0.06)


def test_blue_marker_is_told_from_the_blue_stain_that_it_touches():
    image, expected = slide_with_tissue()
    image = restained(image, STAINS["alcian blue"])
    image[:, 5 * EDGE : 7 * EDGE] = (60, 120, 210)
    assert cells(image) == expected


def test_tissue_that_shows_through_marker_is_kept():
    image, expected = slide_with_tissue()
    stroke = image[2 * EDGE : 3 * EDGE]
    stroke[:] = stroke * np.divide((110, 200, 150), 255)
    assert cells(image) == expected


def test_colloid_is_not_marker():
    image = tissue(6 * EDGE, 6 * EDGE)
    cv2.circle(image, (3 * EDGE, 3 * EDGE), 2 * EDGE, (225, 110, 180), -1)
    assert cells(image) == block(range(6), range(6))


def test_padding_is_not_reported_as_marker_and_black_marker_is():
    image, _ = slide_with_tissue()
    image[:, 9 * EDGE :] = 0
    assert found_in(image).marker_share == 0
    image[:, 6 * EDGE : 7 * EDGE] = 15
    assert found_in(image).marker_share == pytest.approx(0.45, abs=0.05)


@given(st.integers(0, 10**6), st.sampled_from([(224, 224), (224, 160), (512, 512)]))
def test_clusters_of_40_um_are_tiled_and_dust_is_not(seed, size_and_step):
    random, image = np.random.default_rng(seed), np.full((1100, 2048, 3), GLASS, np.uint8)
    cluster, dust = random.integers(100, 900, 2), random.integers((1500, 100), (1900, 1000))
    cv2.circle(image, cluster.tolist(), 40, (120, 80, 160), -1)
    cv2.circle(image, dust.tolist(), 10, (120, 80, 160), -1)
    slide, lattice = as_slide(image), Lattice(*size_and_step, EDGE, mpp=0.5)
    found = detect_tissue(slide, lattice, "auto", Progress())
    corners = tiles_on(slide, lattice, found.mask, found.downsample)
    assert len(corners) >= 1
    assert (np.abs(corners + lattice.size / 2 - cluster) < lattice.size / 2 + 40).all()


def test_each_scene_is_tiled_as_it_would_be_alone():
    image, expected = slide_with_tissue()
    first, second = image[: 5 * EDGE, : 6 * EDGE], lit(image[: 5 * EDGE, : 6 * EDGE], LAMPS[0])
    gap = np.full((5 * EDGE, 2048, 3), 255, np.uint8)
    slide, x = as_slide(np.hstack([first, gap, second])), 6 * EDGE + 2048
    slide.scenes = tuple(Scene("", x=at, y=0, width=6 * EDGE, height=5 * EDGE) for at in (0, x))
    for rule, wanted in (("auto", expected), ("all", block(range(6), range(5)))):
        found = detect_tissue(slide, LATTICE, rule, Progress())
        assert set(map(tuple, tiles_on(slide, LATTICE, found.mask, found.downsample).tolist())) == {
            (at + column * EDGE, row * EDGE) for at in (0, x) for column, row in wanted
        }


@given(st.integers(0, 999), st.integers(1, 3))
def test_growing_and_shrinking_a_mask_equal_scipys_filters(seed, reach):
    mask = np.random.default_rng(seed).random((12, 17)) < 0.05
    assert np.array_equal(dilate(mask, reach), ndimage.maximum_filter(mask, 2 * reach + 1))
    assert np.array_equal(erode(~mask, reach), ndimage.minimum_filter(~mask, 2 * reach + 1))


def test_real_tissue_keeps_its_tiles_in_another_stain_or_light(data):
    with open_slide(data / "slides" / "CMU-1-Small-Region.svs") as slide:
        image = slide.read(0, 900, 2220, 1344)
    expected = cells(image)
    for changed in (restained(image, STAINS["alcian blue"]), lit(image // 10 * 9, LAMPS[0])):
        assert len(cells(changed) ^ expected) <= 0.1 * len(expected)


def test_a_spatter_of_marker_is_not_a_cluster_of_blue_cells():
    image = glass()
    cv2.circle(image, (330, 330), 45, (70, 130, 210), -1)
    image[60:140, 740:820] = restained(tissue(), STAINS["alcian blue"])[:80, :80]
    assert cells(image) == {(3, 0)}


@pytest.mark.parametrize("absorbed", [(0.6, 0.45, 0.15), (0.3, 0.45, 0.7)])
def test_pale_tissue_that_fills_the_image_is_not_tinted_glass(absorbed):
    assert cells(restained(tissue(), absorbed)) == block(range(4), range(3))


def test_pale_marker_on_pure_white_glass_is_not_the_glass():
    image = np.full((5 * EDGE, 9 * EDGE, 3), 255, np.uint8)
    image[EDGE : 4 * EDGE, EDGE : 5 * EDGE] = tissue()
    image[:, 6 * EDGE : 8 * EDGE] = (150, 215, 180)
    assert cells(image) == block(range(1, 5), range(1, 4))
    assert found_in(image).marker_share == pytest.approx(0.47, abs=0.05)
