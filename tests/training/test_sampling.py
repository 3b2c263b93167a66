"""Which tiles of a large bag training sees, and with what weight."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import grid

from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.models.neighbours import neighbour_table
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.training.batches import Batches
from napari_jigsaw_mil.training.sampling import PatchSampler
from napari_jigsaw_mil.training.store import BagStore, Summary
from napari_jigsaw_mil.training.unusual import unusualness

LESION = (np.arange(60, 65)[:, None] * 200 + np.arange(110, 115)).ravel()


def slide(tiles=40_000, lesion=0.0):
    features = np.random.default_rng(0).standard_normal((tiles, 16), np.float32)
    if lesion:
        features[LESION, :8] += lesion
    return Bag(features, grid(tiles), 1, 1)


def sampler_of(bag, limit=1024):
    return PatchSampler(unusualness(bag.features), bag.cells, limit)


def draws(sampler, bag, count):
    random = np.random.default_rng(1)
    return [sampler.draw(bag.cells, random) for _ in range(count)]


def test_drawn_tiles_keep_their_neighbours():
    bag = slide()
    for sample in draws(sampler_of(bag), bag, 3):
        table = neighbour_table([bag.cells[sample.tiles] - bag.cells[sample.tiles].min(0)], 1)
        assert (table < len(table)).sum(1).mean() - 1 > 6


def test_a_lesion_of_25_tiles_in_40_000_is_mostly_drawn():
    bag = slide(lesion=2)
    seen = [np.isin(LESION, sample.tiles).mean() for sample in draws(sampler_of(bag), bag, 20)]
    assert np.mean(seen) > 0.6  # By chance, 0.03.


def test_ordinary_tiles_are_drawn_again_once_they_are_attended():
    bag = slide()
    sampler = sampler_of(bag)
    before = draws(sampler, bag, 20)
    picked = before[0].tiles[500]
    sampler.remember(before[0], (before[0].tiles == picked).astype(float))
    assert np.mean([picked in sample.tiles for sample in before]) < 0.5
    assert all(picked in sample.tiles for sample in draws(sampler, bag, 20))


def test_the_weights_undo_the_favour():
    bag = slide(2500)
    odd = np.square(bag.features).sum(1) > 28
    samples = draws(sampler_of(bag, 400), bag, 300)
    drawn = np.mean([odd[sample.tiles].mean() for sample in samples])
    weighted = np.mean([np.average(odd[s.tiles], weights=np.exp(s.log_weights)) for s in samples])
    assert drawn > 1.2 * odd.mean()
    assert weighted == pytest.approx(odd.mean(), rel=0.07)


@given(st.integers(2, 300), st.integers(1, 299), st.sampled_from(["grid", "none", "one place"]))
def test_a_sample_is_never_empty_nor_over_the_limit(tiles, limit, places):
    limit, bag = min(limit, tiles - 1), slide(tiles)
    coords = {"grid": bag.coords, "none": None, "one place": 0 * bag.coords}[places]
    bag = Bag(bag.features, coords, 1, 1)
    for sample in draws(sampler_of(bag, limit), bag, 3):
        assert 1 <= len(set(sample.tiles)) == len(sample.tiles) <= limit
        assert np.isfinite(sample.log_weights).all()


def test_unusualness_is_the_mahalanobis_distance_with_a_ridge():
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 6)) @ random.normal(size=(6, 6)) + 5
    z = (x - x.mean(0)) / x.std(0)
    squares = np.diag(z @ np.linalg.inv(np.corrcoef(x.T) + np.eye(6)) @ z.T)
    expected = np.log(squares / np.sort(squares)[99])
    np.testing.assert_allclose(unusualness(x), expected, atol=1e-4)
    assert not unusualness(np.ones((5, 600))).any()


@pytest.mark.parametrize(
    ("name", "initialisation", "favours"),
    [("jigsaw-sa", "tuned", True), ("jigsaw-sa", "paper", False), ("abmilp", "tuned", False)],
)
def test_unusual_tiles_count_for_more_at_first_and_as_one_at_last(name, initialisation, favours):
    bag = slide(100)
    bag.features[7] += 3
    store = BagStore([lambda: bag], [Summary.of(bag)], "cpu")
    network, training = (
        build_network(Architecture(name, 16, 2)),
        Training(initialisation=initialisation),
    )
    batches = Batches(store, network, training, np.random.default_rng(0))
    first = batches.for_training([0], done=0)
    assert (first.uniform(first.features)[7] > 0.1) == favours
    assert batches.for_training([0], done=0.7).log_weights is None
