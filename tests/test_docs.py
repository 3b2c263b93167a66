import re
import runpy
import shlex
import shutil

import pytest
import yaml
from support import ROOT, SAMPLES, feature_cohort

import napari_jigsaw_mil as jm
from napari_jigsaw_mil import formats, tasks
from napari_jigsaw_mil.catalogue import MODELS, TASKS, ModelEntry

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "(?:console|python)")],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / "sample_data")
    monkeypatch.chdir(tmp_path)
    for command in re.findall(
        r"^\$ jigsaw-mil (.*)", "".join(blocks(page, "console")), re.MULTILINE
    ):
        status, text = cli(*shlex.split(command))
        assert status == 0, text
    exec("".join(blocks(page, "python")), {})


def test_a_new_model_takes_one_file_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "gated.py").write_text(blocks(ROOT / "docs" / "architecture.md", "py")[0])
    from napari_jigsaw_mil import models

    monkeypatch.setattr(models, "__path__", [*models.__path__, str(tmp_path)])
    monkeypatch.setitem(MODELS, "gated", ModelEntry("gated:Gated", "Gated attention"))
    run = jm.train(feature_cohort(tmp_path / "in", (24, 24)), tmp_path / "run", model="gated")
    assert run.metrics["auc"] > 0.9
    assert jm.analyse(run.folder, tmp_path / "in" / "b" / "b0.h5").prediction.attention.argmax() < 5


def test_a_new_task_takes_one_file_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "count.py").write_text(blocks(ROOT / "docs" / "architecture.md", "py")[1])
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path)])
    monkeypatch.setitem(TASKS, "count", "count:Count")
    bags = feature_cohort(tmp_path / "in", (24, 24))
    rows = [f"{path.stem},{200 if path.stem[0] == 'b' else 2}" for path in bags.rglob("*.h5")]
    (tmp_path / "t.csv").write_text("\n".join(["slide,cells", *rows]))
    run = jm.train(bags, tmp_path / "run", labels=tmp_path / "t.csv", task="count", folds=3)
    low, high = jm.predict(run.folder, [bags / "a" / "a0.h5", bags / "b" / "b0.h5"])["prediction"]
    assert low < 10 < 50 < high


def test_links_lead_somewhere():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_reference_lists_todays_options():
    options = runpy.run_path(str(ROOT / "scripts" / "options.py"))
    assert options["page"]() == options["PAGE"].read_text("utf-8"), "run scripts/options.py"


def test_napari_is_offered_every_slide_format():
    manifest = yaml.safe_load((ROOT / "src" / "napari_jigsaw_mil" / "napari.yaml").read_text())
    patterns = manifest["contributions"]["readers"][0]["filename_patterns"]
    assert set(patterns) == {f"*.{suffix.rpartition('.')[2]}" for suffix in formats.SLIDE}
