"""Verdicts in the Cohort dock. Small bags stand for slides, which keeps these quick."""

import json

from support import read_csv


def select(dock, slide_id):
    rows = range(dock.table.rowCount())
    dock.table.selectRow(next(r for r in rows if dock.table.entry(r).source.slide_id == slide_id))
    return dock.table.cell(dock.table.currentRow(), "Review").text(), dock.verdict.comment.text()


def held_out(ui, dock, run):
    dock.open_run(run.folder)
    ui.settle()


def predicted(ui, dock, run):
    dock.form.assign({"folder": run.folder.parent / "in", "model": run.model_path})
    ui.press(dock.run_button)
    ui.settle()


def test_held_out_and_ensemble_verdicts_of_one_slide_stay_apart(
    ui, bags_run, tmp_path, monkeypatch
):
    from qtpy.QtTest import QTest

    monkeypatch.setenv("JIGSAW_MIL_REVIEWS", str(tmp_path / "reviews"))
    dock = ui.dock("Cohort")
    held_out(ui, dock, bags_run)
    select(dock, "a0")
    ui.press(dock.verdict.disagree)
    QTest.keyClicks(dock.verdict.comment, "a fold")
    predicted(ui, dock, bags_run)
    assert select(dock, "a0") == ("", "")
    assert "(fold " in dock.verdict.others.toolTip()
    ui.press(dock.verdict.agree)
    ui.save_to(monkeypatch, tmp_path / "p.csv")
    ui.press(dock.export_button)
    row = read_csv(tmp_path / "p.csv").set_index("slide_id").loc["a0"]
    assert row[["scored_by", "review", "comment"]].tolist() == ["ensemble", "agree", ""]
    held_out(ui, dock, bags_run)
    assert select(dock, "a0") == ("disagree", "a fold")


def test_an_old_review_is_marked_and_a_newer_one_is_refused(ui, bags_run, tmp_path, monkeypatch):
    monkeypatch.setenv("JIGSAW_MIL_REVIEWS", str(tmp_path / "reviews"))
    dock = ui.dock("Cohort")
    held_out(ui, dock, bags_run)
    select(dock, "a0")
    ui.press(dock.verdict.agree)
    (file,) = (tmp_path / "reviews").rglob("*.json")
    file.write_text(json.dumps({"format_version": 1, "review": "agree", "comment": "clear"}))
    held_out(ui, dock, bags_run)
    assert select(dock, "a0") == ("(earlier)", "")
    assert dock.verdict.unattributed.text().endswith("prediction it judged: agree, “clear”.")
    file.write_text(json.dumps({"format_version": 99}))
    held_out(ui, dock, bags_run)
    assert select(dock, "a0") == ("(error)", "")
    assert "newer" in dock.status.message.text()
    assert not dock.verdict.agree.isEnabled()
