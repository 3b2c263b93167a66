import numpy as np
import pytest
from support import LESION_SLIDE, read_csv

import napari_jigsaw_mil as jm


def test_the_demo_predicts_slides_that_it_did_not_train_on(cli, tmp_path):
    for _ in range(2):
        status, printed = cli("demo", "--out", tmp_path, "--no-gui")
        assert status == 0
    table = read_csv(tmp_path / "predictions.csv")
    assert table["prediction"].tolist() == table["label"].tolist() == ["normal", "lesion"] * 2
    assert not set(table["slide_id"]) & set(
        read_csv(tmp_path / "run" / "cv_predictions.csv")["slide_id"]
    )
    assert len(list((tmp_path / "maps").glob("synthetic_*.png"))) == 4

    # Where the tip says to click, the score comes from the other patch.
    pairing = tmp_path / "pairing"
    table = read_csv(pairing / "predictions.csv")
    assert table["prediction"].tolist() == table["label"].tolist() == ["unpaired", "paired"] * 2
    drawn = read_csv(pairing / "new_slides" / "labels.csv").iloc[1]
    analysis = jm.analyse(pairing / "run", pairing / "new_slides" / f"{drawn['slide_id']}.tiff")
    centres = analysis.bag.coords + analysis.bag.tile_size / 2
    sides = ["left", "right"] if "patch on the left" in printed else ["right", "left"]
    to_clicked, to_other = (
        np.linalg.norm(centres - (drawn[f"{side}_x"], drawn[f"{side}_y"]), axis=1) for side in sides
    )
    dependency = analysis.dependency(to_clicked.argmin())
    own, from_others = dependency.parts(1)
    assert dependency.remark(1) is None
    assert from_others > 2 * abs(own)
    assert (to_other[dependency.partners(1, 3)] < 150).all()


def test_the_cache_is_shown_and_cleared_of_its_own_files_only(cli, tmp_path):
    cli("extract", LESION_SLIDE, "--out", tmp_path / "features", "--cache", tmp_path)
    assert "1 slides finished" in cli("cache", "--cache", tmp_path)[1]
    assert "0 slides finished" in cli("cache", "--cache", tmp_path, "--clear")[1]
    assert [path.name for path in tmp_path.rglob("*.*")] == ["synthetic_53.h5"]


def test_the_doctor_gives_a_remedy_for_what_is_wrong(cli, tmp_path):
    (tmp_path / "file").touch()
    lines = cli("doctor", "--cache", tmp_path / "file")[1].splitlines()
    assert any(line.startswith("ok  slide readers: OpenSlide") for line in lines)
    assert lines[-1].startswith("!!  cache")
    assert "JIGSAW_MIL_CACHE" in lines[-1]


def test_the_catalogue_shows_width_licence_and_access(cli):
    (line,) = (line for line in cli("encoders")[1].splitlines() if "virchow2" in line)
    assert line.split() == ["virchow2", "2560", "224", "CC", "BY-NC-ND", "4.0", "on", "request"]


@pytest.mark.parametrize("verb", ["extract", "train", "compare", "predict"])
def test_every_verb_has_help(cli, verb, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli(verb, "--help")
    assert "--cache" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "missing", "--out", "run"], "does not exist"),
        (["train", ".", "--out", "run"], "Found no slides"),
        (["predict", "missing", ".", "--out", "p.csv"], "There is no model"),
        (["extract", LESION_SLIDE, "--out", "f", "--mpp", "nan"], "--mpp must be from"),
    ],
)
def test_when_nothing_can_start_there_is_one_line_and_status_2(
    cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    status, text = cli(*arguments)
    assert (status, text.count("\n"), message in text) == (2, 1, True)
