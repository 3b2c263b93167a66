import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics
from support import held_out

from napari_jigsaw_mil import JigsawError
from napari_jigsaw_mil.settings import Evaluation, Labelling
from napari_jigsaw_mil.tasks.ordinal import Ordinal

GRADES = Ordinal(("G1", "G2", "G3", "G4"))


@pytest.mark.parametrize(
    ("labels", "given", "order"),
    [
        ("G10 g2 G1 G2 G2", None, "G1 G2 G10"),
        ("3 1.0 2", None, "1 2 3"),
        ("1+ 3+ 2+", None, "1+ 2+ 3+"),
        ("high low mid", "Low,mid,high", "low mid high"),
        ("G1 G2 G3", "G3,G2,G1", "G3 G2 G1"),
    ],
)
def test_the_order_is_the_users_or_that_of_the_numbers(labels, given, order):
    task = Ordinal.for_labels(labels.split(), Labelling(classes=given), Evaluation())
    assert task.classes == tuple(order.split())


@pytest.mark.parametrize("labels", ["high low mid", "T1 N2 T3", "G1 G2 GX"])
def test_an_order_is_never_guessed(labels):
    with pytest.raises(JigsawError, match="Give it with --classes"):
        Ordinal.for_labels(labels.split(), Labelling(), Evaluation())


@given(st.integers(0, 999))
def test_weighted_metrics_equal_scikit_learns(seed):
    random, targets = np.random.default_rng(seed), np.arange(60) % 4
    outputs = np.eye(4)[targets] + random.normal(size=(1, 60, 4))
    weights = random.integers(1, 4, 60)
    record = held_out(GRADES, targets, outputs)
    ours = {name: value.item() for name, value in record.by_repeat(weights[None] * 1.0).items()}
    y, called, score = (np.repeat(a, weights) for a in (targets, record.decisions, outputs[..., 0]))
    assert ours == pytest.approx(
        {
            "kappa": metrics.cohen_kappa_score(y, called, weights="quadratic"),
            "auc": np.mean([metrics.roc_auc_score(y > lower, score) for lower in range(3)]),
            "accuracy": metrics.accuracy_score(y, called),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, called),
            "mae": metrics.mean_absolute_error(y, called),
        }
    )


def test_the_loss_is_least_between_a_classs_thresholds_and_grows_with_distance():
    criterion = GRADES.objective(np.arange(4), np.arange(4)).criterion
    scores = torch.tensor([[-4.5], [-1.5], [1.5], [4.5]])
    losses = torch.stack([criterion(scores, torch.full((4,), grade)) for grade in range(4)])
    assert losses.argmin(1).tolist() == [0, 1, 2, 3]
    assert (losses[0].diff() > 0).all()


def test_calibration_recovers_true_probabilities():
    random, thresholds = np.random.default_rng(0), np.array([-2.0, 0.5, 1.5])
    score = random.normal(0, 2, (4000, 1))
    targets = (score + random.logistic(size=(4000, 1)) > thresholds).sum(1)
    calibration = GRADES.calibrate(3 * score + 1, targets, Evaluation(), additive=True)
    outputs = calibration.outputs(3 * score + 1)
    assert np.abs(outputs.cumsum(1)[:, :3] - expit(thresholds - score)).max() < 0.04
    assert calibration.decide(np.array([0.4, 0.15, 0.1, 0.35])) == 1
