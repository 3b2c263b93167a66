"""The docks say what became of each file, and which slides are no test of a model."""

import shutil

from support import feature_cohort, read_csv, tissue, write_tiff


def test_the_check_accounts_for_every_file(ui, tmp_path):
    from qtpy.QtTest import QTest

    folder = feature_cohort(tmp_path / "in", (5, 5))
    (folder / "notes.docx").write_text("no")
    rows = [f"{c}{n},{c},P-{c}{n}" for c in "ab" for n in range(5) if (c, n) != ("b", 4)]
    (tmp_path / "t.csv").write_text("\n".join(["slide,finding,patient", *rows]))
    dock = ui.dock("Train")
    dock.form.assign({"folder": folder, "labels": tmp_path / "t.csv", "folds": 2})
    ui.settle()
    account = dock.findings.account
    assert account.summary.text() == "Files: 9 used, 2 not used."
    ui.press(account.open_button)
    assert [row[:2] for row in account.files.shown[:3]] == [
        ["in/b/b4.h5", "no"],
        ["in/notes.docx", "no"],
        ["in/a/a0.h5", "yes"],
    ]
    assert "no label" in account.files.shown[0][-1]
    QTest.keyClicks(account.search, "p-b2")
    ((file, _, label, patient, origins),) = account.files.shown
    assert (file, label, patient) == ("in/b/b2.h5", "b", "P-b2")
    assert origins == "Label: column 'finding' of t.csv, row 9. Patient: column 'patient' of t.csv."


def test_training_slides_and_their_patients_are_marked_and_not_scored(
    ui, bags_run, tmp_path, monkeypatch
):
    folder = feature_cohort(tmp_path / "in", (3, 3), seed=1)
    shutil.copy(bags_run.folder.parent / "in" / "b" / "b0.h5", folder / "b" / "seen.h5")
    rows = [f"{c}{n},{c},P-{c}{n}" for c in "ab" for n in range(3)]
    lines = ["slide,label,patient", *rows, "seen,b,P-b2", "absent,a,P-x"]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    dock = ui.dock("Cohort")
    dock.form.assign({"folder": folder, "model": bags_run.folder, "labels": tmp_path / "t.csv"})
    for _ in range(2):
        ui.press(dock.run_button)
        ui.settle()
    names = [dock.table.cell(row, "Slide") for row in range(dock.table.rowCount())]
    assert [name.text() for name in names if name.font().italic()] == ["b2", "seen"]
    assert "5 scored against the column “label”" in dock.summary.figures.text()
    assert "2 of 7 are left out" in dock.summary.cautions.text()
    assert dock.summary.notes.text().count("absent") == 1
    ui.save_to(monkeypatch, tmp_path / "p.csv")
    ui.press(dock.export_button)
    table = read_csv(tmp_path / "p.csv")
    assert table["slide_id"][table["in_training"]].tolist() == ["b2", "seen"]


def test_a_cohort_of_training_slides_gets_no_figures_and_is_told_why(ui, bags_run):
    dock = ui.dock("Cohort")
    dock.form.assign({"folder": bags_run.folder.parent / "in", "model": bags_run.model_path})
    ui.press(dock.run_button)
    ui.settle()
    assert dock.summary.figures.text() == "8 ok."
    assert dock.summary.cautions.text().startswith("There are no figures")
    assert dock.summary.notes.text().count("trained on this slide") == 1


def test_a_slide_opens_at_the_scale_that_the_cohort_was_given(ui, run, tmp_path):
    write_tiff(tmp_path / "in" / "s.tif", tissue(448, 448), mpp=None)
    dock = ui.dock("Cohort")
    dock.form.assign({"folder": tmp_path / "in", "model": run.model_path, "slide_mpp": 0.6})
    ui.press(dock.run_button)
    ui.settle()
    ui.double_click_row(dock.table, 0)
    ui.settle()
    layer = ui.viewer.layers[0]
    assert (tuple(layer.scale), str(layer.units[0])) == ((0.6, 0.6), "micrometer")
