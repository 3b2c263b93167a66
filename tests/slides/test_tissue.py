import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import GLASS, glass, grid, tissue

from napari_jigsaw_mil import JigsawError, Progress
from napari_jigsaw_mil.slides.arrays import array_levels
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.slides.stain import fit_normaliser
from napari_jigsaw_mil.slides.tiles import Lattice, detect_tissue, reading_order, tiles_on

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
    monkeypatch.setattr("napari_jigsaw_mil.slides.tiles.MAX_TILES", 5)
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
