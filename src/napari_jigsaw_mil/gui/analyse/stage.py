"""What the viewer shows: each open slide's results, and the one that has the stage."""

from dataclasses import dataclass, field
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox

from napari_jigsaw_mil.gui.analyse.area import AreaLayers
from napari_jigsaw_mil.gui.analyse.layer_slides import is_slide
from napari_jigsaw_mil.gui.analyse.overlay import Overlay
from napari_jigsaw_mil.gui.choices import ModelChoice
from napari_jigsaw_mil.gui.dock import Dock
from napari_jigsaw_mil.gui.parts import narrow, tooltip
from napari_jigsaw_mil.gui.placement import discard, fit_view, update_layer


@dataclass(eq=False)
class SlideState:
    """All that belongs to one slide layer, so that no slide gets another's results or scale."""

    layer: Any
    overlays: dict[str, Overlay] = field(default_factory=dict)
    choices: dict[str, ModelChoice] = field(default_factory=dict)
    current: str = ""
    area: AreaLayers | None = None
    answers: dict[str, Any] = field(default_factory=dict)

    @property
    def overlay(self) -> Overlay | None:
        return self.overlays.get(self.current)

    def overlay_for(self, viewer: Any, choice: ModelChoice) -> Overlay:
        """Return a model's overlay, and make it the current one."""
        if choice.key not in self.overlays:
            taken = sum(other.title == choice.title for other in self.choices.values())
            title = f"{choice.title}{f' ({taken + 1})' if taken else ''} · {self.layer.name}"
            self.overlays[choice.key] = Overlay(viewer, self.layer, title)
        self.choices[choice.key], self.current = choice, choice.key
        return self.overlays[choice.key]

    def forget(self, choice: ModelChoice) -> None:
        """Take away a model's result, if there is one."""
        if choice.key in self.overlays:
            self.overlays.pop(choice.key).remove()
            del self.choices[choice.key]

    def advance(self) -> None:
        """Show the slide, and the regions drawn on it."""
        for layer in (self.layer, *(self.area.shapes.values() if self.area else ())):
            update_layer(layer, visible=True)

    def recede(self, *, entirely: bool) -> None:
        """Hide the results other than the current one, or all that belongs to the slide."""
        for overlay in self.overlays.values():
            if entirely or overlay is not self.overlay:
                overlay.hide()
        for layer in self.area.layers() if self.area and entirely else ():
            update_layer(layer, visible=False)

    def remove(self, viewer: Any) -> None:
        for overlay in self.overlays.values():
            overlay.remove()
        discard(viewer, *(self.area.layers() if self.area else ()))


class Stage(QComboBox):
    """The open slides. All start at the origin, so only the ``current`` one is shown."""

    switched = Signal()
    changed = Signal()
    closed = Signal(object)

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        narrow(self).setToolTip(tooltip("The slide to analyse. Drop a slide on napari to open it."))
        self.viewer = dock.viewer
        self.states = [SlideState(layer) for layer in self.viewer.layers if is_slide(layer)]
        self.current: SlideState | None = None
        self._gone: list[SlideState] = []
        self._sweeper = dock.timer(self.sweep)
        self.activated.connect(lambda index: self._select(self.states[index]))
        dock.listen(self.viewer.layers.events.inserted, self._on_inserted)
        dock.listen(self.viewer.layers.events.removed, self._on_removed)

    def sweep(self) -> None:
        """Take away the layers of closed slides, and leave the stage to an open one."""
        had_gone = bool(self._gone)
        while self._gone:
            self._gone.pop().remove(self.viewer)
        self._select(self.current or (self.states[-1] if self.states else None), fit=had_gone)

    def hide_others(self) -> None:
        """Hide all results but the current one, and other slides once there are results."""
        any_results = any(state.overlays for state in self.states)
        for state in self.states:
            state.recede(entirely=state is not self.current)
            if any_results and state is not self.current:
                update_layer(state.layer, visible=False)

    def _select(self, state: SlideState | None, *, fit: bool = True) -> None:
        former, self.current = self.current, state
        self.clear()
        self.addItems([other.layer.name for other in self.states])
        if state:
            self.setCurrentIndex(self.states.index(state))
            state.advance()
        if state and state is not former and fit:
            fit_view(self.viewer, state.layer)
        if state is not former:
            self.switched.emit()
        self.changed.emit()

    def _on_inserted(self, event: Any) -> None:
        if is_slide(event.value):
            self.states.append(SlideState(event.value))
            self._select(self.states[-1])

    def _on_removed(self, event: Any) -> None:
        # Not `is`: napari hands a plugin some layers inside a proxy.
        for state in [state for state in self.states if state.layer == event.value]:
            self.states.remove(state)
            self._gone.append(state)
            if state is self.current:
                self.current = None
            self.closed.emit(state)
            self._sweeper.start(0)  # Not now: napari may be part of the way through removing.
