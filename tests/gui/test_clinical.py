"""Survival and covariates, by mouse."""

import pandas as pd
import pytest
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from support import LESION_SLIDE, SAMPLES

import napari_jigsaw_mil as jm


def test_train_on_outcomes_and_covariates_and_enter_a_patients_values(ui, tmp_path):
    table = pd.read_csv(SAMPLES / "slides" / "labels.csv")
    has_lesion, age = table["lesion_radius"] > 0, 50 + 3 * table.index
    columns = {"months": 100 - age - 10 * has_lesion, "died": has_lesion | (age > 70), "age": age}
    outcomes = table[["slide_id"]].assign(**columns, sex=["f", "f", "m"] * 4)
    outcomes.to_csv(tmp_path / "t.csv", index=False)
    train = ui.dock("Train")
    ui.type(train.form["folder"], SAMPLES / "slides")
    ui.type(train.form["labels"], tmp_path / "t.csv")
    ui.type(train.form["out"], tmp_path / "run")
    train.form.assign({"epochs": 2, "folds": 3, "model": "abmilp"})
    ui.settle()
    ui.press(train.survival.toggleButton())
    ui.pick(train.form["time"].native, "months")
    ui.settle()
    assert "whether the event happened" in train.question.text.text()
    ui.pick(train.question.choices, "died")
    for name in ("age", "sex"):
        ui.pick(train.more_covariates, name)
    ui.settle()
    assert f"{outcomes['died'].sum()} events in 12 patients" in train.findings.counts.text()
    ui.press(train.start_button)
    ui.settle()
    assert "Gain over clinical only" in train.panel.metrics.text()

    ui.open(LESION_SLIDE)
    dock = ui.analyse(tmp_path / "run")
    assert "from the image only" in dock.panel.result.warnings.text()
    assert dock.panel.chart.isVisible()
    QTest.keyClicks(field := dock.covariates.fields["age"], "80")
    QTest.keyClick(field, Qt.Key.Key_Return)
    ui.settle()
    ui.pick(dock.covariates.fields["sex"], "f")
    ui.settle()
    ui.wheel(dock.covariates.fields["sex"])
    ui.settle()
    model = jm.load_model(tmp_path / "run").given({"age": 80, "sex": "f"})
    expected = jm.analyse(model, LESION_SLIDE).prediction.outputs
    assert dock.state.overlay.prediction.outputs == pytest.approx(expected)
    assert "image only" not in dock.panel.result.warnings.text()
