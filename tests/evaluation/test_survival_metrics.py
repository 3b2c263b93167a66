"""The weighted survival metrics, against statsmodels and plain loops on resampled patients."""

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from sklearn.metrics import roc_auc_score
from statsmodels.duration.survfunc import SurvfuncRight
from support import held_out

from napari_jigsaw_mil.evaluation.survival_metrics import KaplanMeier, concordance
from napari_jigsaw_mil.tasks.hazards import discrete_hazard_loss, fit_hazards, life_table
from napari_jigsaw_mil.tasks.horizons import usual_horizons
from napari_jigsaw_mil.tasks.survival import Survival


def patients(count, seed=0, step=1.0):
    """Times with many ties, events, and the true log hazard ratios."""
    random = np.random.default_rng(seed)
    risks = random.normal(size=count).round(1)
    death, loss = random.exponential(10 / np.exp(risks)), random.exponential(20, count)
    return np.ceil(np.minimum(death, loss) / step) * step, death < loss, risks


def at(curve, time):
    return np.r_[1, curve.surv_prob][np.searchsorted(curve.surv_times, time, "right")]


def test_weights_give_the_c_index_of_the_repeated_patients():
    counts = np.random.default_rng(1).integers(3, size=80)
    times, events, risks = (np.repeat(column, counts) for column in patients(80))
    credits = [
        1 if risks[i] > risks[j] else 0.5 if risks[i] == risks[j] else 0
        for i in np.flatnonzero(events)
        for j in range(len(times))
        if times[j] > times[i] or (times[j] == times[i] and not events[j])
    ]
    assert concordance(*patients(80), counts[None] * 1.0)[0] == pytest.approx(np.mean(credits))


def test_kaplan_meier_and_median_follow_up_are_those_of_statsmodels():
    (times, events, _), counts = patients(200), np.random.default_rng(1).integers(3, size=200)
    ours, grid = KaplanMeier.fit(times, events, counts[None] * 1.0), np.arange(0, 40, 0.5)
    theirs = SurvfuncRight(np.repeat(times, counts), np.repeat(events, counts))
    np.testing.assert_allclose(ours.survival_at(grid)[0], at(theirs, grid))
    times, events, _ = patients(200, step=1e-6)
    median = SurvfuncRight(times, ~events).quantile(0.5)
    assert KaplanMeier.fit(times, events).median_follow_up() == median


def test_metrics_at_a_horizon_are_weighted_for_censoring():
    times, events, risks = patients(300, step=1e-6)
    chances = np.exp(-0.8 * np.exp(risks))
    outputs = np.column_stack([risks, chances, chances])[None]
    task = Survival(horizons=(8.0, 1e4))
    metrics = held_out(task, np.column_stack([times, events]), outputs).values()
    followed, is_case = SurvfuncRight(times, ~events), times <= 8
    weights = np.where(is_case, events, 1) / at(followed, np.minimum(times, 8))
    assert metrics["auc_8"] == pytest.approx(roc_auc_score(is_case, risks, sample_weight=weights))
    assert metrics["brier_8"] == pytest.approx(np.mean(weights * (~is_case - chances) ** 2))
    observed = 1 - at(SurvfuncRight(times, events), 8)
    assert metrics["observed_expected_8"] == pytest.approx(observed / (1 - chances.mean()))
    assert [metrics[f"{name}_10000"] for name in ("auc", "brier")] == [None, None]


def test_a_shift_of_one_folds_risks_changes_no_figure_that_ranks():
    times, events, risks = patients(120)
    record = held_out(Survival(), np.column_stack([times, events]), risks[None, :, None])
    record.folds[0] = np.arange(120) % 3
    before = record.summary(0)
    assert before["hazard_ratio"] == pytest.approx(np.e, rel=0.25)
    record.scores[0, ::3] += 5
    after = record.summary(0)
    for name in ("c_index", "hazard_ratio"):
        assert after[name] == pytest.approx(before[name])


def test_the_calibration_is_a_cox_model_with_breslows_baseline():
    times, events, risks = patients(2000)
    ours = fit_hazards(2 * risks + 3, times, events, (5.0,), with_slope=True)
    theirs = sm.PHReg(times, 2 * (risks - np.median(risks))[:, None], events).fit()
    assert ours.slope == pytest.approx(theirs.params[0], rel=0.005)
    steps, hazards, _ = theirs.model.baseline_cumulative_hazard(np.array([ours.slope]))[0]
    # statsmodels gives the hazard just before each time.
    assert ours.horizon_hazards[0] == pytest.approx(hazards[steps == 6][0])
    risk, chance = ours.outputs(np.array([4.0]))
    assert chance == pytest.approx(ours.curve(risk)[ours.times.index(5)])


def test_the_loss_is_that_of_logistic_regression_on_each_bin_entered():
    times, events, risks = patients(100, step=1e-6)
    table = life_table(times, events, np.arange(60))
    ends = np.quantile(times[:60][events[:60]], np.arange(1, 9) / 8)
    expected = np.zeros(100)
    for start, end, offset in zip([0, *ends], ends, table[0, 2], strict=False):
        for n in np.flatnonzero(times > start):
            hazard = 1 / (1 + np.exp(-risks[n] - offset))
            share = min(1, (times[n] - start) / (end - start))
            died = events[n] and times[n] <= end
            expected[n] -= np.log(hazard) if died else share * np.log(1 - hazard)
    losses = discrete_hazard_loss(torch.tensor(risks[:, None]), torch.tensor(table))
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    other = life_table(np.r_[times[:60], 3 * times[60:]], events, np.arange(60))
    np.testing.assert_array_equal(other[:60], table[:60])


@pytest.mark.parametrize(
    ("unit", "scale", "horizons"),
    [("days", 100, (365, 1095, 1825)), ("months", 1, (12,)), ("", 1.01, (2, 4, 8.1))],
)
def test_horizons_are_years_that_the_follow_up_reaches_or_round_times(unit, scale, horizons):
    times, events, _ = patients(400)
    assert usual_horizons(unit, scale * times, events) == horizons
