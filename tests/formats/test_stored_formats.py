"""Files of every released format, made from the synthetic slides. They are never made again."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import LESION_SLIDE, ROOT, feature_cohort

import napari_jigsaw_mil as jm

V1 = Path(__file__).parent / "v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_stored_models_and_features_give_their_predictions(name):
    prediction, expected = jm.analyse(V1 / name, V1 / "synthetic_53.h5").prediction, EXPECTED[name]
    assert prediction.probabilities["lesion"] == pytest.approx(expected["probability"], abs=1e-4)
    assert prediction.uncertainty == pytest.approx(expected["uncertainty"], abs=1e-4)
    assert prediction.novelty == pytest.approx(expected["novelty"], abs=1e-4)
    assert prediction.attention == pytest.approx(expected["attention"], abs=1e-4)
    from_slide = jm.analyse(V1 / name, LESION_SLIDE, precision="fp32").prediction
    assert from_slide.outputs == pytest.approx(prediction.outputs, abs=0.01)


def test_a_stored_run_can_be_reviewed():
    run = jm.load_run(V1 / "run")
    slide = run.record["slides"][1]
    prediction = jm.analyse(
        run.unseen_by(slide), ROOT / run.source(slide).path, precision="fp32"
    ).prediction
    assert prediction.probabilities["lesion"] == pytest.approx(
        run.row(slide)["prob_lesion"], abs=0.01
    )
    assert run.metrics["classes"] == ["normal", "lesion"]


@pytest.mark.parametrize(
    ("name", "task", "headline"),
    [("three_classes", "classification", "AUC"), ("regression", "regression", "R²")],
)
def test_runs_that_stored_no_task_open_whole(tmp_path, name, task, headline):
    bags, run = feature_cohort(tmp_path / "bags", (3, 3, 3)), jm.load_run(V1 / name)
    expected = json.loads((V1 / name / "expected.json").read_text())
    prediction = jm.analyse(run, bags / "c" / "c0.h5").prediction
    assert (prediction.task.kind, run.metrics["task"], headline in repr(run)) == (task, task, True)
    assert prediction.label == pytest.approx(expected["label"], abs=1e-4)
    for field in ("outputs", "uncertainty"):
        assert getattr(prediction, field) == pytest.approx(expected[field], abs=1e-4)
    np.testing.assert_allclose(prediction.scores[:2], expected["scores"], atol=1e-4)
    for slide in run.record["slides"]:
        held_out = jm.analyse(run.unseen_by(slide), tmp_path / slide["features"]).prediction
        assert held_out.label == pytest.approx(slide["prediction"], abs=1e-4)
