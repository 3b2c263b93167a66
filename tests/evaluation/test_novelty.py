"""Few ordinary slides are called unlike the training data, whatever the cohort's size or luck."""

import numpy as np
import pytest

from napari_jigsaw_mil.evaluation.novelty import Novelty

WIDTH = 128


def slides(random, count):
    """Mean features that vary mostly in a few directions, and more for some slides than others."""
    sizes = 1 / np.arange(1, WIDTH + 1) ** 0.4
    return random.normal(size=(count, WIDTH)) * sizes * random.lognormal(0, 0.1, (count, 1))


def cross_fitted(means):
    folds, std = np.arange(len(means)) % 5, np.ones(WIDTH)
    held_out = [Novelty.fit(means[folds != k], std).distance(means[folds == k]) for k in range(5)]
    return Novelty.fit(means, std).limited_by(np.concatenate(held_out))


@pytest.mark.parametrize(("size", "cohorts"), [(12, 200), (40, 40), (200, 5)])
def test_few_like_slides_are_flagged_and_a_shifted_one_always_is(size, cohorts):
    random = np.random.default_rng(size)
    like, shifted = slides(random, 1000), slides(random, 1)[0] + 1
    models = [cross_fitted(slides(random, size)) for _ in range(cohorts)]
    alarms = [np.mean(model.distance(like) > model.limit) for model in models]
    assert np.mean(alarms) < 0.03
    assert max(alarms) < 0.06
    assert all(model.ratio(shifted) > 1 for model in models)


def test_a_dozen_slides_that_happen_to_agree_do_not_set_a_tight_limit():
    novelty = Novelty.fit(slides(np.random.default_rng(0), 12), np.ones(WIDTH))
    few, many = (novelty.limited_by(np.linspace(0.95, 1.05, count)) for count in (12, 1000))
    assert few.limit[0] > 1.3
    assert many.limit[0] < 1.1
