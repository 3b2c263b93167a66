"""Where the inputs can be read in two ways, the docks ask with a drop-down."""

import shlex
import shutil

import pandas as pd
import pytest

NAMES = [f"{group}{number}" for group in "ab" for number in range(4)]
STATUS = [name[0] for name in NAMES]


@pytest.fixture
def inputs(bags_run, tmp_path):
    """Bags, and a workbook with two sheets, of which one has two columns that could be labels."""
    shutil.copytree(bags_run.folder.parent / "in", tmp_path / "in")
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        first = pd.DataFrame({"slide": NAMES, "ER": ["a", "b"] * 4})
        first.to_excel(book, sheet_name="draft", index=False)
        first.assign(PR=STATUS).to_excel(book, sheet_name="final", index=False)
    return {"folder": tmp_path / "in", "labels": tmp_path / "t.xlsx"}


def answer(ui, dock, choice):
    """Pick a choice, and return those that were on offer."""
    ui.settle()
    offered = [dock.question.choices.itemText(n) for n in range(dock.question.choices.count())]
    ui.pick(dock.question.choices, choice)
    return offered


def checked(ui, inputs):
    dock = ui.dock("Train")
    dock.form.assign(inputs)
    assert answer(ui, dock, "final") == ["draft", "final"]
    assert answer(ui, dock, "PR") == ["ER", "PR"]
    ui.settle()
    return dock


def test_the_check_asks_and_the_command_has_the_answers(ui, inputs):
    from qtpy.QtWidgets import QApplication

    dock = checked(ui, inputs)
    assert dock.findings.counts.text().startswith("a: 4 slides")
    assert not dock.question.choices.isVisible()
    assert dock.question.answers.text() == "Sheet: final\nPredict: PR"
    ui.press(dock.copy_button)
    words = shlex.split(QApplication.clipboard().text())
    assert [words[words.index(flag) + 1] for flag in ("--sheet", "--target")] == ["final", "PR"]
    ui.press(dock.question.undo)
    assert answer(ui, dock, "draft") == ["draft", "final"]


@pytest.mark.parametrize("replaced", ["folder", "labels"])
def test_answers_do_not_pass_to_other_inputs_or_another_session(ui, inputs, tmp_path, replaced):
    from napari_jigsaw_mil.gui.forms import Form

    dock = checked(ui, inputs)
    dock.form.assign({"encoding": "gbk", "classes": "a,b", "positive": "a"})
    ui.press(dock.copy_button)
    later = Form(dock, "train")
    dock.widget().layout().addWidget(later.section("sheet", "encoding", "classes", "target"))
    assert later.values() == {}
    dock.form.assign({replaced: shutil.move(inputs[replaced], tmp_path / "other.xlsx")})
    assert list(dock.form.values()) == ["labels"]
    assert "Sheet, Encoding, Predict, Positive, Classes" in dock.question.cleared.text()
    assert answer(ui, dock, "final") == ["draft", "final"]


def test_start_asks_and_then_trains(ui, inputs):
    dock = ui.dock("Train")
    dock.form.assign(inputs | {"sheet": "final", "folds": 2, "epochs": 1})
    ui.press(dock.start_button)
    answer(ui, dock, "PR")
    ui.settle()
    (run,) = dock.panel.runs
    assert {s["slide_id"]: s["label"] for s in run.record["slides"]} == dict(
        zip(NAMES, STATUS, strict=True)
    )


def test_predict_asks_and_then_goes_on(ui, inputs, bags_run):
    dock = ui.dock("Cohort")
    dock.form.assign(inputs | {"model": bags_run.model_path})
    ui.press(dock.run_button)
    answer(ui, dock, "final")
    answer(ui, dock, "PR")
    ui.settle()
    assert [entry.row["label"] for entry in dock.table.entries()] == STATUS
    assert "ER" in dock.form["target"].choices


def test_the_table_dialog_starts_at_the_slides(ui, inputs, monkeypatch):
    starts = []

    def choose(_parent, _title, start, _pattern):
        starts.append(start)
        return str(inputs["labels"]), ""

    monkeypatch.setattr("qtpy.QtWidgets.QFileDialog.getOpenFileName", choose)
    dock = ui.dock("Train")
    dock.form.assign({"folder": inputs["folder"]})
    ui.press(dock.form["labels"].choose_btn.native)
    assert (starts, dock.form.chosen("labels")) == ([str(inputs["folder"])], inputs["labels"])


def test_remembered_options_go_back_to_their_defaults(ui):
    from qtpy.QtWidgets import QPushButton

    dock = ui.dock("Train")
    dock.form.assign({"encoder": "lenet5", "tile_px": 64, "mpp": 2, "flips": True, "folds": 3})
    dock.scale.expand(animate=False)
    ui.idle(0.1)
    ui.press(next(b for b in dock.scale.findChildren(QPushButton) if "defaults" in b.text()))
    assert dock.form.values() == {"folds": 3}


def test_a_remembered_option_that_cannot_act_is_reset_with_one_press(ui, inputs):
    dock = ui.dock("Train")
    dock.form.assign({"folder": inputs["folder"], "stain": "macenko"})
    ui.settle()
    assert dock.question.text.text().startswith("“Stain” cannot act")
    ui.press(dock.question.reset_button)
    ui.settle()
    assert dock.form.values() == {}
    assert "should take about" in dock.findings.estimate.text()
