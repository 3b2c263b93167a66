import json

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import survdiff
from support import read_csv, write_bag

import napari_jigsaw_mil as jm

OUTCOME = {"time": "months", "event": "died"}


def hazard_cohort(folder, count, seed):
    """The hazard grows with the number of tiles of one kind. Another kind is harmless."""
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        features, harmful = random.normal(size=(25, 16)), random.integers(9)
        features[:harmful, :3] += 3
        features[25 - random.integers(9) :, 3:6] += 3
        write_bag(folder / f"s{number}.h5", features)
        death, loss = random.exponential(40 / np.exp(0.5 * (harmful - 4))), random.uniform(20, 90)
        rows.append((f"s{number}", f"{seed}-{number}", min(death, loss), death < loss, harmful))
    table = pd.DataFrame(rows, columns=["slide", "patient", "months", "died", "harmful"])
    table.to_csv(folder / "t.csv", index=False)
    return table


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hazard")
    hazard_cohort(folder / "old", 150, 0), hazard_cohort(folder / "new", 30, 1)
    return folder


@pytest.fixture(scope="module")
def trained(folder):
    labels = folder / "old" / "t.csv"
    return jm.train(folder / "old", folder / "run", labels=labels, folds=3, **OUTCOME)


def test_the_risk_map_lies_on_the_tiles_that_the_hazard_depends_on(trained, folder):
    model, table, shares = jm.load_model(trained.folder), read_csv(folder / "new" / "t.csv"), []
    for row in table[table["harmful"] >= 3].itertuples():
        prediction = jm.analyse(model, folder / "new" / f"{row.slide}.h5").prediction
        parts = prediction.contributions[:, 0]
        assert prediction.base[0] + parts.sum() == pytest.approx(prediction.outputs[0], abs=1e-4)
        shares.append((np.argsort(-parts)[: row.harmful] < row.harmful).mean())
    assert np.mean(shares) > 0.85


def test_the_figures_can_be_recomputed_from_the_table(trained):
    table, metrics = read_csv(trained.folder / "cv_patients.csv"), trained.metrics
    assert metrics["intervals"]["c_index"][0] > 0.65
    assert metrics["horizons"] == [12, 36, 60]
    assert [trained.record["settings"][name] for name in ("epochs", "feature_dropout")] == [5, 0.75]
    assert metrics["observed_expected_36"] == pytest.approx(1, abs=0.1)
    assert (table["survival_12"] > table["survival_60"]).all()
    assert np.ptp(table.groupby("fold")["event"].sum()) <= 3
    test = survdiff(table["time"], table["event"], table["risk_group"], strata=table["fold"])
    assert metrics["log_rank_chi_square"] == pytest.approx(test[0])
    assert metrics["log_rank_p"] < 0.001
    assert metrics["hazard_ratio_interval"][0] > 1.5


def test_a_folds_cut_off_is_the_median_of_the_other_folds(trained):
    table = read_csv(trained.folder / "cv_patients.csv")
    for fold, own in table.groupby("fold"):
        cutoff = table.loc[table["fold"] != fold, "score"].median()
        assert (own["risk_group"] == np.where(own["score"] > cutoff, "high", "low")).all()


def test_an_external_cohort_is_scored_by_the_models_columns_or_by_others(trained, folder, cli):
    table, new = read_csv(folder / "new" / "t.csv"), folder / "new"
    usual = jm.predict(trained, new, labels=new / "t.csv")
    assert {"risk", "risk_group", "survival_12"} <= set(usual)
    renamed = table.assign(
        days=30 * table["months"], fu=table.pop("months"), lost=~table.pop("died")
    )
    renamed.to_csv(other := folder / "other.csv", index=False)
    arguments = ("predict", trained.folder, new, "--labels", other, "--out", folder / "p.csv")
    status, text = cli(*arguments)
    assert status == 2 and "Give --time" in text
    status, text = cli(*arguments, "--time", "days", "--censored", "lost")
    assert status == 2 and "trained on months" in text
    status, text = cli(*arguments, "--time", "fu", "--censored", "lost")
    assert status == 0 and "Log-rank p" in text
    metrics = json.loads((folder / "p.metrics.json").read_text("utf-8"))
    assert metrics["c_index"] == usual.attrs["metrics"]["c_index"] > 0.65


def test_the_check_shows_events_and_follow_up_and_refuses_what_cannot_be(folder, tmp_path):
    table, options = read_csv(folder / "new" / "t.csv"), {"check": True, **OUTCOME}
    check = jm.train(folder / "new", labels=folder / "new" / "t.csv", **options)
    assert f"{table['died'].sum()} events in 30 patients. Median follow-up: " in str(check.notes)
    for died, more, message in [
        (False, {}, "No patient has had the event"),
        (table.index < 2, {}, "The group with an event has only 2 patients"),
        (True, {"horizons": [12, 365]}, "below the longest time"),
    ]:
        table.assign(died=died).to_csv(tmp_path / "t.csv", index=False)
        with pytest.raises(jm.JigsawError, match=message):
            jm.train(folder / "new", labels=tmp_path / "t.csv", **options, **more)
