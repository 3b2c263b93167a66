import numpy as np
import torch
from support import tissue

from napari_jigsaw_mil.models.augment import STAINS, augment, reorient, restain
from napari_jigsaw_mil.settings import AUGMENTATIONS

TILES = tissue()[:256, :32].reshape(8, 32, 32, 3)


def test_each_tile_gets_its_own_turn_and_mirror():
    turns, mirrored = np.divmod(np.arange(8), 2)
    expected = [
        np.rot90(tile, k)[:, :: 1 - 2 * m]
        for tile, k, m in zip(TILES, turns, mirrored, strict=True)
    ]
    assert np.array_equal(reorient(torch.tensor(TILES), turns, mirrored), expected)


def test_restaining_scales_each_tiles_stains():
    gains = np.random.default_rng(0).uniform(0.8, 1.2, (8, 3))
    amounts = -np.log(TILES / 255) @ np.linalg.inv(STAINS)
    expected = np.minimum(255 * np.exp(-(amounts * gains[:, None, None]) @ STAINS), 255)
    np.testing.assert_allclose(restain(torch.tensor(TILES).float(), gains), expected, atol=0.01)


def test_augmentation_is_seeded_and_leaves_the_bag_alone():
    tiles = torch.tensor(TILES)
    a, b, c = (augment(tiles, AUGMENTATIONS, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)
    assert np.array_equal(augment(tiles, (), np.random.default_rng(0)), TILES)
