"""The napari plugin's response times, and its reader beside napari-wsi. Needs a display.

xvfb-run -a python -m benchmarks.viewer SLIDE
"""

import gc
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import napari_jigsaw_mil as jm
from benchmarks.common import alone, header, quick_model, row, seconds
from benchmarks.scale import random_bag

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))


def start_viewer() -> Any:
    import napari
    from driver import Driver
    from qtpy.QtCore import QSettings

    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, tempfile.mkdtemp())
    ui = Driver(napari.Viewer())
    ui.viewer.add_image(
        np.zeros((8, 8, 3), np.uint8), units="um"
    )  # napari's own first-layer costs.
    ui.idle(0.5)
    ui.viewer.layers.clear()
    ui.idle(0.5)
    return ui


def open_and_pan(slide: Path, plugin: str) -> tuple[float, float]:
    """Time opening from a cold process, and the reads of 500 px pans at full resolution."""
    ui = start_viewer()
    opening = seconds(lambda: ui.viewer.open(slide, plugin=plugin))
    level = ui.viewer.layers[0].data[0]
    y, x = (int(share * size) for share, size in zip((0.47, 0.08), level.shape, strict=False))
    pans = [
        seconds(lambda n=n: np.asarray(level[y : y + 720, x + 500 * n : x + 500 * n + 1000]))
        for n in range(12)
    ]
    ui.viewer.close()
    return opening, 1000 * float(np.median(pans[1:]))


class Stalls:
    """The longest gap between the ticks of a timer: how long the window did not respond."""

    def __init__(self) -> None:
        from qtpy.QtCore import QTimer

        self.longest, self._last, self._timer = 0.0, time.perf_counter(), QTimer()
        self._timer.timeout.connect(self._tick)
        self._timer.start(5)

    def _tick(self) -> None:
        self.longest = max(self.longest, time.perf_counter() - self._last)
        self._last = time.perf_counter()


def analysis(slide: Path, folder: Path, models: list[Path]) -> None:
    from napari_jigsaw_mil.gui.analyse.overlay import Look, Overlay

    ui = start_viewer()
    dock = ui.dock("Analyse")
    dock.form.assign({"cache": folder / "cache"})
    ui.open(Path(__file__).parents[1] / "sample_data" / "new" / "synthetic_53.tiff")
    ui.analyse(models[0])  # Loads the encoder.
    layer = ui.open(slide)
    ui.idle(0.5)
    stalls, start = Stalls(), time.perf_counter()
    ui.press(dock.run_button)
    ui.wait(lambda: dock.state.overlay)
    row("Provisional map of the whole slide, s", time.perf_counter() - start)
    ui.wait(lambda: dock.state.overlay.analysis)
    row(f"Final map, {len(dock.state.overlay.coords):,} tiles, s", time.perf_counter() - start)
    ui.idle(0.5)
    row("Longest stall of the window during that run, ms", 1000 * stalls.longest)
    dock.state.overlay.hide()
    for path in models:
        model, bag = jm.load_model(path), random_bag(50_000)
        overlay = Overlay(ui.viewer, layer, "")
        prediction = replace(
            model.predict(random_bag(100)),
            attention=np.ones(len(bag)),
            scores=bag.features[:, :2],
            contributions=bag.features[:, :2],
        )
        overlay.take(jm.Analysis("", model, bag, prediction))
        clicks = [
            seconds(lambda t=t, o=overlay: (o.pick(t), o.draw(Look("Dependency"))))
            for t in range(1000, 50_000, 5000)
        ]
        row(
            f"Click to dependency map, 50,000 tiles, {model.architecture.name}, ms",
            1000 * float(np.median(clicks)),
        )
        overlay.hide()
    ui.open(slide)
    ui.analyse(models[-1])
    ui.open(slide)
    row(
        f"Cached slide of {len(dock.selector.states[-2].overlay.coords):,} tiles, s",
        seconds(lambda: (ui.press(dock.run_button), ui.wait(lambda: dock.state.overlay))),
    )
    ui.settle()
    sizes = []
    for _ in range(35):
        ui.viewer.layers.clear()
        ui.idle(0.1)
        ui.open(slide)
        ui.analyse(models[0])
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    row(
        "Memory gained over 30 more slides opened, analysed and closed, MB",
        f"{np.mean(sizes[-5:]) - np.mean(sizes[:5]):+.0f}",
    )
    ui.viewer.close()


def start_up() -> None:
    code = (
        "import sys, npe2, napari; pm = npe2.PluginManager.instance(); pm.discover(); {}; "
        "napari.Viewer().close(); assert 'napari_jigsaw_mil.gui' not in sys.modules"
    )
    for title, change in (("with", "pass"), ("without", "pm.disable('napari-jigsaw-mil')")):
        row(
            f"napari's start {title} the plugin, s",
            seconds(
                lambda c=change: subprocess.run([sys.executable, "-c", code.format(c)], check=True),
                3,
            ),
        )


def main(slide: Path) -> None:
    header("Reader | Open, s | Pan, ms")
    for plugin in ["napari-jigsaw-mil", *["napari-wsi"] * bool(find_spec("napari_wsi"))]:
        row(plugin, *alone(open_and_pan, slide, plugin))
    header("Analyse | ")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        models = [
            quick_model(folder, model).model_path
            for model in ("jigsaw-cnn", "jigsaw-transformer", "sa-abmilp")
        ]
        models.append(quick_model(folder / "dense", mpp=0.5, tile_px=88).model_path)
        alone(analysis, slide, folder, models)
    start_up()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
