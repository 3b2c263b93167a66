"""The Analyse dock: run a model on an open slide, and question the result."""

import importlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_jigsaw_mil.errors import Cancelled, JigsawError, ScaleError, TrainingScaleError
from napari_jigsaw_mil.gui import parts
from napari_jigsaw_mil.gui.area import AreaLayers
from napari_jigsaw_mil.gui.dock import Dock
from napari_jigsaw_mil.gui.forms import Form
from napari_jigsaw_mil.gui.jobs import Job
from napari_jigsaw_mil.gui.layer_slides import LayerSlide, is_slide
from napari_jigsaw_mil.gui.overlay import PARTNERS, Overlay
from napari_jigsaw_mil.gui.panels import THUMBNAIL_PX, Gallery, MapControls, ResultPanel
from napari_jigsaw_mil.gui.parts import Text, button
from napari_jigsaw_mil.gui.stage import ModelChoice, SlideState, caption, fly_to
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.progress import Progress, Step
from napari_jigsaw_mil.settings import Predicting, Runtime

if TYPE_CHECKING:
    from napari_jigsaw_mil.pipeline.analysis import Analysis

_CLICK_SLACK_PX = 4
_SETTLE_MS = 700
_TURN_MS = 40
_SCALE_OPTIONS = ("slide_mpp", "training_mpp", "native")
MODEL_TIP = "A trained model: the model.safetensors of a run."


def file_choice(path: Path) -> ModelChoice:
    """Return the choice of a model file or a run's folder."""

    def load() -> Any:
        from napari_jigsaw_mil.training.model_file import load_model

        return load_model(path)

    folder = path if path.is_dir() else path.parent
    title = folder.name if path.is_dir() or path.stem == "model" else path.stem
    return ModelChoice(str(folder / "model.safetensors" if path.is_dir() else path), title, load)


class AnalyseDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer, per_tile=True)
        self.states: list[SlideState] = []
        self.state: SlideState | None = None
        self._running: tuple[SlideState, ModelChoice] | None = None
        self._gallery_shows: object = None
        self._gone: list[SlideState] = []
        self._settle = self.timer(self.guarded(self._run_again))
        self._completer = self.timer(self._complete)
        self._sweeper = self.timer(self._sweep)
        self._build()
        self.slides.activated.connect(lambda index: self._select(self.states[index]))
        self.results.activated.connect(self._choose_result)
        self.area_tools.toggled.connect(self._show_outline)
        self.controls.changed.connect(self._draw)
        self.gallery.chosen.connect(lambda tile: fly_to(self.viewer, self._finished(), tile))
        self.status.job.happened.connect(self._on_event)
        self.status.job.failed.connect(self._on_failure)
        self.listen(self.viewer.layers.events.inserted, self._on_inserted)
        self.listen(self.viewer.layers.events.removed, self._on_removed)
        self.hook(self.viewer.mouse_drag_callbacks, self._on_press)
        self.hook(self.viewer.mouse_move_callbacks, self._on_hover)
        self.bind("h", self.controls.shown.toggle)
        self.states = [SlideState(layer) for layer in self.viewer.layers if is_slide(layer)]
        self._select(self.states[-1] if self.states else None)
        self.warm_up = Job(self)
        self.warm_up.start(_import_core, lambda _: None)

    def _build(self) -> None:
        self.form = form = Form(self, "predict", "analyse")
        self.slides = parts.combo("The open slide to analyse. Drop a slide on napari to open it.")
        self.results = parts.combo("The models that have been run on this slide.")
        self.run_button = button("Run", "Analyse the slide with the model.", self.run)
        self.scale = form.section(*_SCALE_OPTIONS)
        self.result = ResultPanel()
        self.controls = MapControls()
        self.gallery = Gallery()
        self.share = Text(style="font-size: 11px;")
        self.export_csv = button(
            "Export CSV…", "Save this slide's prediction.", self.guarded(self._export_csv)
        )
        self.export_maps = button(
            "Export maps…",
            "Save the tile table, GeoJSON and a figure.",
            self.guarded(self._export_maps),
        )
        self.tools = {
            "Add": button(
                "Add", "Paint tissue that was missed.", partial(self._use_tool, "brush", "paint")
            ),
            "Erase": button(
                "Erase", "Erase what is not tissue.", partial(self._use_tool, "brush", "erase")
            ),
            "Only here": button(
                "Only here",
                "Draw round a region to analyse alone.",
                partial(self._use_tool, "draw", "Only here"),
            ),
            "Leave out": button(
                "Leave out",
                "Draw round a region to leave out.",
                partial(self._use_tool, "draw", "Leave out"),
            ),
            "Done": button(
                "Done", "Put the tool away, to pan and click tiles again.", self._put_tool_away
            ),
            "Reset": button(
                "Reset", "Go back to the tissue as it was found.", partial(self._use_tool, "reset")
            ),
        }
        tools = list(self.tools.values())
        self.area_tools = parts.folded(
            "Change the area",
            "Correct the tissue mask, or choose regions.",
            parts.row(*tools[:3]),
            parts.row(*tools[3:]),
        )
        self.outcome = parts.column(
            self.results,
            self.result,
            self.controls,
            self.share,
            self.gallery,
            parts.row(self.export_csv, self.export_maps),
        )
        self.hint = Text()
        self.fill(
            parts.labelled(
                ("Slide", self.slides),
                ("Model", form.path("model", MODEL_TIP, "r", "*.safetensors")),
            ),
            self.scale,
            self.run_button,
            self.status,
            self.hint,
            self.outcome,
            self.area_tools,
            parts.folded(
                "Advanced",
                "Device, precision and cache.",
                form.section("device", "precision", "weights", "cache"),
            ),
        )

    # Running

    def use_model(self, path: Path) -> None:
        self.form["model"].value = path

    def run(self, choice: ModelChoice | None = None) -> None:
        """Analyse the chosen slide, with the model of the form unless another is given."""
        self.guarded(partial(self._start, choice))()

    def _start(self, choice: ModelChoice | None) -> None:
        path, state = self.form.chosen("model"), self.state
        if state is None or not (choice := choice or (file_choice(path) if path else None)):
            raise JigsawError("Open a slide and choose a model first.")
        options = self.form.values()
        state.answers = {name: self.form[name].value for name in _SCALE_OPTIONS}
        runtime, settings = Runtime.pick(options), Predicting.pick(options)
        slide = LayerSlide.of(state.layer)
        area = state.area.area() if state.area else None
        load = choice.load

        def work(progress: Progress) -> "Analysis":
            from napari_jigsaw_mil.pipeline.predict import ready_model

            analysis = slide.analyse(
                ready_model(load(), runtime), runtime, settings, progress, area
            )
            analysis.dependency(0)  # Prepared here, so that a click is instant.
            return analysis

        self._running = (state, choice)
        self.status.start("Loading the model…", work, self._on_done)

    def _run_again(self) -> None:
        if self.state and self.state.current:
            self._start(self.state.choices[self.state.current])

    def _on_event(self, event: Any) -> None:
        if self._running is None or isinstance(event, Step):
            return
        from napari_jigsaw_mil.pipeline.preview import Preview
        from napari_jigsaw_mil.slides.tissue import Tissue

        state, choice = self._running
        if isinstance(event, Tissue) and state.area is None:
            state.area = AreaLayers(
                self.viewer, state.layer, event, lambda: self._settle.start(_SETTLE_MS)
            )
        elif isinstance(event, Preview):
            state.overlay_for(self.viewer, choice).take_preview(event)
        self._refresh()

    def _on_done(self, analysis: "Analysis") -> None:
        if self._running:
            (state, choice), self._running = self._running, None
            state.overlay_for(self.viewer, choice).take(analysis)
            self._show_outline(self.area_tools.isExpanded())
            self._refresh()

    def _on_failure(self, error: BaseException) -> None:
        if self._running is None:
            return
        (state, choice), self._running = self._running, None
        if isinstance(error, ScaleError | TrainingScaleError):
            self.scale.show()
            what = "this slide" if isinstance(error, ScaleError) else "the model's training images"
            self.status.message.say(
                f"{error}\nEnter the µm/px of {what} above, then Run.", alert=True
            )
        elif not isinstance(error, Cancelled) and (stale := state.overlays.pop(choice.key, None)):
            stale.remove()  # It no longer answers the question that was asked.
            del state.choices[choice.key]
            self._refresh()

    # Slides and results

    def _on_inserted(self, event: Any) -> None:
        if is_slide(event.value):
            self.states.append(SlideState(event.value))
            self._select(self.states[-1])

    def _on_removed(self, event: Any) -> None:
        # Not `is`: napari hands a plugin some layers inside a proxy.
        for state in [state for state in self.states if state.layer == event.value]:
            self.states.remove(state)
            self._gone.append(state)
            if self._running and self._running[0] is state:
                self._running = None
                self.status.job.cancel()
            if state is self.state:
                self.state = None
            self._sweeper.start(0)  # Not now: napari may be part of the way through removing.

    def _sweep(self) -> None:
        while self._gone:
            self._gone.pop().remove(self.viewer)
        self._select(self.state or (self.states[-1] if self.states else None))

    def _select(self, state: SlideState | None) -> None:
        """Give one slide the stage. Slides all start at the origin, so the others are hidden."""
        if state is not self.state:
            self._settle.stop()
            for name in _SCALE_OPTIONS:
                self.form[name].value = (state.answers if state else {}).get(
                    name, False if name == "native" else ""
                )
            for layer in state.area.shapes.values() if state and state.area else ():
                layer.visible = True
        self.state = state
        self.scale.setVisible(bool(state and any(state.answers.values())))
        self.slides.clear()
        self.slides.addItems([other.layer.name for other in self.states])
        for number, other in enumerate(self.states):
            if other is state:
                self.slides.setCurrentIndex(number)
            if other is state or any(s.overlays for s in self.states):
                other.layer.visible = other is state
        self._refresh()

    def _choose_result(self, index: int) -> None:
        if self.state:
            self.state.current = list(self.state.overlays)[index]
            self._refresh()

    def _refresh(self) -> None:
        state = self.state
        for other in self.states:
            other.recede(entirely=other is not state)
            if other is not state and state and state.overlays:
                other.layer.visible = False
        overlay = state.overlay if state else None
        self.hint.say("" if state else "Drop a slide on napari, or open one from the File menu.")
        self.outcome.setVisible(overlay is not None)
        self.area_tools.setVisible(bool(state and state.area))
        if state and overlay:
            self.results.clear()
            self.results.addItems([other.title for other in state.overlays.values()])
            self.results.setCurrentText(overlay.title)
            self.results.setVisible(len(state.overlays) > 1)
            analysis = overlay.analysis
            self.result.show_result(
                overlay.prediction, analysis.notes if analysis else (), provisional=analysis is None
            )
            self.controls.offer(overlay.prediction)
            for widget in (self.export_csv, self.export_maps, self.gallery):
                widget.setVisible(analysis is not None)
        self._draw()

    def _draw(self) -> None:
        overlay = self.state.overlay if self.state else None
        caption(self.viewer, "Provisional map" if overlay and not overlay.analysis else "")
        if overlay is None:
            self._gallery_shows = None
            return
        overlay.draw(look := self.controls.look())
        self._completer.start(_TURN_MS)
        if overlay.dependency:
            self.share.say(
                f"{overlay.dependency.share:.0%} of the picked tile's representation comes from "
                "other tiles. Click a tile to pick it."
            )
        else:
            self.share.say(
                "In this model tiles do not depend on each other." if overlay.analysis else ""
            )
        if overlay.analysis and self._gallery_shows != (
            shows := (
                id(overlay.analysis),
                look.column,
                overlay.dependency and overlay.dependency.tile,
            )
        ):
            self._gallery_shows = shows
            self._fill_gallery(overlay, look.column)

    def _complete(self) -> None:
        if self.state and self.state.overlay and self.state.overlay.add_next(self.controls.look()):
            self._completer.start(_TURN_MS)

    def _fill_gallery(self, overlay: Overlay, column: int) -> None:
        evidence = overlay.prediction.contributions[:, column]
        coords = overlay.coords
        size = overlay.size
        ranked = np.argsort(evidence)
        best, worst = ranked[::-1][:PARTNERS], ranked[:PARTNERS]
        rows = {
            "For": best[evidence[best] > 0],
            "Against": worst[evidence[worst] < 0],
            "Partners": overlay.partners(),
        }
        slide, edge = LayerSlide.of(overlay.slide), 2 * THUMBNAIL_PX
        self.gallery.fill(
            rows,
            lambda tile: slide.open().read(
                coords[tile, 0], coords[tile, 1], edge, edge, size / edge
            ),
        )

    def _finished(self) -> Overlay:
        if not (self.state and self.state.overlay and self.state.overlay.analysis):
            raise JigsawError("There is no finished result yet. Press Run.")
        return self.state.overlay

    # Mouse and tools

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        """Pick the tile under a click. A drag is left to pan."""
        start, dragged = np.array(event.pos), False
        picking = (
            event.button == 1
            and getattr(viewer.layers.selection.active, "mode", "pan_zoom") == "pan_zoom"
        )
        yield
        while True:
            dragged |= np.abs(event.pos - start).max() > _CLICK_SLACK_PX
            if event.type != "mouse_move":
                break
            yield
        overlay = self.state.overlay if self.state else None
        if (
            picking
            and not dragged
            and overlay
            and overlay.dependency
            and (tile := overlay.tile_at(event.position)) is not None
        ):
            self.pick(tile)

    def pick(self, tile: int) -> None:
        """Show a tile's dependency map."""
        self._finished().pick(tile)
        if self.controls.map.currentText() == "Dependency":
            self._draw()
        self.controls.map.setCurrentText("Dependency")

    def _on_hover(self, _viewer: Any, event: Any) -> None:
        if self.state and (overlay := self.state.overlay) and overlay.analysis:
            tile = overlay.tile_at(event.position)
            caption(
                self.viewer,
                "" if tile is None else overlay.describe(tile, self.controls.look().column),
            )

    def _show_outline(self, editing: bool) -> None:
        """Once there is a map, the outline only hides tissue, unless it shows ink left out."""
        if self.state and self.state.area:
            self.state.area.mask.visible = editing or self.state.area.has_ink

    def _use_tool(self, tool: str, *arguments: str) -> None:
        if self.state and self.state.area:
            getattr(self.state.area, tool)(*arguments)

    def _put_tool_away(self) -> None:
        if self.state:
            self.viewer.layers.selection.active = self.state.layer

    # Export

    def _export_csv(self) -> None:
        from napari_jigsaw_mil.pipeline.predict import write_prediction

        analysis = self._finished().analysis
        if analysis and (path := parts.ask_csv(self, f"{Path(analysis.slide_id).name}.csv")):
            write_prediction(analysis, path)
            self.status.message.say(f"Saved {path}")

    def _export_maps(self) -> None:
        analysis = self._finished().analysis
        if (
            analysis
            and not self.status.job.busy
            and (folder := parts.ask_folder(self, "Export maps to"))
        ):
            self.status.start(
                "Writing the maps…",
                lambda _: analysis.save_maps(folder),
                lambda _: self.status.message.say(f"Saved in {folder}"),
            )


def _import_core(_progress: Progress) -> None:
    """Load torch and TIAToolbox while the user is still choosing."""
    for name in ("cv2", "openslide"):  # First, so that opening a slide never waits for the rest.
        import_cleanly(name)
    importlib.import_module("napari_jigsaw_mil.pipeline.predict")
    importlib.import_module("napari_jigsaw_mil.slides.toolbox").reader_class("OpenSlideWSIReader")
