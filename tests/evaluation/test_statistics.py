import numpy as np
import pytest
import support
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import metrics
from support import held_out

from napari_jigsaw_mil.evaluation.comparison import compare_models, holm
from napari_jigsaw_mil.evaluation.novelty import Novelty
from napari_jigsaw_mil.settings import Evaluation
from napari_jigsaw_mil.tasks.regression import Regression


def scored(skill, count=200, seed=0, classes=2, repeats=1, patients=None):
    random = np.random.default_rng(seed)
    targets = np.arange(count) % classes
    logits = np.round(
        skill * np.eye(classes)[targets] + random.normal(size=(repeats, count, classes))
    )
    outputs = softmax(logits, axis=-1)
    return held_out(support.classes(classes), targets, outputs, patients)


@given(st.integers(0, 999), st.integers(2, 4))
def test_weighted_metrics_equal_scikit_learns(seed, classes):
    result = scored(1, 60, seed, classes)
    weights = np.random.default_rng(seed).integers(1, 4, 60)
    ours = {name: value.item() for name, value in result.by_repeat(weights[None] * 1.0).items()}
    y, p, called = (
        np.repeat(a, weights, axis=0)
        for a in (result.targets, result.outputs[0], result.decisions[0])
    )
    average = "binary" if classes == 2 else "macro"
    shown = [1] if classes == 2 else range(classes)
    expected = {
        "auc": metrics.roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr"),
        "accuracy": metrics.accuracy_score(y, called),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, called),
        "precision": metrics.precision_score(y, called, average=average, zero_division=0),
        "sensitivity": metrics.recall_score(y, called, average=average),
        "specificity": np.mean([metrics.recall_score(y != c, called != c) for c in shown]),
        "f1": metrics.f1_score(y, called, average=average),
        "brier": metrics.brier_score_loss(y, p),
    }
    assert ours == pytest.approx(expected)


def test_regression_metrics_equal_scikit_learns():
    y, noise = np.random.default_rng(0).normal(1000, 5, (2, 50))
    x = y + noise - 998
    ours = held_out(Regression(), y, x[None, :, None]).values()
    assert ours == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(y, x),
            "r2": metrics.r2_score(y, x),
            "correlation": np.corrcoef(x, y)[0, 1],
        }
    )


def test_intervals_count_patients_not_slides():
    once = scored(1, 100)
    tenfold = once.of(np.tile(np.arange(100), 10))
    intervals = [result.summary(0)["intervals"]["accuracy"] for result in (once, tenfold)]
    assert intervals[0] == pytest.approx(intervals[1])
    accuracy = once.values()["accuracy"]
    assert np.ptp(intervals[0]) == pytest.approx(
        3.92 * np.sqrt(accuracy * (1 - accuracy) / 100), rel=0.12
    )


def margins(count, prevalence, seed, overconfidence=4):
    """Logits after balanced training. The true log odds is 2x + logit(prevalence)."""
    random = np.random.default_rng(seed)
    targets = (random.random(count) < prevalence).astype(int)
    x = random.normal(2 * targets - 1, 1)
    return overconfidence * np.column_stack([-x, x]), targets


def test_calibration_recovers_true_probabilities_and_keeps_the_rare_class():
    calibration = support.classes().calibrate(*margins(5000, 0.1, 0), Evaluation(), additive=True)
    logits, targets = margins(5000, 0.1, 1)
    probabilities = calibration.outputs(logits)
    assert np.abs(probabilities[:, 1] - expit(logits[:, 1] / 2 + np.log(1 / 9))).max() < 0.06
    assert calibration.decide(probabilities)[targets == 1].mean() > 0.8


def test_a_few_separable_slides_do_not_give_certainty():
    logits = np.array([[9.0, -9.0]] * 3 + [[-9.0, 9.0]] * 3)
    calibration = support.classes().calibrate(
        logits, np.repeat([0, 1], 3), Evaluation(), additive=True
    )
    assert 0.7 < calibration.outputs(logits).max() < 0.97


def test_a_threshold_gives_the_sensitivity_asked_for_on_new_slides():
    reached = []
    for seed in range(40):
        calibration = support.classes().calibrate(
            *margins(80, 0.5, seed), Evaluation(sensitivity=0.95), additive=True
        )
        logits, targets = margins(2000, 0.5, 100 + seed)
        reached.append(calibration.decide(calibration.outputs(logits))[targets == 1].mean())
    assert 0.945 < np.mean(reached) < 0.98


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.6]) == pytest.approx([0.04, 0.09, 0.09, 0.6])


def test_a_comparison_finds_real_differences_only():
    results = {
        "weak": scored(0.3, repeats=5),
        "strong": scored(2, repeats=5),
        "twin": scored(2, seed=1, repeats=5),
    }
    best, second, last = compare_models(results, seed=0)
    assert (best["difference"], last["model"]) == (0, "weak")
    assert second["p_adjusted"] > 0.05
    assert second["difference_low"] < 0 < second["difference_high"]
    assert last["p_adjusted"] < 0.01
    assert last["p_wilcoxon"] == pytest.approx(2 / 2**5)
    assert "p_wilcoxon" not in compare_models({"a": scored(1), "b": scored(2)}, seed=0)[1]


def test_novelty_flags_few_familiar_slides_and_a_new_direction():
    random = np.random.default_rng(0)
    usual = random.normal(size=(3, 64))
    means = random.normal(size=(2100, 3)) @ usual + 0.2 * random.normal(size=(2100, 64))
    novelty = Novelty.fit(means[:50], np.ones(64))
    novelty = novelty.limited_by(novelty.distance(means[50:100]))
    assert np.mean([novelty.ratio(mean) > 1 for mean in means[100:]]) < 0.05
    assert novelty.ratio(0.6 * random.normal(size=64)) > 1
