"""Drive the real napari window through the tutorial, and save the pictures of the manual.

xvfb-run -a -s "-screen 0 1366x768x24" python scripts/screenshots.py [FOLDER]
"""

import os
import sys
import tempfile
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtCore import QSettings

from napari_jigsaw_mil import Progress
from napari_jigsaw_mil.commands.demo import pairing_demo, write_cohort
from napari_jigsaw_mil.commands.samples import sample_slide

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))


def main(out: Path, work: Path) -> None:
    from driver import Driver

    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(work))
    os.environ["JIGSAW_MIL_REVIEWS"] = str(work)
    os.chdir(work)
    write_cohort(Path("slides"), range(20), Progress())
    pairing = pairing_demo(Path("pairing"), Progress())
    ui = Driver(napari.Viewer())

    def save(name: str) -> None:
        ui.settle(600)
        ui.idle(0.5)
        Image.fromarray(ui.viewer.window.screenshot(flash=False)[..., :3]).save(
            out / f"{name}.jpg", quality=85
        )

    ui.open(sample_slide())
    train = ui.dock("Train")
    ui.viewer.reset_view()
    ui.type(train.form["folder"], "slides")
    ui.type(train.form["labels"], "slides/labels.csv")
    ui.idle(1)
    save("train-check")
    ui.press(train.start_button)
    ui.settle(600)
    save("train-result")
    analyse = ui.analyse("slides-run1/model.safetensors")
    save("analyse")
    ui.viewer.layers.clear()
    slide = ui.open(pairing.slide)
    overlay = ui.analyse("pairing/run/model.safetensors").state.overlay
    reddest = overlay.coords[overlay.prediction.scores[:, 1].argmax()]
    ui.drag(ui.on_screen(slide, *(reddest + overlay.size / 2)))
    save("dependency")
    ui.viewer.theme = "light"
    ui.viewer.layers.clear()
    ui.press(ui.dock("Train").panel.review_button)
    cohort = ui.dock("Cohort")
    ui.settle()
    ui.double_click_row(cohort.table, 0)
    ui.settle()
    ui.press(cohort.verdict.agree)
    analyse.panel.controls.map.setCurrentText("Tile score")
    save("cohort")
    ui.viewer.close()


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve() if sys.argv[1:] else ROOT / "docs" / "images"
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        main(folder, Path(temporary))
