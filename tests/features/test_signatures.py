import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import grid

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.features.signatures import Signature, Signatures


def bags(seed, count, tiles, width, signal=0.0):
    """Every other bag has the same lesion at the same place."""
    features = np.random.default_rng(seed).normal(size=(count, tiles, width)).astype(np.float32)
    features[::2, : tiles // 3, : width // 4] += signal
    return [jm.Bag(own, grid(tiles) * 100, 100, 100) for own in features]


@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([16, 64, 512]), st.integers(0, 20))
def test_different_slides_are_not_copies_even_with_one_lesion(seed, tiles, width, signal):
    signatures = Signatures.of([Signature.of(bag) for bag in bags(seed, 30, tiles, width, signal)])
    assert list(signatures.copies()) == []


@given(st.integers(0, 999), st.integers(20, 200))
def test_a_copy_is_found_in_another_order_scale_and_tint_and_with_a_tile_missing(seed, tiles):
    cohort, random = bags(seed, 12, tiles, 64), np.random.default_rng(seed + 1000)
    part = cohort[5].subset(random.permutation(tiles)[1:])
    noise = (random.normal(size=64) + 0.3 * random.normal(size=(tiles - 1, 64))).astype(np.float32)
    copy = Signature.of(jm.Bag(part.features + noise, part.coords * 2, 200, 200))
    originals = [Signature.of(bag) for bag in cohort]
    assert list(Signatures.of([*originals, copy]).copies()) == [(5, 12)]
    assert Signatures.of(originals).holds(copy)
    assert not Signatures.of(originals[6:]).holds(copy)


def test_slides_whose_tiles_are_all_the_same_match_nothing():
    flat = [Signature.of(jm.Bag(np.full((5, 16), 0.1 * n, np.float32))) for n in range(6)]
    assert list(Signatures.of(flat).copies()) == []


def test_signatures_never_change_as_stored_models_hold_them():
    bag = jm.Bag(np.arange(24, dtype=np.float32).reshape(6, 4) ** 0.5, grid(6) * 9, 9, 9)
    assert Signature.of(bag).values[[0, 7], [0, 63]] == pytest.approx([-3.15, -0.418], abs=2e-3)


def test_recompressed_real_images_are_found_and_no_others(data, tmp_path):
    for number, path in enumerate(sorted((data / "breast" / "benign").iterdir())[:10]):
        Image.open(path).save(tmp_path / f"{number}.bmp")
        if number < 3:
            Image.open(path).save(tmp_path / f"copy {number}.jpg", quality=70)
    jm.extract(tmp_path, tmp_path / "f", native=True)
    stored = [jm.read_features(path) for path in sorted((tmp_path / "f").iterdir())]
    pairs = Signatures.of([Signature.of(bag) for bag in stored]).copies()
    assert list(pairs) == [(0, 10), (1, 11), (2, 12)]
