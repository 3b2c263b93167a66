"""Every task in every dock."""

import pandas as pd
import pytest
from support import SAMPLES, read_csv

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.catalogue import TASKS
from napari_jigsaw_mil.export.report import task_of
from napari_jigsaw_mil.tasks.base import find_task


@pytest.mark.parametrize("kind", TASKS)
def test_train_review_analyse_and_export(ui, kind, tmp_path, monkeypatch):
    table = pd.read_csv(SAMPLES / "slides" / "labels.csv")
    level = table["lesion_radius"].rank(method="first").add(2).floordiv(3).fillna(0).astype(int)
    columns, options = {"level": level}, {"task": kind, "epochs": 2}
    if find_task(kind).pools_patients:
        columns = {"level": 30 - 10 * level, "died": level > 0}
        options |= {"time": "level", "event": "died"}
    table[["slide_id"]].assign(**columns).to_csv(tmp_path / "t.csv", index=False)
    train = ui.dock("Train")
    ui.type(train.form["folder"], SAMPLES / "slides")
    ui.type(train.form["labels"], tmp_path / "t.csv")
    ui.type(train.form["out"], tmp_path / "run")
    train.form.assign(options)
    ui.settle()
    assert "should take about" in train.findings.estimate.text()
    ui.press(train.start_button)
    ui.settle()
    run = jm.load_run(tmp_path / "run")
    task = task_of(run.metrics)
    headline = f"{task.metric_titles[task.headline]}  {run.metrics[task.headline]:.3f}"
    assert headline in train.panel.metrics.text()
    assert train.panel.chart.isVisible()

    ui.press(train.panel.review_button)
    ui.settle()
    cohort = ui.dock("Cohort")
    ui.double_click_row(cohort.table, 0)
    ui.settle()
    shown, worst = ui.dock("Analyse").state.overlay.prediction, cohort.table.entry(0).row
    assert shown.label == pytest.approx(worst["prediction"], abs=1e-4)

    cohort = ui.dock("Cohort")
    ui.type(cohort.form["folder"], SAMPLES / "new")
    ui.type(cohort.form["model"], run.model_path)
    ui.press(cohort.run_button)
    ui.settle()
    ui.save_to(monkeypatch, tmp_path / "dock.csv")
    ui.press(cohort.export_button)
    jm.predict(run, SAMPLES / "new", tmp_path / "api.csv")
    exported, expected = (read_csv(tmp_path / name) for name in ("dock.csv", "api.csv"))
    pd.testing.assert_frame_equal(exported[list(expected)], expected)
    assert cohort.patients_button.isVisible() == task.pools_patients
    if task.pools_patients:
        ui.press(cohort.patients_button)
        assert read_csv(tmp_path / "dock.csv")["n_slides"].tolist() == [1, 1]
