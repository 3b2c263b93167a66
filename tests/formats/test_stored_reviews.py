"""Reviews in format 1, as its release wrote them. The file is never made again."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support import read_csv

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.review.verdicts import FORMAT_VERSION, Judged, Reviews, Verdict

V1 = Path(__file__).parent / "v1"
SLIDE = Source("synthetic_53", Path("/slides/synthetic_53.tiff"))
OLD = Verdict(None, "disagree", "Only a fold, 50 µm wide")
LESION = Judged("ensemble", "lesion")

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the file is named after a POSIX path")


@pytest.fixture
def reviews(tmp_path, monkeypatch):
    monkeypatch.setenv("JIGSAW_MIL_REVIEWS", str(shutil.copytree(V1 / "reviews", tmp_path / "r")))
    return Reviews.of(V1 / "run" / "model.safetensors")


def test_a_review_in_format_1_is_kept_and_given_to_no_prediction(reviews, tmp_path):
    assert reviews.verdicts(SLIDE) == {None: OLD}
    reviews.export([(SLIDE, {"prediction": "lesion"})], tmp_path / "p.csv")
    assert read_csv(tmp_path / "p.csv").iloc[0].to_dict() == {
        "prediction": "lesion",
        "scored_by": "ensemble",
        "review": "",
        "comment": "",
        "unattributed_review": OLD.review,
        "unattributed_comment": OLD.comment,
    }


def test_a_new_verdict_raises_the_format_and_keeps_the_old_one(reviews):
    reviews.update(SLIDE, LESION, review="agree")
    (file,) = reviews.folder.iterdir()
    assert json.loads(file.read_text())["format_version"] == 2
    assert reviews.verdicts(SLIDE) == {None: OLD, LESION: Verdict(LESION, "agree")}


@pytest.mark.parametrize(
    ("content", "message"),
    [(json.dumps({"format_version": FORMAT_VERSION + 1}), "newer"), ('{"format_v', "damaged")],
)
def test_a_newer_or_damaged_file_is_refused_and_left_as_it_is(reviews, content, message):
    (file,) = reviews.folder.iterdir()
    file.write_text(content)
    with pytest.raises(JigsawError, match=f"{file.name}.*{message}"):
        reviews.update(SLIDE, LESION, review="agree")
    assert file.read_text() == content
