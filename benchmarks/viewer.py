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
from benchmarks.common import alone, header, lattice, quick_model, row, seconds
from napari_jigsaw_mil.commands.demo import pairing_demo
from napari_jigsaw_mil.settings import Training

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


def analysis(slide: Path, folder: Path, model: Path, dense: Path) -> None:
    ui = start_viewer()
    dock = ui.dock("Analyse")
    dock.form.assign({"cache": folder / "cache"})
    ui.open(Path(__file__).parents[1] / "sample_data" / "new" / "synthetic_53.tiff")
    ui.analyse(model)  # Loads the encoder.
    ui.open(slide)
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
    ui.open(slide)
    ui.analyse(dense)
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
        ui.analyse(model)
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    row(
        "Memory gained over 30 more slides opened, analysed and closed, MB",
        f"{np.mean(sizes[-5:]) - np.mean(sizes[:5]):+.0f}",
    )
    ui.viewer.close()


def clicks(run: Path, slide: Path, tiles: int = 50_000) -> None:
    """Click on a slide that repeats the tiles of the demo's, where links and partners are drawn."""
    from napari_jigsaw_mil.gui.choices import ModelChoice

    small = jm.analyse(run, slide)
    features = np.resize(small.bag.features, (tiles, small.bag.features.shape[1]))
    bag = replace(small.bag, features=features, coords=lattice(tiles, 64))
    model = replace(small.model, networks=(small.model.networks * 2)[:5])  # As many as by default.
    start = time.perf_counter()
    large = jm.Analysis("large", model, bag, model.predict(bag))
    row(f"Scoring {tiles:,} tiles, in the background, s", time.perf_counter() - start)
    row("Preparing their dependency maps, likewise, s", seconds(lambda: large.dependency(0)))

    ui = start_viewer()
    dock, edge = ui.dock("Analyse"), int(bag.coords.max()) + 64
    levels = [np.broadcast_to(np.uint8(230), (edge >> n, edge >> n, 3)) for n in range(5)]
    layer = ui.viewer.add_image(levels, rgb=True, units="um")
    overlay = dock.state.overlay_for(ui.viewer, ModelChoice.of(run))
    overlay.take(large)
    dock.panel.present(dock.state)
    times, linked = [], 0
    for tile in np.argsort(-large.prediction.scores[:, 1])[:2000:100]:
        ui.settle()
        ui.idle(0.3)
        point = ui.on_screen(layer, *(bag.coords[tile] + 32))
        times.append(1000 * seconds(lambda point=point: ui.drag(point)))
        linked += len(overlay.explanation.partners) > 0
    row(
        f"Click to map, words and links ({linked} of {len(times)} clicks had links), ms",
        f"first {times[0]:.0f}; then {np.median(times[1:]):.0f}, at most {max(times[1:]):.0f}",
    )
    ui.stop()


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
        dense = quick_model(folder / "dense", mpp=0.5, tile_px=88).model_path
        alone(analysis, slide, folder, quick_model(folder, Training().model).model_path, dense)
        demo = pairing_demo(folder / "pairing", jm.Progress())
        alone(clicks, demo.run.model_path, demo.slide)
    start_up()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
