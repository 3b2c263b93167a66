"""What differs on Windows and macOS, as far as any system can show it."""

import os
import subprocess
from pathlib import Path

import pytest
from support import COMMAND, feature_cohort

import napari_jigsaw_mil as jm
from napari_jigsaw_mil import files


def test_a_pipe_that_is_not_utf_8_takes_greek_letters(tmp_path):
    cohort = feature_cohort(tmp_path / "in")
    comparison = ["compare", cohort, "--out", tmp_path / "out", "--models", "abmilp,instance-max"]
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}
    for arguments in (["train", "--help"], [*comparison, "--epochs", "1"]):
        result = subprocess.run([*COMMAND, *arguments], env=windows, capture_output=True)
        assert result.returncode == 0, result.stderr
    assert "Δ AUC" in (tmp_path / "out" / "comparison.md").read_text("utf-8")


def test_a_file_that_another_program_holds_is_kept_and_named(tmp_path, monkeypatch):
    def refuse(*_):  # As Windows does.
        raise PermissionError(13, "Access is denied")

    (path := tmp_path / "p.csv").write_text("old")
    monkeypatch.setattr(Path, "replace", refuse)
    files.write(path, "old", overwrite=True)  # Two processes that cache one slide.
    with pytest.raises(jm.JigsawError, match=r"p\.csv cannot be replaced.*close it"):
        files.write(path, "new", overwrite=True)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("p.csv", "old")]


def test_work_needs_neither_linux_calls_nor_plain_names(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    run = jm.train(feature_cohort(tmp_path / "ünï code"), tmp_path / "a run", epochs=1)
    table = jm.predict(run.folder, tmp_path / "ünï code", maps=tmp_path / "maps")
    assert set(table["status"]) == {"ok"}
